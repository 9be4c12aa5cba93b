"""bitsandbytes' 4-bit weights, unpacked. Each byte holds two codes, the earlier in its high half."""

import struct
from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.knobs import runtime

from qgre.adapters.engines.ops.interface import FourBit
from qgre.adapters.engines.ops.reference.layers import code_table

_INTERPRETED = tl.constexpr(runtime.interpret)


@cache
def lookup_in_registers(code: tuple[float, ...], dtype: torch.dtype) -> str | None:
    """PTX from the eight codes in $2 to the 16-bit values of the four that `WANTED` stands for: `earlier` or `later`.

    `prmt` picks four bytes of eight. A code's three low bits pick from both halves of the table, and its high bit
    between them. The table is in the text, since Triton moves the result of any other operand through shared memory.
    """
    if runtime.interpret or dtype.itemsize != 2:
        return None
    planes = torch.tensor(code, dtype=dtype, device="cpu").view(torch.uint8).view(16, 2).T
    words = struct.unpack("<8I", bytes(planes.flatten().tolist()))
    four_codes = """
        prmt.b32 under, {}, {}, within; prmt.b32 over, {}, {}, within; prmt.b32 low, under, over, between;
        prmt.b32 under, {}, {}, within; prmt.b32 over, {}, {}, within; prmt.b32 high, under, over, between;
        prmt.b32 pair, low, high, 0x4051; mov.b32 {{earlier0, later0}}, pair;
        prmt.b32 pair, low, high, 0x6273; mov.b32 {{earlier1, later1}}, pair;""".format(*words)
    return f"""{{
        .reg .b32 within, between, under, over, low, high, pair;
        .reg .b16 earlier0, earlier1, later0, later1;
        and.b32 within, $2, 0x77777777;
        shr.u32 between, $2, 1; and.b32 between, between, 0x44444444; or.b32 between, between, 0x32103210;
        {four_codes} mov.b32 $0, {{WANTED0, WANTED1}};
        shr.u32 within, within, 16; shr.u32 between, between, 16;
        {four_codes} mov.b32 $1, {{WANTED0, WANTED1}};
    }}"""


@triton.constexpr_function
def _wanting(lookup: str, which: str) -> str:
    return lookup.replace("WANTED", which)


@triton.jit
def _look_up(pointers):
    """The compiler would move a `tl.load` through shared memory, which takes several times as long as the product."""
    if _INTERPRETED:
        return tl.load(pointers)
    else:
        return tl.inline_asm_elementwise("ld.global.nc.f32 $0, [$1];", "=f,l", [pointers], tl.float32, True, 1)


@triton.jit
def _unpack(packed, code, scale):
    packed = packed.to(tl.int32)
    return tl.interleave(_look_up(code + (packed >> 4)) * scale, _look_up(code + (packed & 15)) * scale)


@triton.jit
def unscaled(packed, code, LOOKUP: tl.constexpr, dtype: tl.constexpr):
    if LOOKUP is None:
        return _unpack(packed, code, 1.0).to(dtype)
    else:
        earlier = tl.inline_asm_elementwise(_wanting(LOOKUP, "earlier"), "=r,=r,r", [packed], tl.int16, True, 4)
        later = tl.inline_asm_elementwise(_wanting(LOOKUP, "later"), "=r,=r,r", [packed], tl.int16, True, 4)
        return tl.interleave(earlier, later).to(dtype, bitcast=True)


@triton.jit
def _dequantize(packed, scales, code, out, size, GROUP: tl.constexpr, BLOCK: tl.constexpr) -> None:
    byte = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    scale = tl.load(scales + byte // (GROUP // 2), byte < size // 2, other=0.0)
    weights = _unpack(tl.load(packed + byte, byte < size // 2, other=0), code, scale)
    at = tl.program_id(0) * 2 * BLOCK + tl.arange(0, 2 * BLOCK)
    tl.store(out + at, weights, at < size)


def dequantize(matrix: FourBit, dtype: torch.dtype) -> Tensor:
    out = torch.empty(matrix.shape, dtype=dtype, device=matrix.packed.device)
    _dequantize[(-(-len(matrix.packed) // 1024),)](
        matrix.packed, matrix.scales, code_table(matrix.code, out.device), out, out.numel(),
        GROUP=matrix.group, BLOCK=1024,
    )  # fmt: skip
    return out
