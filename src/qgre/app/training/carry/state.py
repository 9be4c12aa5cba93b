"""The carried groups as a checkpoint holds them: what was asked for, and the tokens so far."""

import math
from collections.abc import Mapping, Sequence
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from qgre.app.training.carry.turns import Drawn, Turns
from qgre.domain.episodes import Request, RequestSeed
from qgre.domain.records import Draw, Prompt


class CarriedGroup(Struct, frozen=True):
    draw: Draw
    """Of its prompt it holds only the id, since a row's metadata need not survive JSON."""
    seeds: tuple[RequestSeed, ...]
    policy_version: int
    turns: tuple[Turns, ...]
    """For each seed."""

    @classmethod
    def of(cls, requests: Sequence[Request], drawn: Mapping[RequestSeed, Turns]) -> Self:
        draw, seeds = requests[0].draw, tuple(request.seed for request in requests)
        turns = tuple({key: turn for key, turn in drawn[seed].items() if _finite(turn)} for seed in seeds)
        return cls(replace(draw, prompt=Prompt(draw.prompt.id, (), {})), seeds, requests[0].policy_version, turns)


class CarriedState(Struct, frozen=True):
    settings: str = ""
    """Those that the groups were sampled and are due under."""
    groups: tuple[CarriedGroup, ...] = ()
    demand: int = 0
    """For how many more steps the last long tail calls for extra groups."""


def _finite(turn: Drawn) -> bool:
    """JSON has no NaN. After a resume, a turn with one is drawn again."""
    return all(math.isfinite(sum(piece.logprobs)) for piece in turn.pieces)
