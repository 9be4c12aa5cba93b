"""Rotates and stores one new token, and attends from it over the KV cache, reading only each row's live length."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from qgre.adapters.engines.ops.interface import CachedAttention, Rotation
from qgre.adapters.engines.ops.triton import overlap, tiles
from qgre.adapters.engines.ops.triton.overlap import LINE

_MOST_SPLITS = 32


@triton.jit
def _with_twins(heads, head, real, column, WIDTH: tl.constexpr, PAIRS: tl.constexpr):
    """Each number of some heads, and the one with which it turns."""
    twin = (column + PAIRS) % (2 * PAIRS)
    own = tl.load(heads + head * WIDTH + column, real, other=0.0)
    return own, tl.load(heads + head * WIDTH + twin, real, other=0.0)


@triton.jit
def _factors(cos, sin, gains, head, real, column, WIDTH: tl.constexpr, PAIRS: tl.constexpr):
    """What a number and its twin are multiplied by."""
    sin *= tl.where(column < PAIRS, -1.0, 1.0)
    if 2 * PAIRS < WIDTH:
        cos, sin = tl.where(column < 2 * PAIRS, cos, 1.0), tl.where(column < 2 * PAIRS, sin, 0.0)
    if gains is None:
        return cos, sin
    else:
        own, twin = _with_twins(gains, head, real, column, WIDTH, PAIRS)
        return cos * own, sin * twin


@triton.jit
def _rotated(own, twin, cos, sin, eps, NORMED: tl.constexpr, WIDTH: tl.constexpr):
    wide = own.to(tl.float32)
    turned = wide * cos + twin * sin
    if NORMED:
        turned *= tl.rsqrt(tl.sum(wide * wide, 1, keep_dims=True) / WIDTH + eps)
    return turned.to(own.dtype)


@triton.jit(do_not_specialize=["capacity", "ahead"])
def _attend(
    qkv, gains, cosines, sines, eps,
    cache, table, rows, lengths, partial, log_mass, table_width, capacity, scale, ahead,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, WIDTH: tl.constexpr, PAIRS: tl.constexpr,
    WINDOW: tl.constexpr, WRITES: tl.constexpr, NORMS_VALUES: tl.constexpr,
    GROUP_BLOCK: tl.constexpr, WIDTH_BLOCK: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr,
    LATE: tl.constexpr,
) -> None:  # fmt: skip
    """The queries of one key head, over one split of one row's past. The first split also takes the new token.

    Unless the layer `WRITES`, it has only queries, and the new token is in the cache like those before it.
    The table and the lengths are set before a step's first layer, so they are read without waiting.
    """
    key_head, split, lane = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    length = tl.load(lengths + lane).to(tl.int32)
    past = tl.maximum(length - 1, 0)
    slots = table + tl.load(rows + lane) * table_width
    newest = tl.load(slots + past).to(tl.int64)
    cached, listed = past if WRITES else length, slots
    if WINDOW is not None:
        skipped = tl.maximum(length - WINDOW, 0)
        cached, listed = cached - skipped, slots + skipped
    span = tl.cdiv(tl.cdiv(cached, tl.num_programs(1)), 16) * 16
    end = tl.minimum((split + 1) * span, cached)
    column = tl.arange(0, WIDTH_BLOCK)[None, :]
    angle = past * PAIRS + column % PAIRS
    cos, sin = tl.load(cosines + angle), tl.load(sines + angle)
    member = tl.arange(0, GROUP_BLOCK)
    head = key_head * (QUERIES // KEYS) + member
    real = (member < QUERIES // KEYS)[:, None] & (column < WIDTH)
    query_cos, query_sin = _factors(cos, sin, gains, head[:, None], real, column, WIDTH, PAIRS)
    new = column < (WIDTH if WRITES else 0)
    key_cos, key_sin = _factors(cos, sin, gains, QUERIES + key_head, new, column, WIDTH, PAIRS)
    if OVERLAP:
        LINE_ITEMS: tl.constexpr = LINE * 8 // cache.dtype.element_ty.primitive_bitwidth
        for start in range(split * span, tl.minimum(end, split * span + ahead), 128):
            slot = tl.load(listed + tl.minimum(start + tl.arange(0, 128), tl.minimum(end, split * span + ahead) - 1))
            for item in tl.static_range(0, WIDTH, LINE_ITEMS):
                overlap.prefetch(cache + (key_head.to(tl.int64) * capacity + slot) * WIDTH + item)
                overlap.prefetch(cache + ((key_head + KEYS).to(tl.int64) * capacity + slot) * WIDTH + item)
    overlap.wait(OVERLAP, LATE)

    heads = qkv + lane * (QUERIES + 2 * KEYS if WRITES else QUERIES) * WIDTH
    query, query_twins = _with_twins(heads, head[:, None], real, column, WIDTH, PAIRS)
    new_key, key_twins = _with_twins(heads, QUERIES + key_head, new, column, WIDTH, PAIRS)
    value_at = (QUERIES + KEYS + key_head) * WIDTH
    new_value = tl.load(heads + value_at + column, new, other=0.0)
    if NORMS_VALUES:
        new_value = _rotated(new_value, 0.0, tl.load(gains + value_at + column, new, other=0.0), 0.0, eps, True, WIDTH)
    query = _rotated(query, query_twins, query_cos, query_sin, eps, gains is not None, WIDTH)
    keys = cache + key_head.to(tl.int64) * capacity * WIDTH + column
    values = cache + (key_head + KEYS).to(tl.int64) * capacity * WIDTH + column

    peak = tl.full([GROUP_BLOCK], -1e30, tl.float32)
    mass = tl.zeros([GROUP_BLOCK], tl.float32)
    total = tl.zeros([GROUP_BLOCK, WIDTH_BLOCK], tl.float32)
    for start in range(split * span, end, BLOCK):
        position = start + tl.arange(0, BLOCK)
        live = position < end
        at = tl.load(listed + position, live, other=0).to(tl.int64)[:, None] * WIDTH
        key = tl.load(keys + at, live[:, None] & (column < WIDTH), other=0.0)
        value = tl.load(values + at, live[:, None] & (column < WIDTH), other=0.0)
        score = tl.where(live[None, :], tl.dot(query, tl.trans(key), input_precision="ieee") * scale, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(score, 1))
        weight = tl.exp(score - new_peak[:, None])
        fade = tl.exp(peak - new_peak)
        mass = mass * fade + tl.sum(weight, 1)
        total = total * fade[:, None] + tl.dot(weight.to(value.dtype), value, input_precision="ieee")
        peak = new_peak
    overlap.release(OVERLAP, LATE)

    if WRITES and (split == 0) & (length > 0):
        turned_key = _rotated(new_key, key_twins, key_cos, key_sin, eps, gains is not None, WIDTH)
        tl.store(keys + newest * WIDTH, turned_key, column < WIDTH)
        tl.store(values + newest * WIDTH, new_value, column < WIDTH)
        own_score = tl.sum(query.to(tl.float32) * turned_key.to(tl.float32), 1) * scale
        last_peak = tl.maximum(peak, own_score)
        own_weight, last_fade = tl.exp(own_score - last_peak), tl.exp(peak - last_peak)
        mass = mass * last_fade + own_weight
        total = total * last_fade[:, None] + own_weight[:, None] * new_value
        peak = last_peak

    mass = tl.maximum(mass, 1e-30)  # an empty split, or an idle lane
    entry = (lane * QUERIES + head) * tl.num_programs(1) + split
    tl.store(partial + entry[:, None] * WIDTH + column, total / mass[:, None], real)
    if log_mass is not None:
        tl.store(log_mass + entry, peak + tl.log(mass), member < QUERIES // KEYS)


@triton.jit(do_not_specialize=["splits"])
def _combine(
    partial, log_mass, out, splits,
    WIDTH: tl.constexpr, WIDTH_BLOCK: tl.constexpr, MOST: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    overlap.wait(OVERLAP)
    head = tl.program_id(0)
    split = tl.arange(0, MOST)
    column = tl.arange(0, WIDTH_BLOCK)
    logs = tl.load(log_mass + head * splits + split, split < splits, other=float("-inf"))
    at = (head * splits + split)[:, None] * WIDTH + column[None, :]
    parts = tl.load(partial + at, (split < splits)[:, None] & (column < WIDTH)[None, :], other=0.0)
    weight = tl.exp(logs - tl.max(logs))
    tl.store(out + head * WIDTH + column, tl.sum(parts * weight[:, None], 0) / tl.sum(weight), column < WIDTH)


def cached_attention(
    table: Tensor, rows: Tensor, lengths: Tensor, rotations: Rotation, scale: float, window: int | None
) -> CachedAttention:
    def attend(qkv: Tensor, gains: Tensor | None, cache: Tensor) -> Tensor:
        lanes, heads, width = qkv.shape
        keys = len(cache) // 2
        queries, processors = rotations.query_heads, overlap.processors(qkv.device)
        width_block = max(16, 1 << (width - 1).bit_length())
        # Few rows cannot fill the card, so each row's past is split among several programs.
        splits = max(1, min(_MOST_SPLITS, processors // (lanes * keys)))
        tile = tiles.for_attention(lanes * keys / processors, width_block * qkv.element_size())
        ahead = tile.ahead // (lanes * splits * 2 * keys * width * qkv.element_size())
        out, options = qkv.new_empty(lanes, queries * width), overlap.overlapping(qkv.device)
        partial, log_mass = out, None
        if splits > 1:
            partial = qkv.new_empty(lanes * queries, splits, width, dtype=torch.float32)
            log_mass = qkv.new_empty(lanes * queries, splits, dtype=torch.float32)
        _attend[(keys, splits, lanes)](
            qkv, gains, rotations.cos, rotations.sin, rotations.eps,
            cache, table, rows, lengths, partial, log_mass, table.shape[1], cache.shape[1], scale, ahead,
            QUERIES=queries, KEYS=keys, WIDTH=width, PAIRS=rotations.cos.shape[1],
            WINDOW=window, WRITES=heads > queries, NORMS_VALUES=gains is not None and len(gains) > queries + keys,
            GROUP_BLOCK=max(16, 1 << (queries // keys - 1).bit_length()), WIDTH_BLOCK=width_block,
            BLOCK=tile.tokens, LATE=tile.late, num_stages=tile.stages, num_warps=tile.warps, **options,
        )  # fmt: skip
        if splits > 1:
            _combine[(lanes * queries,)](
                partial, log_mass, out, splits,
                WIDTH=width, WIDTH_BLOCK=width_block, MOST=_MOST_SPLITS, num_warps=2, **options,
            )  # fmt: skip
        return out

    return attend
