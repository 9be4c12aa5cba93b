"""The Scheduler port over the native decoder: continuous batching, with an episode's KV cache kept between turns.

When the cache is full, or too small for who comes, every row is preempted: it keeps its tokens, and is prefilled anew.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from qgre.adapters.engines.device.transfers import upload
from qgre.adapters.engines.native.capacity import table_length
from qgre.adapters.engines.native.decoder import Size
from qgre.adapters.engines.native.rows import Row, Wave
from qgre.adapters.engines.native.running import RunningBatch
from qgre.adapters.engines.native.sampler import NativeSampler
from qgre.domain.episodes import RequestSeed, TurnOutput, TurnRequest
from qgre.domain.records import Sampling

_SPARE_SLOTS = 32
"""For each row, since it keeps its lane for a few steps after each turn's end."""


class _Turn(NamedTuple):
    request: TurnRequest
    row: Row

    def output(self) -> TurnOutput:
        return TurnOutput(self.request, self.row.completion().cut_at(self.request.sampling.stop))

    @property
    def to_come(self) -> int:
        """The most tokens that the episode may still get."""
        return self.request.sampling.max_tokens if self.request.continues else self.row.remaining


class NativeScheduler:
    """It shares the sampler's decoder, so `generate` must wait for a drain."""

    overlaps = False

    def __init__(self, sampler: NativeSampler) -> None:
        self._sampler, self._capacity = sampler, sampler.capacity
        self._added: list[TurnRequest] = []
        self._waiting: list[_Turn] = []
        self._running: list[_Turn] = []
        self._paused: dict[RequestSeed, _Turn] = {}
        self._batch: RunningBatch | None = None
        self._sampling: Sampling | None = None
        self._cramped = False
        """The batch got fewer slots than its rows may need."""
        self._outgrown = False
        """A batch has filled its cache since the last drain."""

    def add(self, request: TurnRequest) -> None:
        self._added.append(request)

    @torch.no_grad()
    def step(self) -> list[TurnOutput]:
        self._queue_added()
        if not (self._waiting or self._running):
            return []
        with self._capacity.halving():
            self._schedule().advance()
            return self._collect()
        self._preempt()
        return []

    def release(self, seed: RequestSeed) -> None:
        self._paused.pop(seed, None)

    def drain(self) -> list[TurnOutput]:
        self._preempt()
        outputs = [turn.output() for turn in self._waiting if turn.row.tokens]
        self._added, self._waiting, self._paused, self._outgrown = [], [], {}, False
        self._capacity.end_batch()
        return outputs

    def _queue_added(self) -> None:
        added, self._added = self._added, []
        if not added:
            return
        limits = [min(each.max_tokens, self._sampler.limit(each.context_ids, each.sampling)) for each in added]
        numbers = upload(np.concatenate(list(map(_uniforms, added, limits))), self._sampler.device)
        for request, limit, uniforms in zip(added, limits, numbers.split(limits), strict=True):
            row = Row(request.context_ids, limit, uniforms, request.scanner())
            if earlier := self._paused.pop(request.seed, None):
                row.go_on_from(earlier.row)
            self._waiting.append(_Turn(request, row))

    def _schedule(self) -> RunningBatch:
        """A batch that has rows, and room for a step."""
        if self._batch is not None and not self._batch.full and self._admit(self._batch) and self._running:
            return self._batch
        self._outgrown |= self._batch is not None and self._batch.full
        self._preempt()
        return self._restart()

    def _admit(self, batch: RunningBatch) -> bool:
        """Lets waiting turns join. False if they should, but do not fit."""
        joining = [turn for turn in self._alike() if turn.row.slots or not self._cramped]
        free = self._capacity.rows - len(batch)
        if not joining or free < min(len(joining), max(1, self._capacity.rows // 4)):  # a few are not worth a pass
            return True
        rows = [turn.row for turn in joining[:free]]
        cached, wave = (
            [row for row in rows if row.slots],
            Wave.of([row for row in rows if not row.slots], self._capacity.pass_tokens),
        )
        if not batch.takes(rows, wave.past + sum(len(row.sequence) - 1 - len(row.slots) for row in cached)):
            return self._cramped
        self._start(rows)
        batch.rejoin(cached, self._capacity.pass_tokens)
        if wave.rows:
            batch.join(wave)
        return True

    def _restart(self) -> RunningBatch:
        """A new batch, planned for the first waiting turns and for the paused episodes' return."""
        self._sampler.head.refresh()
        self._sampling = self._waiting[0].request.sampling
        most, pass_tokens = self._capacity.rows, self._capacity.pass_tokens
        joining = self._alike()[:most]
        paused = list(self._paused.values())[: most - len(joining)]
        wave, turns = Wave.of([turn.row for turn in joining], pass_tokens), joining + paused
        held = wave.past + sum(len(turn.row.sequence) for turn in paused) + _SPARE_SLOTS * len(turns)
        length = table_length(max(len(turn.row.sequence) + turn.to_come for turn in turns))
        wanted = Size(len(turns), length, held + sum(turn.to_come for turn in turns))
        if not self._outgrown:
            wanted = self._capacity.hoping_for(held + sum(turn.row.likely(turn.to_come) for turn in turns), wanted)
        self._batch = RunningBatch(self._capacity.decoder_for(self._sampling, wanted, wave.past), wanted)
        self._cramped = self._batch.size != wanted
        wave = wave.within(self._batch.size.slots, pass_tokens)
        self._start(wave.rows)
        self._batch.join(wave)
        return self._batch

    def _alike(self) -> list[_Turn]:
        """A decoder serves one way of sampling."""
        return [turn for turn in self._waiting if turn.request.sampling == self._sampling]

    def _start(self, rows: Iterable[Row]) -> None:
        chosen = set(rows)
        self._running += [turn for turn in self._waiting if turn.row in chosen]
        self._waiting = [turn for turn in self._waiting if turn.row not in chosen]

    def _collect(self) -> list[TurnOutput]:
        ended = [turn for turn in self._running if not turn.row.remaining]
        self._running = [turn for turn in self._running if turn.row.remaining]
        self._paused |= {turn.request.seed: turn for turn in ended if turn.request.continues}
        return [turn.output() for turn in ended]

    def _preempt(self) -> None:
        if self._batch is not None:
            self._batch.clear()
        self._batch, self._waiting, self._running = None, self._running + self._waiting, []
        for turn in (*self._waiting, *self._paused.values()):
            turn.row.slots, turn.row.state = [], []


def _uniforms(request: TurnRequest, count: int) -> np.ndarray:
    """An episode has one stream, with two numbers a position, so a turn that is drained goes on as it would have."""
    stream = np.random.PCG64([request.seed.batch, request.seed.row]).advance(2 * len(request.context_ids))
    return (stream.random_raw((count, 2)) >> 40).astype(np.float32) / 2**24
