"""How tokens reach each other: through a whole Packing at once, or from one new token a row through the cache."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from qgre.adapters.engines.device.transfers import upload
from qgre.adapters.engines.native.attention import PackedAttention
from qgre.adapters.engines.native.cache import Cache
from qgre.adapters.engines.native.packing import Packing
from qgre.adapters.engines.native.recurrence import PackedRecurrence
from qgre.adapters.engines.native.spec import Attention, DeltaNet, Heads, ModelSpec
from qgre.adapters.engines.ops.interface import CacheWrite, Ops, Rotation

Lent = dict[int, tuple[Tensor, Tensor]]
"""By layer, the keys and values that later layers read."""


class Mixing(Protocol):
    def attend(self, attention: Attention, qkv: Tensor, lent: Lent) -> Tensor:
        """From unrotated [tokens, heads, width] to [tokens, query heads × width]."""
        ...

    def recur(self, delta_net: DeltaNet, x: Tensor) -> Tensor: ...


class Prefill(NamedTuple):
    cache: Cache
    slots: Tensor
    """Where each token goes."""
    rows: Sequence[int]
    """Each sequence's, whose recurrent state is taken further."""


def rotations_at(spec: ModelSpec, positions: Tensor) -> dict[Heads, Rotation]:
    rotations = {}
    for heads, (frequencies, amplitude) in spec.rotaries.items():
        angles = positions[:, None] * frequencies
        cos, sin = angles.cos(), angles.sin()
        if amplitude != 1:
            cos, sin = cos * amplitude, sin * amplitude
        rotations[heads] = Rotation(cos, sin, heads.queries, spec.eps)
    return rotations


class PackedMixing:
    def __init__(
        self, spec: ModelSpec, packing: Packing, prefill: Prefill | None, ops: Ops, device: torch.device, flash: bool
    ) -> None:
        self._ops, self._prefill = ops, prefill
        self._attention = PackedAttention(packing, ops, device, flash)
        self._rotations = rotations_at(spec, upload(packing.positions, device))
        if weights := next(iter(spec.recurrent.values()), None):
            rows = prefill.rows if prefill else ()
            self._recurrence = PackedRecurrence(packing, weights.taps.shape[1], rows, ops, device)

    def attend(self, attention: Attention, qkv: Tensor, lent: Lent) -> Tensor:
        heads, prefill = attention.heads, self._prefill
        write = CacheWrite(prefill.cache.keys_values[attention.source], prefill.slots) if prefill else None
        qkv = self._ops.rotate(qkv, self._rotations[heads], attention.gains, write)
        if attention.borrows:
            query, (key, value) = qkv, lent[attention.source]
        else:
            query, key, value = self._attention.split(qkv, heads, write.cache if write else None)
        if attention.lends:
            lent[attention.source] = key, value
        return self._attention.attend(query, key, value, heads).flatten(1)

    def recur(self, delta_net: DeltaNet, x: Tensor) -> Tensor:
        state = self._prefill.cache.states[delta_net.layer] if self._prefill else None
        return self._recurrence(x, delta_net.weights, state)


class StepMixing:
    """Lane i is the row `rows[i]` of the table, with `lengths[i]` tokens. `rotations` hold every position."""

    def __init__(
        self, cache: Cache, rotations: dict[Heads, Rotation], table: Tensor, rows: Tensor, lengths: Tensor, ops: Ops
    ) -> None:
        self._cache, self._rows, self._lengths, self._ops = cache, rows, lengths, ops
        self._attend = {
            heads: ops.cached_attention(table, rows, lengths, rotation, heads.scale, heads.window)
            for heads, rotation in rotations.items()
        }

    def attend(self, attention: Attention, qkv: Tensor, lent: Lent) -> Tensor:
        return self._attend[attention.heads](qkv, attention.gains, self._cache.keys_values[attention.source])

    def recur(self, delta_net: DeltaNet, x: Tensor) -> Tensor:
        state = self._cache.states[delta_net.layer]
        return self._ops.delta_step(x, delta_net.weights, state, self._rows, self._lengths)
