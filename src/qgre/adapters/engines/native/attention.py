"""Causal attention over a Packing."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from qgre.adapters.engines.device.attention import blockwise_attention, causal_attention, needs_blocks
from qgre.adapters.engines.device.repeatable import repeatable
from qgre.adapters.engines.device.transfers import upload
from qgre.adapters.engines.native.copies import Copies
from qgre.adapters.engines.native.packing import Packing
from qgre.adapters.engines.native.spec import Heads
from qgre.adapters.engines.ops.interface import Ops

_WIDEST_FLASH = 256
_CAUSAL_FROM_THE_END = 2
"""The memory-efficient kernel's number for the mask that aligns queries with the last keys."""

_Layout = tuple[Tensor, Tensor, int, int]
"""The queries' and the keys' bounds, then the longest of each."""


class PackedAttention:
    """Each segment gets its own copy of the keys and values that it sees, and its queries align with their end."""

    def __init__(self, packing: Packing, ops: Ops, device: torch.device, flash: bool) -> None:
        self._query_lengths = packing.segment_lengths
        self._key_lengths = [len(path) for path in packing.visible]
        shares = self._key_lengths != self._query_lengths and not packing.in_cache
        visible = np.concatenate([np.arange(0), *packing.visible])
        self._slots = upload(visible, device) if packing.in_cache else None
        self._visible = Copies.of(visible, len(packing.tokens), ops, device) if shares else None
        self._bounds = [
            upload(np.cumsum([0, *lengths], dtype=np.int32), device)
            for lengths in (self._query_lengths, self._key_lengths)
        ]
        self._causal = blockwise_attention if needs_blocks(device, flash) else causal_attention
        self.attend = self._fused if flash else self._by_segment
        """From what `split` gives to [tokens, heads, width]."""

    def split(self, qkv: Tensor, heads: Heads, cache: Tensor | None) -> tuple[Tensor, ...]:
        """The queries, and each segment's keys and values. `cache` is the layer's, with these tokens written to it."""
        if cache is not None and self._slots is not None:
            return qkv[:, : heads.queries], *cache.index_select(1, self._slots).transpose(0, 1).chunk(2, dim=1)
        if self._visible is None:
            return qkv.split([heads.queries, heads.keys, heads.keys], dim=1)
        query, key_value = qkv.split([heads.queries, 2 * heads.keys], dim=1)
        return query, *self._visible(key_value).chunk(2, dim=1)

    def _fused(self, query: Tensor, key: Tensor, value: Tensor, heads: Heads) -> Tensor:
        layout = *self._bounds, max(self._query_lengths), max(self._key_lengths)
        if heads.width <= _WIDEST_FLASH:
            return _Flash.apply(query, key, value, layout, heads)
        if heads.window is not None:  # the memory-efficient kernel takes a window, and computes it wrongly
            return self._by_segment(query, key, value, heads)
        key, value = (each.repeat_interleave(heads.queries // heads.keys, dim=1) for each in (key, value))
        return _Efficient.apply(query[None], key[None], value[None], layout, heads)[0]

    def _by_segment(self, query: Tensor, key: Tensor, value: Tensor, heads: Heads) -> Tensor:
        parts = query.split(self._query_lengths), key.split(self._key_lengths), value.split(self._key_lengths)
        segments = ([each.transpose(0, 1)[None] for each in segment] for segment in zip(*parts, strict=True))
        return torch.cat([self._causal(q, k, v, heads.scale, heads.window)[0].transpose(0, 1) for q, k, v in segments])


class _Flash(torch.autograd.Function):
    """Causal FlashAttention over segments."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, layout: _Layout, heads: Heads) -> Tensor:
        window = {} if heads.window is None else {"window_size_left": heads.window - 1, "window_size_right": 0}
        ctx.options = {"scale": heads.scale, **window}
        out, log_mass, *random, _ = torch.ops.aten._flash_attention_forward(
            query, key, value, *layout, 0.0, True, False, **ctx.options
        )
        ctx.save_for_backward(query, key, value, out, log_mass)
        ctx.layout, ctx.random = layout, random
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        arguments = (grads[0].contiguous(), *ctx.saved_tensors, *ctx.layout, 0.0, True, *ctx.random)
        with repeatable():
            return *torch.ops.aten._flash_attention_backward(*arguments, **ctx.options), None, None


class _Efficient(torch.autograd.Function):
    """The same for heads too wide for FlashAttention. It takes a batch of one, and a key head for each query head."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, layout: _Layout, heads: Heads) -> Tensor:
        ctx.options = {"scale": heads.scale}
        out, log_mass, *random, _, _ = torch.ops.aten._efficient_attention_forward(
            query, key, value, None, *layout, 0.0, _CAUSAL_FROM_THE_END, True, **ctx.options
        )
        ctx.save_for_backward(query, key, value, out, log_mass)
        ctx.layout, ctx.random = layout, random
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, out, log_mass = ctx.saved_tensors
        arguments = (grads[0].contiguous(), *inputs, None, out, *ctx.layout, log_mass, 0.0, *ctx.random)
        with repeatable():
            found = torch.ops.aten._efficient_attention_backward(*arguments, _CAUSAL_FROM_THE_END, False, **ctx.options)
        return *found[:3], None, None
