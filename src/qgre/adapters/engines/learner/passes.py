"""Frames through the training pass and the head, in micro-batches."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from qgre.adapters.engines.learner.head import TokenStats
from qgre.adapters.engines.learner.loss import LossColumns, TokenLoss
from qgre.adapters.engines.learner.micro_batches import MicroBatches, MicroBatchPlan, pass_order
from qgre.adapters.engines.learner.snapshots import Snapshots
from qgre.adapters.engines.learner.targets import Targets
from qgre.adapters.engines.learner.tiling import TiledHead, joined
from qgre.adapters.engines.learner.training_pass import HiddenStates, TrainingPass
from qgre.domain.frame import AlignedLossFrame
from qgre.domain.ports import Policy, Reading

_POOLED_POSITIONS = 4


class LogprobReader:
    """The Logprobs port."""

    def __init__(
        self, training_pass: TrainingPass, head: TiledHead, batches: MicroBatches, snapshots: Snapshots
    ) -> None:
        self._training_pass, self._head, self._batches, self._snapshots = training_pass, head, batches, snapshots

    @torch.no_grad()
    def read(
        self, frames: Sequence[AlignedLossFrame], policy: Policy = "current", probes: Sequence[Sequence[int]] = ()
    ) -> list[Reading]:
        if not frames:
            return []
        order = sorted(range(len(frames)), key=lambda index: pass_order(frames[index]))
        ordered, asked = [frames[index] for index in order], [probes[index] if probes else () for index in order]

        def work(plan: MicroBatchPlan) -> list[Reading]:
            return [reading for run in plan.runs for reading in self._read(ordered[run], asked[run])]

        with self._snapshots.using(policy):
            self._head.head.refresh()
            readings = dict(zip(order, self._batches.run(ordered, work), strict=True))
        return [readings[index] for index in range(len(frames))]

    def _read(self, frames: Sequence[AlignedLossFrame], probes: Sequence[Sequence[int]]) -> list[Reading]:
        hidden = self._training_pass.hidden(frames)
        targets = Targets.of(frames, self._head.sampling, hidden.states.device)
        stats = self._head.read(hidden.at_targets(frames), targets, entropy=True)
        logprobs, entropy = (column.tolist() for column in stats if column is not None)
        features = iter(_pooled(hidden, frames, probes))
        ends = accumulate(frame.trained_count for frame in frames)
        spans = [slice(end - frame.trained_count, end) for frame, end in zip(frames, ends, strict=True)]
        return [
            Reading(_spread(logprobs[span], frame), _spread(entropy[span], frame), tuple(next(features) for _ in asked))
            for frame, span, asked in zip(frames, spans, probes, strict=True)
        ]


def _spread(values: list[float], frame: AlignedLossFrame) -> tuple[float, ...]:
    """Along all of the frame's targets, with 0 for the masked."""
    unread = iter(values)
    return tuple(values if frame.loss_mask is None else (next(unread) if on else 0.0 for on in frame.loss_mask))


def _pooled(hidden: HiddenStates, frames: Sequence[AlignedLossFrame], probes: Sequence[Sequence[int]]) -> list[Tensor]:
    """Each window ends at the position that predicts its target, so it has seen nothing from that target on."""
    back = np.arange(_POOLED_POSITIONS)
    windows = [
        rows[(frame.start + target - back).clip(min=0)]
        for frame, rows, targets in zip(frames, hidden.rows, probes, strict=True)
        for target in targets
    ]
    if not windows:
        return []
    return list(hidden.select(np.concatenate(windows)).float().unflatten(0, (-1, _POOLED_POSITIONS)).mean(1))


class ForwardBackward:
    """Adds a batch's gradient to the trainable weights' `.grad`."""

    def __init__(self, training_pass: TrainingPass, head: TiledHead, loss: TokenLoss) -> None:
        self._training_pass, self._head, self._loss = training_pass, head, loss

    def run(
        self, frames: Sequence[AlignedLossFrame], columns: LossColumns, plan: MicroBatchPlan, scale: float
    ) -> tuple[TokenStats, Tensor]:
        """Each token's statistics, and the loss. The gradient is that of `scale` times the loss."""
        self._head.head.refresh()
        bounds = [0, *accumulate(frame.trained_count for frame in frames)]
        losses: list[Tensor] = []
        stats = [
            self._micro_batch(
                frames[run], columns.part(slice(bounds[run.start], bounds[run.stop])), plan.checkpointing, scale, losses
            )
            for run in plan.runs
        ]
        return joined(stats), torch.stack(losses).sum()

    def _micro_batch(
        self,
        frames: Sequence[AlignedLossFrame],
        columns: LossColumns,
        checkpointing: bool,
        scale: float,
        losses: list[Tensor],
    ) -> TokenStats:
        targets = Targets.of(frames, self._head.sampling, columns.weight.device)
        hidden = self._training_pass.hidden(frames, checkpointing).at_targets(frames)
        columns = self._loss.with_sequence_terms(
            columns,
            [frame.trained_count for frame in frames],
            lambda: self._head.read(hidden, targets, entropy=False).logprobs,
        )

        def tile_loss(tile: slice, stats: TokenStats) -> Tensor:
            loss = self._loss(stats, columns.part(tile)).sum()
            losses.append(loss.detach())
            return loss * scale

        grad, stats = self._head.differentiate(hidden, targets, tile_loss, entropy=columns.entropy_bonus is not None)
        hidden.backward(grad)
        return stats
