"""Causal attention in memory that is linear in the length, on a GPU that lacks FlashAttention.

With grouped heads or a mask, PyTorch there keeps a [queries, keys] matrix of each layer for the backward pass.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_BLOCK_SCORES = 2**24
"""Attention scores held at a time: 64 MiB in fp32, of which the backward pass needs a few copies."""


def causal_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None = None, window: int | None = None
) -> Tensor:
    """Over [batch, heads, tokens, width]. The queries are those of the last tokens. A window counts their own."""
    if query.is_cpu and query.dtype != torch.float32:  # a CPU's kernel is five times slower in 16 bits
        return causal_attention(query.float(), key.float(), value.float(), scale, window).to(query.dtype)
    mask, earlier = None, key.shape[2] - query.shape[2]
    if window is not None and key.shape[2] > window:
        unseen = max(0, earlier + 1 - window)
        key, value, earlier = key[:, :, unseen:], value[:, :, unseen:], earlier - unseen
        mask = _causal_mask(query, key).triu_(earlier + 1 - window)
    elif earlier:
        mask = _causal_mask(query, key)
    return F.scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=True)


def _causal_mask(query: Tensor, key: Tensor) -> Tensor:
    queries, keys = query.shape[2], key.shape[2]
    return torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril_(keys - queries)


def blockwise_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None = None, window: int | None = None
) -> Tensor:
    """The same, a block of queries at a time. The backward pass computes each block's scores again."""
    batch, heads, queries, _ = query.shape
    size, seen = max(1, _BLOCK_SCORES // (batch * heads * key.shape[2])), key.shape[2] - queries
    outputs: list[Any] = []
    for block in query.split(size, dim=2):
        seen += block.shape[2]
        inputs = block, key[:, :, :seen], value[:, :, :seen], scale, window
        outputs.append(checkpoint(causal_attention, *inputs, use_reentrant=False, preserve_rng_state=False))
    return torch.cat(outputs, dim=2)


def needs_blocks(device: torch.device, flash: bool) -> bool:
    """The CPU has a kernel of FlashAttention's kind for every dtype."""
    return device.type != "cpu" and not flash
