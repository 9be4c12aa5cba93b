"""A completion in progress, and how many of them fit in the KV cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from qgre.adapters.engines.device.memory import out_of_memory
from qgre.adapters.engines.native.packing import Packing, common_prefix, pack, split_packed
from qgre.domain.records import Completion, TokenIds
from qgre.domain.stopping import StopScanner

_FIRST_RESERVE = 512


@dataclass(eq=False)
class Row:
    context: TokenIds
    limit: int
    uniforms: Tensor
    """[at least `limit`, 2]"""
    scanner: StopScanner | None = None
    tokens: TokenIds = ()
    logprobs: tuple[float, ...] = ()
    kept: list[Tensor] = field(default_factory=list)
    stopped: bool = False
    slots: list[int] = field(default_factory=list)
    """Where the KV cache holds the first tokens of the sequence. Only a scheduler follows them."""
    state: list[Tensor] = field(default_factory=list)
    """While it has no place in a decoder: a recurrent model's state after the tokens in `slots`."""

    @property
    def sequence(self) -> TokenIds:
        return self.context + self.tokens

    @property
    def remaining(self) -> int:
        return 0 if self.stopped else self.limit - len(self.tokens)

    def likely(self, most: int) -> int:
        """The slots to set aside for its next tokens.

        Most completions end far short of their limit, so the worst case is not reserved. Rows that outgrow the cache
        wait, and come back with twice the room.
        """
        return min(most, max(_FIRST_RESERVE, len(self.tokens)))

    def go_on_from(self, earlier: "Row") -> None:
        """Takes what is cached of the tokens that both start with. A recurrent state cannot be taken back."""
        shared = common_prefix(earlier.sequence, self.context[:-1])
        if not earlier.state or shared >= len(earlier.slots):
            self.slots, self.state = earlier.slots[:shared], earlier.state

    def completion(self) -> Completion:
        kept = torch.cat(self.kept) if self.kept else None
        return Completion(self.tokens, self.logprobs, "stop" if self.stopped else "length", kept)


class Wave(NamedTuple):
    """Sorted rows, and passes that cover all but each row's last token, which the first decoding step reads."""

    rows: Sequence[Row]
    passes: list[Packing]

    @classmethod
    def of(cls, rows: Sequence[Row], pass_tokens: int) -> "Wave":
        rows = sorted(rows, key=lambda row: row.sequence)
        pasts = [row.sequence[:-1] for row in rows]
        runs = split_packed(pasts, [len(past) for past in pasts], pass_tokens) if rows else []
        return cls(rows, [pack(pasts[run], [()] * len(pasts[run])) for run in runs])

    @property
    def past(self) -> int:
        """The slots that the passes fill."""
        return sum(len(packing.tokens) for packing in self.passes)

    @property
    def likely_slots(self) -> int:
        return self.past + sum(row.likely(row.remaining) for row in self.rows)

    def within(self, slots: int, pass_tokens: int) -> "Wave":
        """As many of the first rows as a cache of that size takes."""
        wave = self
        while wave.likely_slots > slots:
            if len(wave.rows) == 1:
                raise out_of_memory("for the KV cache")
            wave = Wave.of(wave.rows[: len(wave.rows) * 3 // 4], pass_tokens)
        return wave
