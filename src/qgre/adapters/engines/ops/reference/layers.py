"""What a decoder layer is made of."""

import math
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from qgre.adapters.engines.ops.interface import Activation, CachedAttention, CacheWrite, FourBit, Rotation
from qgre.adapters.engines.ops.reference.merging import half_matmul

ACTIVATIONS = {"silu": F.silu, "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh")}
_FEW_ROWS = 32


def sum_rows(x: Tensor, listed: Tensor, bounds: Tensor) -> Tensor:
    return F.embedding_bag(listed, x, bounds[:-1], mode="sum")


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    x = x.float()
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


def add_norm(x: Tensor, residual: Tensor | None, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    summed = x if residual is None else x + residual
    return rms_norm(summed, weight, eps).to(x.dtype), summed


def rotate(qkv: Tensor, rotation: Rotation, gains: Tensor | None, write: CacheWrite | None) -> Tensor:
    value_heads = (qkv.shape[1] - rotation.query_heads) // 2
    turning, values = qkv.split([qkv.shape[1] - value_heads, value_heads], dim=1)
    if gains is not None:
        turning = rms_norm(turning, gains[: turning.shape[1]], rotation.eps)
        if len(gains) > turning.shape[1]:
            values = rms_norm(values, gains[turning.shape[1] :], rotation.eps).to(qkv.dtype)
    pairs = rotation.cos.shape[1]
    first, second, rest = turning.split([pairs, pairs, qkv.shape[2] - 2 * pairs], dim=-1)
    cos, sin = rotation.cos[:, None], rotation.sin[:, None]
    turned = torch.cat([first * cos - second * sin, second * cos + first * sin, rest], dim=-1)
    out = torch.cat([turned.to(qkv.dtype), values], dim=1)
    if write is not None:
        write.cache.index_copy_(1, write.slots, out[:, rotation.query_heads :].transpose(0, 1))
    return out


def glu(gate_up: Tensor, activation: Activation) -> Tensor:
    gate, up = gate_up.chunk(2, dim=-1)
    return ACTIVATIONS[activation](gate) * up


def cached_attention(
    table: Tensor, rows: Tensor, lengths: Tensor, rotations: Rotation, scale: float, window: int | None
) -> CachedAttention:
    """The slots that all rows share are read once, not once a row."""
    positions = (lengths - 1).clamp(min=0)
    rotation = rotations._replace(cos=rotations.cos[positions], sin=rotations.sin[positions])
    newest = table[rows, positions] * (lengths > 0).long()  # an idle lane writes to slot 0
    slots = table[rows, : int(lengths.max())].long()
    if window is not None and slots.shape[1] > window:
        last = (lengths - window).clamp(min=0)[:, None] + torch.arange(window, device=slots.device)
        slots, lengths = slots.gather(1, last), lengths.clamp(max=window)
    live = torch.arange(slots.shape[1], device=slots.device) < lengths[:, None]
    slots = torch.where(live, slots, slots[:, :1])  # an unwritten slot may hold NaN, which no mask hides
    shared = int(((slots == slots[:1]) & live).all(0).cumprod(0).sum())
    shared_slots, own_slots = slots[0, :shared], slots[:, shared:]
    masked = ~live[:, None, shared:]

    def attend(qkv: Tensor, gains: Tensor | None, cache: Tensor) -> Tensor:
        lanes, queries, key_heads = len(qkv), rotation.query_heads, len(cache) // 2
        qkv = rotate(qkv, rotation, gains, CacheWrite(cache, newest) if qkv.shape[1] > queries else None)
        query_KLGD = (qkv[:, :queries] * scale).unflatten(1, (key_heads, -1)).transpose(0, 1)
        group = query_KLGD.shape[2]
        shared_keys, shared_values = cache.index_select(1, shared_slots).chunk(2)
        own_keys, own_values = _gather(cache, own_slots).chunk(2)
        shared_scores = (query_KLGD.flatten(1, 2) @ shared_keys.mT).unflatten(1, (lanes, group))
        own_scores = (query_KLGD @ own_keys.mT).masked_fill_(masked, -math.inf)
        weights = torch.cat([shared_scores, own_scores], dim=-1).softmax(-1)
        out = (weights[..., :shared].flatten(1, 2) @ shared_values).unflatten(1, (lanes, group))
        return (out + weights[..., shared:] @ own_values).transpose(0, 1).flatten(1)

    return attend


def _gather(cache: Tensor, slots: Tensor) -> Tensor:
    """`cache[:, slots]`, as whole rows of a matrix, which a CPU copies several times faster."""
    heads, capacity, width = cache.shape
    rows = torch.arange(heads, device=cache.device)[:, None] * capacity + slots.flatten()
    return cache.flatten(0, 1).index_select(0, rows.flatten()).view(heads, *slots.shape, width)


@cache
def code_table(code: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(code, dtype=torch.float32, device=device)


def dequantize(matrix: FourBit, dtype: torch.dtype) -> Tensor:
    code = code_table(matrix.code, matrix.packed.device)
    pairs = torch.cartesian_prod(code, code)  # by byte: the earlier weight is its high half
    weights = pairs.index_select(0, matrix.packed.int()).view(-1, matrix.group)
    return weights.mul_(matrix.scales[:, None]).view(matrix.shape).to(dtype)


def matmul(x: Tensor, weight: Tensor | FourBit, onto: Tensor | None = None) -> Tensor:
    if isinstance(weight, FourBit):
        weight = dequantize(weight, x.dtype)
    if weight.dtype != x.dtype:
        out = half_matmul(x, weight)
    elif x.is_cpu and x.dtype == torch.float32 and len(x) <= _FEW_ROWS:
        # A CPU's BLAS is up to twice as fast with the weights on the left. In 16 bits, rounding this product before
        # the sum would swallow a small `onto`.
        out = (weight @ x.T).T
    elif x.is_cuda and x.dtype != torch.float32 and onto is not None:
        out = torch.mm(x, weight.T, out_dtype=torch.float32)  # `addmm` would round the product before the sum
    else:
        return F.linear(x, weight) if onto is None else onto.addmm_(x, weight.T)
    return out.contiguous() if onto is None else onto.add_(out)
