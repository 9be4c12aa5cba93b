"""Decoding with all state on the device: a token costs no host synchronisation and can be one CUDA graph.

The KV cache is a pool of slots, and `table` lists each row's. Rows that share a prefix share its slots, and a new token
takes the next free one. A lane is a place in the batch; rows move to fewer lanes as others finish, without any copy.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qgre.adapters.engines.device.transfers import download, upload
from qgre.adapters.engines.learner.head import Head
from qgre.adapters.engines.native.backbone import Backbone, DecoderWeights
from qgre.adapters.engines.native.cache import Cache
from qgre.adapters.engines.native.graphs import Graphs
from qgre.adapters.engines.native.mixing import Prefill, StepMixing, rotations_at
from qgre.adapters.engines.native.packing import Packing
from qgre.adapters.engines.native.rows import Row, Wave
from qgre.adapters.engines.ops.interface import Progress
from qgre.adapters.engines.ops.picking import kept_width, penalise, pick
from qgre.domain.records import Sampling

_STEPS_BETWEEN_LOOKS = 8
"""Under graphs, the host asks which rows have finished only this often."""


class Size(NamedTuple):
    rows: int
    length: int
    slots: int

    def covers(self, other: "Size") -> bool:
        return all(mine >= theirs for mine, theirs in zip(self, other, strict=True))

    def grown_to(self, other: "Size") -> "Size":
        return Size(*map(max, self, other))


class _Look(NamedTuple):
    """Each row's tokens so far and to come, as they stood `behind` steps ago."""

    drawn: list[int]
    remaining: list[int]
    recent: Sequence[list[int]] = ()
    """Each row's tokens since the look before, and then padding. Only stop strings need them."""
    behind: int = 0

    @classmethod
    def of(cls, report: Tensor, behind: int) -> "_Look":
        drawn, remaining = report[:, :2].T.tolist()
        return cls(drawn, remaining, report[:, 2:].tolist(), behind)


class Decoder:
    """Idle lanes point at one spare row that is always finished, and write to slot 0, which no row reads."""

    def __init__(
        self, backbone: Backbone, weights: DecoderWeights, head: Head, sampling: Sampling, size: Size, graphs: bool
    ) -> None:
        self.sampling, self.size = sampling, size
        self._backbone, self._weights, self._head = backbone, weights, head
        self._graphs = Graphs(backbone.device) if graphs else None
        self.stride = _STEPS_BETWEEN_LOOKS if graphs else 1
        self._live: list[int] = []
        rows, outputs = size.rows + 1, sampling.max_tokens + 1

        def zeros(*shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=backbone.device)

        self.cache = Cache(backbone.spec, size.slots + 1, rows, backbone.device)
        self._rotations = rotations_at(backbone.spec, torch.arange(size.length, device=backbone.device))
        self._lanes = zeros(bucket(size.rows))
        self.progress = Progress(
            table=zeros(rows, size.length, dtype=torch.int32),
            used=zeros(),
            cursors=zeros(rows, 4),
            uniforms=zeros(rows, outputs, 2, dtype=torch.float32),
            goes_on=zeros(head.vocabulary) + 1,
            tokens=zeros(rows, outputs),
            logprobs=zeros(rows, outputs, dtype=torch.float32),
            kept=zeros(rows, outputs, kept_width(sampling, head.vocabulary), dtype=torch.int32),
        )
        self.progress.goes_on[[token for token in sampling.stop_token_ids if token < head.vocabulary]] = 0
        self._seen = zeros(rows, head.vocabulary, dtype=torch.bool) if sampling.repetition_penalty != 1 else None

    def extend(self, wave: Wave, slots: int) -> None:
        """Decode in an empty cache until every row has finished, or so many slots are full."""
        rows, used = wave.rows, wave.past
        places = range(len(rows))
        self.load(rows, places, self.prefill(wave.passes, places, 0), used)
        look = _Look([0] * len(rows), [row.remaining for row in rows])
        live: list[int] = []
        while unfinished := [index for index, left in enumerate(look.remaining) if left > look.behind]:
            taken = used + sum(look.drawn) + look.behind * len(live)
            steps = min(max(look.remaining) - look.behind, (slots - taken) // len(unfinished))
            if steps == 0:
                break
            live = unfinished
            seen = max(look.drawn)  # live rows step together, so each had drawn this many
            look = _Look.of(*self.advance(live, steps, partial(self._report, len(rows), seen)))
            if self.sampling.stop:
                _end_at_stop_strings(rows, look, seen)
        self._unload(rows)

    def prefill(self, passes: Sequence[Packing], places: Sequence[int], used: int) -> list[np.ndarray]:
        """Writes the passes' tokens to the slots after `used`, and returns each sequence's slots.

        Each sequence's recurrent state is left at its place. One that goes on from the cache must have its state there.
        """
        paths = []
        for packing in passes:
            own = places[len(paths) : len(paths) + len(packing.paths)]
            if not packing.in_cache:
                self.cache.clear(own)
            paths += packing.paths if packing.in_cache else [path + used + 1 for path in packing.paths]
            if count := len(packing.tokens):
                slots = torch.arange(used + 1, used + 1 + count, device=self._backbone.device)
                self._backbone.packed(packing, self._weights.prefill, Prefill(self.cache, slots, own))
                used += count
        return paths

    def load(self, rows: Sequence[Row], places: Sequence[int], paths: Sequence[np.ndarray], used: int) -> None:
        """Puts prefilled rows at those places in the table. New tokens will take the slots after `used`."""
        device, progress = self._backbone.device, self.progress
        table = np.zeros((len(rows), max(map(len, paths))), dtype=np.int32)
        for slots, path in zip(table, paths, strict=True):
            slots[: len(path)] = path
        cursors = [(row.sequence[-1], len(row.sequence) - 1, 0, row.remaining) for row in rows]
        chosen = upload(np.array(places), device)
        progress.table[chosen, : table.shape[1]] = upload(table, device)
        progress.cursors[chosen] = upload(np.array(cursors), device)
        progress.used.fill_(used)
        for place, row in zip(places, rows, strict=True):
            progress.uniforms[place, : row.remaining] = row.uniforms[len(row.tokens) : row.limit]
            if self._seen is not None:
                self._seen[place].zero_().index_fill_(0, upload(np.array(row.sequence), device), True)

    def advance(self, live: list[int], most: int, report: Callable[[], Tensor]) -> tuple[Tensor, int]:
        """Steps the rows at these places `stride` times, or `most`. Returns the report, and the steps that it lacks.

        Under graphs, the last step is queued before the host looks, so that the device never waits for it.
        """
        if live != self._live:
            self._live, idle = live, [self.size.rows] * (len(self._lanes) - len(live))
            self._lanes.copy_(upload(np.array(live + idle), self._backbone.device))
        if self._graphs is None:
            self._step(len(live))
            return report().cpu(), 0
        self._graphs.repeat(self._step, bucket(len(live)), min(most, self.stride) - 1)
        earlier = download(report())
        self._graphs.repeat(self._step, bucket(len(live)), 1)
        return earlier(), 1

    def _report(self, rows: int, seen: int) -> Tensor:
        """All that a look reads, in one tensor, so that it is one copy."""
        recent = slice(seen, seen + (self.stride if self.sampling.stop else 0))
        return torch.cat([self.progress.cursors[:rows, 2:], self.progress.tokens[:rows, recent]], 1)

    def _step(self, count: int) -> None:
        ops, rows = self._backbone.ops, self._lanes[:count]
        lanes = ops.open_step(self.progress, rows)
        mixing = StepMixing(self.cache, self._rotations, self.progress.table, rows, lanes.lengths, ops)
        hidden = self._backbone.decode(lanes.tokens, self._weights.decode, mixing)
        logits = self._head.sampling_logits(hidden)
        if self._seen is not None:
            logits = penalise(logits, self._seen[rows], self.sampling.repetition_penalty)
        picked = pick(logits, lanes.uniforms, self.sampling, ops)
        if self._seen is not None:
            self._seen[rows, picked.tokens] = lanes.lengths > 0
        ops.close_step(self.progress, rows, picked)

    def _unload(self, rows: Sequence[Row]) -> None:
        drawn: list[int] = self.progress.cursors[: len(rows), 2].tolist()
        progress, written = self.progress, (slice(len(rows)), slice(max(drawn)))
        tokens, logprobs = (out[written].cpu().numpy() for out in (progress.tokens, progress.logprobs))
        kept = progress.kept[written].clone()
        for index, (row, count) in enumerate(zip(rows, drawn, strict=True)):
            row.tokens += tuple(tokens[index, :count].tolist())
            row.logprobs += tuple(logprobs[index, :count].tolist())
            row.stopped = row.tokens[-1] in self.sampling.stop_token_ids
            if row.scanner:
                row.stopped |= row.scanner.feed(row.tokens[row.scanner.length :])
            if kept.shape[2]:
                row.kept.append(kept[index, :count])


def _end_at_stop_strings(rows: Sequence[Row], look: _Look, seen: int) -> None:
    """The device knows nothing of strings: a row that has written one just gets no lane again.

    What it drew between the string and this look is cut off when it becomes a completion.
    """
    for index, row in enumerate(rows):
        if row.scanner and row.scanner.feed(look.recent[index][: max(0, look.drawn[index] - seen)]):
            look.remaining[index] = 0


def bucket(rows: int) -> int:
    """The batch sizes that get a graph: 1, 4, 16, 32, 64 and on. Below 16 rows, only attention gets any cheaper."""
    return next((size for size in (1, 4, 16) if rows <= size), 1 << (rows - 1).bit_length())
