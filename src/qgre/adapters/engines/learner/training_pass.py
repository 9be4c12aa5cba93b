"""The trainer's view of a model: everything before the head."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from qgre.adapters.engines.device.transfers import upload
from qgre.domain.frame import AlignedLossFrame


def unmasked(frame: AlignedLossFrame) -> slice | np.ndarray:
    """An index into arrays and tensors that run along the frame's targets."""
    return slice(None) if frame.loss_mask is None else np.flatnonzero(frame.loss_mask)


class HiddenStates(NamedTuple):
    states: Tensor
    """[rows, hidden]"""
    rows: list[np.ndarray]
    """For each frame, the row of `states` for each input token. Frames with a common prefix may share rows."""

    def at_targets(self, frames: Sequence[AlignedLossFrame]) -> Tensor:
        """The state that predicts each target, frame after frame. Masked targets never reach the head."""
        pairs = zip(frames, self.rows, strict=True)
        return self.select(np.concatenate([rows[frame.start :][unmasked(frame)] for frame, rows in pairs]))

    def select(self, rows: np.ndarray) -> Tensor:
        return self.states.index_select(0, upload(rows, self.states.device))


class TrainingPass(Protocol):
    launch_bound_tokens: int
    """A pass of fewer tokens is no faster, since the device then waits for its kernels to be launched."""

    def hidden(self, frames: Sequence[AlignedLossFrame], checkpointing: bool = False) -> HiddenStates: ...

    def split(self, frames: Sequence[AlignedLossFrame], tokens: int) -> list[slice]:
        """Runs of frames, sorted by their inputs, that each cost about `tokens`. A longer frame runs alone."""
        ...

    def token_bytes(self, checkpointing: bool) -> int:
        """The memory that a token takes in a forward and backward pass."""
        ...
