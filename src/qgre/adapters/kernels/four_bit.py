"""Products with bitsandbytes' 4-bit weights. A few rows are multiplied without ever writing the 16-bit matrix."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from qgre.adapters.torch_engine.ops import FourBit

_MOST_FUSED_ROWS = 64
_ROWS, _OUTPUTS, _DEPTH, _WARPS = 16, 16, 256, 4


@triton.jit
def _unpack(packed, code, scale):
    """Each byte holds two codes, the earlier in its high half."""
    packed = packed.to(tl.int32)
    return tl.interleave(tl.load(code + (packed >> 4)) * scale, tl.load(code + (packed & 15)) * scale)


@triton.jit
def _dequantize(packed, scales, code, out, size, GROUP: tl.constexpr, BLOCK: tl.constexpr) -> None:
    byte = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    scale = tl.load(scales + byte // (GROUP // 2), byte < size // 2, other=0.0)
    weights = _unpack(tl.load(packed + byte, byte < size // 2, other=0), code, scale)
    at = tl.program_id(0) * 2 * BLOCK + tl.arange(0, 2 * BLOCK)
    tl.store(out + at, weights, at < size)


@triton.jit(do_not_specialize=["rows"])
def _matmul(
    x, packed, scales, code, out, rows,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, GROUP: tl.constexpr,
    ROW_BLOCK: tl.constexpr, OUTPUT_BLOCK: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0) * ROW_BLOCK + tl.arange(0, ROW_BLOCK)[:, None]
    output = tl.program_id(1) * OUTPUT_BLOCK + tl.arange(0, OUTPUT_BLOCK)
    total = tl.zeros([ROW_BLOCK, OUTPUT_BLOCK], tl.float32)
    for start in range(0, INPUTS, DEPTH):
        byte = start // 2 + tl.arange(0, DEPTH // 2)[None, :]
        inside = (output[:, None] < OUTPUTS) & (byte < INPUTS // 2)
        at = output[:, None] * (INPUTS // 2) + byte
        scale = tl.load(scales + at // (GROUP // 2), inside, other=0.0)
        weights = _unpack(tl.load(packed + at, inside, other=0), code, scale)
        column = start + tl.arange(0, DEPTH)[None, :]
        inputs = tl.load(x + row * INPUTS + column, (row < rows) & (column < INPUTS), other=0.0)
        total += tl.dot(inputs, tl.trans(weights.to(inputs.dtype)), input_precision="ieee")
    tl.store(out + row * OUTPUTS + output[None, :], total, (row < rows) & (output[None, :] < OUTPUTS))


def dequantize(matrix: FourBit, dtype: torch.dtype) -> Tensor:
    out = torch.empty(matrix.shape, dtype=dtype, device=matrix.packed.device)
    _dequantize[(-(-len(matrix.packed) // 1024),)](
        matrix.packed, matrix.scales, matrix.code, out, out.numel(), GROUP=matrix.group, BLOCK=1024
    )
    return out


def quantized_matmul(x: Tensor, matrix: FourBit) -> Tensor:
    if len(x) > _MOST_FUSED_ROWS:
        return x @ dequantize(matrix, x.dtype).T
    outputs, inputs = matrix.shape
    out = x.new_empty(len(x), outputs)
    _matmul[(-(-len(x) // _ROWS), -(-outputs // _OUTPUTS))](
        x, matrix.packed, matrix.scales, matrix.code, out, len(x),
        INPUTS=inputs, OUTPUTS=outputs, GROUP=matrix.group, ROW_BLOCK=_ROWS, OUTPUT_BLOCK=_OUTPUTS, DEPTH=_DEPTH,
        num_warps=_WARPS, num_stages=2,
    )  # fmt: skip
    return out
