"""Causal attention over a Packing."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from qgre.adapters.torch_engine.native.packing import Packing


def has_flash(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    return (
        device.type == "cuda"
        and dtype != torch.float32
        and head_width % 8 == 0
        and head_width <= 128
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device)[0] >= 8
    )


class PackedAttention:
    """Each segment gets its own copy of the keys and values that it sees, and its queries align with their end."""

    def __init__(self, packing: Packing, query_heads: int, device: torch.device, flash: bool) -> None:
        self._query_heads = query_heads
        self._query_lengths = packing.segment_lengths
        self._key_lengths = [len(path) for path in packing.visible]
        shares = self._key_lengths != self._query_lengths
        self._visible = torch.from_numpy(np.concatenate(packing.visible)).to(device) if shares else None
        self._bounds = [
            torch.tensor(np.cumsum([0, *lengths]), dtype=torch.int32, device=device)
            for lengths in (self._query_lengths, self._key_lengths)
        ]
        self._attend = self._flash if flash else self._by_segment

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        key_heads = (qkv.shape[1] - self._query_heads) // 2
        if self._visible is None:
            query, key, value = qkv.split([self._query_heads, key_heads, key_heads], dim=1)
        else:
            query, key_value = qkv.split([self._query_heads, 2 * key_heads], dim=1)
            key, value = _Copies.apply(key_value, self._visible).chunk(2, dim=1)
        return self._attend(query, key, value).flatten(1)

    def _flash(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        longest = max(self._query_lengths), max(self._key_lengths)
        return torch.ops.aten._flash_attention_forward(query, key, value, *self._bounds, *longest, 0.0, True, False)[0]

    def _by_segment(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        parts = query.split(self._query_lengths), key.split(self._key_lengths), value.split(self._key_lengths)
        return torch.cat([_causal(*segment) for segment in zip(*parts, strict=True)])


def _causal(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    mask = None
    if earlier := len(key) - len(query):
        mask = torch.ones(len(query), len(key), dtype=torch.bool, device=query.device).tril_(earlier)
    q, k, v = (heads.transpose(0, 1)[None] for heads in (query, key, value))
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, enable_gqa=True)[0].transpose(0, 1)


class _Copies(torch.autograd.Function):
    """`index_select`, but a token's many copies have their gradients summed in fp32."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, index: Tensor) -> Tensor:
        ctx.shape, ctx.index = source.shape, index
        return source[index]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        total = grads[0].new_zeros(ctx.shape, dtype=torch.float32).index_add_(0, ctx.index, grads[0].float())
        return total.to(grads[0].dtype), None
