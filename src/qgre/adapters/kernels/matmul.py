"""x @ weight.T for the few rows of a decoding step, which takes as long as reading the weights does.

4-bit weights are multiplied without ever writing the 16-bit matrix.
"""

from functools import cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from qgre.adapters.kernels import overlap
from qgre.adapters.kernels.four_bit import dequantize, unpack
from qgre.adapters.kernels.overlap import LINE
from qgre.adapters.torch_engine import plain
from qgre.adapters.torch_engine.ops import FourBit


class _Tile(NamedTuple):
    outputs: int
    depth: int
    warps: int
    stages: int
    programs_a_processor: int


_ROWS = 16
_MOST_DENSE_ROWS = 16
_MOST_FOUR_BIT_ROWS = 64
_DENSE = _Tile(outputs=64, depth=128, warps=4, stages=4, programs_a_processor=1)
_FOUR_BIT = _Tile(outputs=64, depth=128, warps=4, stages=3, programs_a_processor=4)
_MOST_SPLITS = 16
_PREFETCH_BYTES = 2 * 2**20
"""More holds up the kernel that is still running."""


@triton.jit
def _four_bit_tile(
    packed, scales, code, output, start,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, GROUP: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    group = start // GROUP + tl.arange(0, DEPTH // GROUP)[None, :, None]
    inside = (output[:, :, None] < OUTPUTS) & (group < INPUTS // GROUP)
    group += output[:, :, None] * (INPUTS // GROUP)
    codes = tl.load(packed + group * (GROUP // 2) + tl.arange(0, GROUP // 2)[None, None, :], inside, other=0)
    return unpack(codes, code, tl.load(scales + group, inside, other=0.0)).reshape(output.shape[0], DEPTH)


@triton.jit
def _store(total, onto, out, at, real) -> None:
    if onto is not None:
        total += tl.load(onto + at, real, other=0.0).to(tl.float32)
    tl.store(out + at, total, real)


@triton.jit(do_not_specialize=["rows", "ahead"])
def _matmul(
    x, weight, scales, code, onto, out, parts, arrivals, rows, ahead,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, GROUP: tl.constexpr, SPAN: tl.constexpr, SPLITS: tl.constexpr,
    ROW_BLOCK: tl.constexpr, OUTPUT_BLOCK: tl.constexpr, DEPTH: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """Some outputs of some rows, over `SPAN` of the inputs. The last split to arrive adds all, in a fixed order."""
    row = tl.program_id(0) * ROW_BLOCK + tl.arange(0, ROW_BLOCK)[None, :]
    output = tl.program_id(1) * OUTPUT_BLOCK + tl.arange(0, OUTPUT_BLOCK)[:, None]
    first = tl.program_id(2) * SPAN
    if OVERLAP:
        BITS: tl.constexpr = 4 if scales is not None else weight.dtype.element_ty.primitive_bitwidth
        row_bytes = weight.to(tl.pointer_type(tl.uint8)) + tl.minimum(output, OUTPUTS - 1) * (INPUTS * BITS // 8)
        for start in range(0, tl.minimum(ahead, SPAN * BITS // 8), 4 * LINE):
            byte = first * BITS // 8 + start + LINE * tl.arange(0, 4)[None, :]
            overlap.prefetch(row_bytes + tl.minimum(byte, INPUTS * BITS // 8 - 1))
    overlap.wait(OVERLAP)

    total = tl.zeros([OUTPUT_BLOCK, ROW_BLOCK], tl.float32)
    for start in range(0, SPAN, DEPTH):
        column = first + start + tl.arange(0, DEPTH)
        inputs = tl.load(x + row * INPUTS + column[:, None], (row < rows) & (column[:, None] < INPUTS), other=0.0)
        if scales is None:
            inside = (output < OUTPUTS) & (column[None, :] < INPUTS)
            tile = tl.load(weight + output * INPUTS + column[None, :], inside, other=0.0)
        else:
            tile = _four_bit_tile(weight, scales, code, output, first + start, INPUTS, OUTPUTS, GROUP, DEPTH)
        total = tl.dot(tile.to(inputs.dtype), inputs, total, input_precision="ieee")

    at, real = row * OUTPUTS + output, (row < rows) & (output < OUTPUTS)
    if SPLITS == 1:
        _store(total, onto, out, at, real)
    else:
        tl.store(parts + tl.program_id(2) * rows * OUTPUTS + at, total, real)
        tl.debug_barrier()
        arrived = arrivals + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
        if tl.atomic_add(arrived, 1) == SPLITS - 1:
            tl.store(arrived, 0)
            whole = tl.zeros_like(total)
            for split in tl.static_range(SPLITS):
                whole += tl.load(parts + split * rows * OUTPUTS + at, real, other=0.0, cache_modifier=".cg")
            _store(whole, onto, out, at, real)


@cache
def _arrivals(device: torch.device) -> Tensor:
    """A counter for each tile that is split. Every launch leaves them at zero."""
    return torch.zeros(16 * overlap.processors(device), dtype=torch.int32, device=device)


def matmul(x: Tensor, weight: Tensor | FourBit, onto: Tensor | None = None) -> Tensor:
    outputs, inputs = weight.shape
    if isinstance(weight, FourBit):
        if len(x) > _MOST_FOUR_BIT_ROWS or inputs % weight.group or weight.group > _FOUR_BIT.depth:
            return plain.matmul(x, dequantize(weight, x.dtype), onto)
        return _launch(x, (weight.packed, weight.scales, weight.code), onto, outputs, _FOUR_BIT, weight.group)
    if len(x) > _MOST_DENSE_ROWS:
        return plain.matmul(x, weight, onto)
    tile = _DENSE._replace(depth=_DENSE.depth * 2 // x.element_size())
    return _launch(x, (weight, None, None), onto, outputs, tile, 0)


def _launch(
    x: Tensor, weight: tuple[Tensor | None, ...], onto: Tensor | None, outputs: int, tile: _Tile, group: int
) -> Tensor:
    rows, inputs = x.shape
    grid = -(-rows // _ROWS), -(-outputs // tile.outputs)
    # A narrow matrix has too few tiles to fill the card, so its inputs are split too.
    wanted = tile.programs_a_processor * overlap.processors(x.device) // grid[1]
    span = tile.depth * -(-inputs // (tile.depth * max(1, min(_MOST_SPLITS, wanted))))
    splits = -(-inputs // span)
    out = x.new_empty(rows, outputs) if onto is None else onto
    scratch = (x.new_empty(splits, rows, outputs, dtype=torch.float32), _arrivals(x.device))
    _matmul[(*grid, splits)](
        x.contiguous(), *weight, onto, out, *scratch, rows, _PREFETCH_BYTES // (outputs * splits),
        INPUTS=inputs, OUTPUTS=outputs, GROUP=group, SPAN=span, SPLITS=splits,
        ROW_BLOCK=_ROWS, OUTPUT_BLOCK=tile.outputs, DEPTH=tile.depth,
        num_warps=tile.warps, num_stages=tile.stages, **overlap.overlapping(x.device),
    )  # fmt: skip
    return out
