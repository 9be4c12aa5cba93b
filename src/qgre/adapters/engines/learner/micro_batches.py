"""How many tokens go through the model at once. It follows from the free memory, and shrinks if that runs out."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import torch

from qgre.adapters.engines.device.memory import Memory, out_of_memory, ran_out
from qgre.adapters.engines.learner.tiling import TILE_BYTES
from qgre.adapters.engines.learner.training_pass import TrainingPass
from qgre.app.config import TrainingConfig
from qgre.domain.frame import AlignedLossFrame
from qgre.domain.records import TokenIds
from qgre.domain.reports import Notice

_USABLE_SHARE = 0.85
_MOST_TOKENS = 32768
"""A larger pass is no faster."""
_RECOMPUTING = 1.5
"""How much longer a pass takes with activation checkpointing."""

Result = TypeVar("Result")


class MicroBatchPlan(NamedTuple):
    runs: list[slice]
    checkpointing: bool


def pass_order(frame: AlignedLossFrame) -> tuple[bool, TokenIds]:
    """Sorts frames that share a prefix next to each other. Those without kept sets go last, for a pass of their own."""
    return frame.kept is None, frame.input_ids


def needs_checkpointing(training_pass: TrainingPass, longest: int, free: int) -> bool:
    """The longest sequence would not fit alone without it."""
    return longest * training_pass.token_bytes(False) > _room(free)


def _room(free: int) -> int:
    """The bytes for activations, beside one tile of logits."""
    return int(_USABLE_SHARE * free) - TILE_BYTES


class MicroBatches:
    def __init__(self, training_pass: TrainingPass, memory: Memory, training: TrainingConfig) -> None:
        self._training_pass, self._memory = training_pass, memory
        self._fixed_tokens = None if training.micro_batch_tokens == "auto" else training.micro_batch_tokens
        self._checkpointing = None if training.activation_checkpointing == "auto" else training.activation_checkpointing
        self._ceiling = self._fixed_tokens or _MOST_TOKENS
        self._notices: list[Notice] = []

    def run(self, frames: Sequence[AlignedLossFrame], work: Callable[[MicroBatchPlan], Result]) -> Result:
        """`frames` are in `pass_order`, and `work` must be able to start over."""
        while True:
            plan = self._plan(frames)
            try:
                return work(plan)
            except RuntimeError as error:
                if not ran_out(error):
                    raise
            # The exception's traceback holds the activations until the `except` block ends.
            self._memory.release()
            self._shrink(frames, plan)

    def take_notices(self) -> list[Notice]:
        notices, self._notices = self._notices, []
        return notices

    def _plan(self, frames: Sequence[AlignedLossFrame]) -> MicroBatchPlan:
        free = self._memory.free()
        if not torch.is_grad_enabled():
            return MicroBatchPlan(self._runs(frames, self._tokens(free, checkpointing=True)), checkpointing=False)
        checkpointing = self._checkpointing
        if checkpointing is None:
            longest = max(len(frame.input_ids) for frame in frames)
            checkpointing = needs_checkpointing(self._training_pass, longest, free) or self._saves_time(frames, free)
        return MicroBatchPlan(self._runs(frames, self._tokens(free, checkpointing)), checkpointing)

    def _saves_time(self, frames: Sequence[AlignedLossFrame], free: int) -> bool:
        """On a fast card with little memory, a few passes that recompute beat many that wait for their launches."""
        plain, recomputing = self._tokens(free, checkpointing=False), self._tokens(free, checkpointing=True)
        if _RECOMPUTING * plain >= self._training_pass.launch_bound_tokens:
            return False
        return _RECOMPUTING * len(self._runs(frames, recomputing)) < len(self._runs(frames, plain))

    def _tokens(self, free: int, checkpointing: bool) -> int:
        return min(self._ceiling, self._fixed_tokens or _room(free) // self._training_pass.token_bytes(checkpointing))

    def _runs(self, frames: Sequence[AlignedLossFrame], tokens: int) -> list[slice]:
        edges = sorted({0, sum(frame.kept is not None for frame in frames), len(frames)})
        return [
            slice(start + run.start, start + run.stop)
            for start, stop in pairwise(edges)
            for run in self._training_pass.split(frames[start:stop], tokens)
        ]

    def _shrink(self, frames: Sequence[AlignedLossFrame], failed: MicroBatchPlan) -> None:
        if len(failed.runs) < len(frames):
            largest = max(sum(len(frame.input_ids) for frame in frames[run]) for run in failed.runs)
            self._ceiling = min(self._ceiling, largest) // 2
            change = f"at most {self._ceiling} tokens a pass"
        elif torch.is_grad_enabled() and not failed.checkpointing and self._checkpointing is None:
            self._checkpointing, change = True, "activation checkpointing"
        else:
            raise out_of_memory("in the training pass")
        self._notices.append(Notice(f"Ran out of memory, and went on with {change}.", "warning"))
