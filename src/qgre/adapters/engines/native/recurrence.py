"""A gated DeltaNet layer over a Packing. A segment starts from a copy of the state that its parent ends with.

Segments are put in order of their depth in the tree, so that each depth is one call of the delta rule.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from qgre.adapters.engines.device.transfers import upload
from qgre.adapters.engines.native.copies import Copies
from qgre.adapters.engines.native.packing import Packing
from qgre.adapters.engines.ops.interface import DeltaState, DeltaWeights, Ops, Segments
from qgre.adapters.engines.ops.reference.delta import split_inputs


class _Node(NamedTuple):
    segment: int
    parent: int | None
    depth: int
    sequence: int
    """One that passes through it."""
    convolved: np.ndarray
    """The rows that its convolution reads: the tokens before it, then its own. Past the tokens lies `recent`."""


class _Level(NamedTuple):
    segments: Segments
    parents: Copies | None
    """Among the level before."""


class _Rows(NamedTuple):
    """Where a prefill finds the states that it starts from, and leaves those that it ends with."""

    all: Tensor
    roots: Tensor
    ending: Tensor
    """The rows that have new tokens."""
    last_segments: Tensor
    last_inputs: Tensor
    """[ending, taps - 1], as in `_Node.convolved`."""
    last_places: Tensor


class PackedRecurrence:
    def __init__(self, packing: Packing, taps: int, rows: Sequence[int], ops: Ops, device: torch.device) -> None:
        """`rows` has each sequence's row in the states that `__call__` will be given, or is empty if none will be."""
        self._ops, self._device, self._lead = ops, device, taps - 1
        self._ring = len(packing.paths) * taps
        nodes = sorted(_nodes(packing, taps), key=lambda node: node.depth)
        levels = [list(level) for _, level in groupby(nodes, key=lambda node: node.depth)]
        self._levels = [self._level(level, above) for level, above in zip(levels, [[], *levels], strict=False)]
        convolved = np.concatenate([node.convolved for node in nodes])
        self._convolved = Copies.of(convolved, len(packing.tokens) + self._ring, ops, device)
        order = np.concatenate([node.convolved[self._lead :] for node in nodes])
        self._order, self._back = upload(order, device), upload(order.argsort(), device)
        self._rows = self._rows_of(packing, nodes, np.array(rows)) if len(rows) else None

    def _level(self, nodes: list[_Node], above: list[_Node]) -> _Level:
        lengths = [len(node.convolved) - self._lead for node in nodes]
        segments = Segments(lengths, upload(np.cumsum([0, *lengths], dtype=np.int32), self._device), self._lead)
        if not above:
            return _Level(segments, None)
        ranks: dict[int | None, int] = {node.segment: rank for rank, node in enumerate(above)}
        parents = np.array([ranks[node.parent] for node in nodes])
        return _Level(segments, Copies.of(parents, len(above), self._ops, self._device))

    def _rows_of(self, packing: Packing, nodes: list[_Node], rows: np.ndarray) -> _Rows:
        ranks = {node.segment: rank for rank, node in enumerate(nodes)}
        last = {sequence: ranks[end] for sequence, end in enumerate(packing.last_segments) if end is not None}
        lengths = np.array([len(packing.paths[sequence]) for sequence in last])
        arrays = (
            rows,
            rows[[node.sequence for node in nodes if not node.depth]],
            rows[list(last)],
            np.array(list(last.values())),
            np.stack([_last(nodes[rank].convolved, self._lead) for rank in last.values()]),
            (lengths[:, None] + np.arange(-self._lead, 0)) % (self._lead + 1),
        )
        return _Rows(*(upload(array, self._device) for array in arrays))

    def __call__(self, x: Tensor, weights: DeltaWeights, state: DeltaState | None) -> Tensor:
        """Without a `state`, every sequence starts from nothing."""
        qkv, gates, strength, log_decay = split_inputs(x, weights)
        if state is None or (rows := self._rows) is None:
            first = strength.new_zeros(()).expand(len(self._levels[0].segments.lengths), *weights.memory_shape)
            read, _ = self._read(F.pad(qkv, (0, 0, 0, self._ring)), strength, log_decay, first, weights)
        else:
            inputs = torch.cat([qkv, state.recent[rows.all].flatten(0, 1)])
            read, lasts = self._read(inputs, strength, log_decay, state.memory[rows.roots], weights)
            state.memory[rows.ending] = torch.cat(lasts)[rows.last_segments]
            state.recent[rows.ending[:, None], rows.last_places] = inputs[rows.last_inputs]
        normed = self._ops.add_norm(read.flatten(0, 1), None, weights.gain, weights.eps)[0]
        return normed.view_as(gates) * F.silu(gates)

    def _read(
        self, inputs: Tensor, strength: Tensor, log_decay: Tensor, memory: Tensor, weights: DeltaWeights
    ) -> tuple[Tensor, list[Tensor]]:
        """What each token reads, and each level's last memories."""
        sizes = [sum(level.segments.lengths) for level in self._levels]
        led = [size + self._lead * len(level.segments.lengths) for size, level in zip(sizes, self._levels, strict=True)]
        qkv = self._ops.convolve(self._convolved(inputs), weights.taps).split(led)
        strengths, log_decays = (each.index_select(0, self._order).split(sizes) for each in (strength, log_decay))
        reads, lasts = [], []
        for (segments, parents), own in zip(self._levels, zip(qkv, strengths, log_decays, strict=True), strict=True):
            read, memory = self._ops.delta_rule(*own, segments, memory if parents is None else parents(memory))
            reads.append(read)
            lasts.append(memory)
        return torch.cat(reads).index_select(0, self._back), lasts


def _nodes(packing: Packing, taps: int) -> list[_Node]:
    parents, starts = packing.parents, np.cumsum([0, *packing.segment_lengths])
    through = {end: sequence for sequence, end in enumerate(packing.last_segments)}
    for index in reversed(range(len(parents))):
        through.setdefault(parents[index], through[index])
    nodes: list[_Node] = []
    for index, parent in enumerate(parents):
        if parent is None:
            places = (packing.positions[starts[index]] + np.arange(1 - taps, 0)) % taps
            depth, before = 0, starts[-1] + through[index] * taps + places
        else:
            depth, before = nodes[parent].depth + 1, _last(nodes[parent].convolved, taps - 1)
        convolved = np.append(before, np.arange(starts[index], starts[index + 1]))
        nodes.append(_Node(index, parent, depth, through[index], convolved))
    return nodes


def _last(array: np.ndarray, count: int) -> np.ndarray:
    return array[len(array) - count :]
