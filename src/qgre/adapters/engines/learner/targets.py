"""The tokens whose log-probabilities the head computes, with what the sampler knew as it drew each."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from qgre.adapters.engines.device.transfers import upload
from qgre.adapters.engines.learner.training_pass import unmasked
from qgre.domain.frame import AlignedLossFrame
from qgre.domain.records import KeptPieces, Sampling


class Pasts(NamedTuple):
    """What came before each target, for the repetition penalty."""

    distinct: Tensor
    """[frames, ids]: each frame's ids in the order of their first use, padded."""
    frame: Tensor
    known: Tensor
    """For each target, how many of its frame's `distinct` ids had been used."""

    def seen(self, vocabulary: int) -> Tensor:
        """[targets, vocabulary]"""
        ids = self.distinct[self.frame]
        used = torch.arange(ids.shape[1], device=ids.device) < self.known[:, None]
        return ids.new_zeros(len(ids), vocabulary, dtype=torch.bool).scatter_(1, ids.where(used, ids[:, :1]), True)


class Targets(NamedTuple):
    ids: Tensor
    kept: Tensor | None = None
    """The top-k ids that the sampler drew each from."""
    pasts: Pasts | None = None

    @classmethod
    def of(cls, frames: Sequence[AlignedLossFrame], sampling: Sampling, device: torch.device) -> "Targets":
        ids = np.fromiter(chain.from_iterable(frame.trained(frame.targets) for frame in frames), np.int64)
        kept = None if frames[0].kept is None else _stacked([each for frame in frames for each in _kept(frame, device)])
        pasts = None if sampling.repetition_penalty == 1 else _pasts(frames, device)
        return cls(upload(ids, device), None if kept is None else kept.to(device).long(), pasts)

    def part(self, span: slice) -> "Targets":
        pasts = self.pasts and self.pasts._replace(frame=self.pasts.frame[span], known=self.pasts.known[span])
        return Targets(self.ids[span], None if self.kept is None else self.kept[span], pasts)


def _pasts(frames: Sequence[AlignedLossFrame], device: torch.device) -> Pasts:
    firsts = [np.sort(np.unique(frame.input_ids, return_index=True)[1]) for frame in frames]
    distinct, counts = np.zeros((len(frames), max(map(len, firsts))), np.int64), []
    for frame, first, ids in zip(frames, firsts, distinct, strict=True):
        ids[: len(first)] = np.array(frame.input_ids)[first]
        counts.append(first.searchsorted(np.arange(frame.start, len(frame.input_ids))[unmasked(frame)], "right"))
    owners = np.repeat(np.arange(len(frames)), list(map(len, counts)))
    return Pasts(*(upload(array, device) for array in (distinct, owners, np.concatenate(counts))))


def _kept(frame: AlignedLossFrame, device: torch.device) -> Sequence[Tensor]:
    """A piece that a checkpoint carried is nested lists."""
    if isinstance(frame.kept, KeptPieces):
        return [torch.as_tensor(piece, device=device) for piece in frame.kept.pieces]
    return [frame.kept[unmasked(frame)]]


def _stacked(pieces: Sequence[Tensor]) -> Tensor:
    """A server's kept sets are wider than the decoder's, and a resumed run may have carried in the other's."""
    width = max(piece.shape[1] for piece in pieces)
    return torch.cat([pad(each, (0, gap), value=-1) if (gap := width - each.shape[1]) else each for each in pieces])
