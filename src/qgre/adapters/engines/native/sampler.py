"""The Sampler port over the native decoder: feeds it waves of rows."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from qgre.adapters.engines.device.memory import Memory
from qgre.adapters.engines.learner.head import Head
from qgre.adapters.engines.model.limits import token_limit
from qgre.adapters.engines.native.backbone import Backbone, DecoderWeights
from qgre.adapters.engines.native.capacity import Capacity, table_length
from qgre.adapters.engines.native.decoder import Size
from qgre.adapters.engines.native.rows import Row, Wave
from qgre.adapters.engines.ops.picking import draw_uniforms
from qgre.domain.records import Completion, Sampling, TokenIds
from qgre.domain.stopping import StopScanner


class NativeSampler:
    def __init__(
        self,
        backbone: Backbone,
        weights: DecoderWeights,
        head: Head,
        memory: Memory,
        positions: int | None,
        graphs: bool,
    ) -> None:
        self.device, self.head = backbone.device, head
        self.capacity = Capacity(backbone, weights, head, memory, graphs)
        self.limit: Callable[[TokenIds, Sampling], int] = partial(token_limit, positions=positions)
        """The most tokens that may follow a context."""

    @torch.no_grad()
    def generate(self, contexts: Sequence[TokenIds], sampling: Sampling, seed: int) -> list[Completion]:
        self.head.refresh()
        uniforms = draw_uniforms(len(contexts), sampling.max_tokens, seed, self.device)
        rows = [
            Row(context, self.limit(context, sampling), numbers, StopScanner(sampling.stop) if sampling.stop else None)
            for context, numbers in zip(contexts, uniforms, strict=True)
        ]
        while waiting := sorted((row for row in rows if row.remaining), key=lambda row: row.sequence):
            with self.capacity.halving():
                self._extend(waiting[: self.capacity.rows], sampling)
        self.capacity.end_batch()
        return [row.completion().cut_at(sampling.stop) for row in rows]

    def _extend(self, rows: list[Row], sampling: Sampling) -> None:
        """As many of the rows as the cache takes."""
        wave = Wave.of(rows, self.capacity.pass_tokens)
        length = table_length(max(len(row.context) + row.limit for row in rows))
        worst = Size(len(rows), length, wave.past + sum(row.remaining for row in rows))
        wanted = worst if any(row.tokens for row in rows) else self.capacity.hoping_for(wave.likely_slots, worst)
        decoder = self.capacity.decoder_for(sampling, wanted, wave.past)
        # A larger cache, left by an earlier batch, must not change where a resumed run's wave ends.
        slots = decoder.size.slots if wanted == worst else min(wanted.slots, decoder.size.slots)
        decoder.extend(wave.within(slots, self.capacity.pass_tokens), slots)
