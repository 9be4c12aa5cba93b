"""What a product of a decoding step does with its sums: the norm's division, the bias, the residual sum and the gate.

Tiles are [outputs, rows]. A pointer that is None leaves its work out.

With `HALF`, the weights are a merged copy in float16 and the model computes in another dtype. Tensor cores need both
factors in one, so x is narrowed to float16 too: by the product that wrote it if there is one, which costs no time.
"""

import triton
import triton.language as tl

from qgre.adapters.engines.ops.triton.glu import opening

HEADROOM = tl.constexpr(16.0)
"""Some models' activations come close to float16's largest number. Divided by this, a million fits."""
_LARGEST_HALF = tl.constexpr(65504.0)


@triton.jit
def narrowed(x):
    wide = x.to(tl.float32) * (1 / HEADROOM)
    return tl.clamp(wide, -_LARGEST_HALF, _LARGEST_HALF, propagate_nan=tl.PropagateNan.ALL).to(tl.float16)


@triton.jit
def tile(OUTPUTS: tl.constexpr, GATED: tl.constexpr, ROW_BLOCK: tl.constexpr, OUTPUT_BLOCK: tl.constexpr):
    """This program's rows and outputs, and which of those exist. Each gate stands next to what it gates."""
    row = tl.program_id(0) * ROW_BLOCK + tl.arange(0, ROW_BLOCK)[None, :]
    place = tl.program_id(1) * OUTPUT_BLOCK + tl.arange(0, OUTPUT_BLOCK)[:, None]
    return row, place if GATED is None else place // 2 + place % 2 * (OUTPUTS // 2), place < OUTPUTS


@triton.jit
def read(pointer, at, real):
    if pointer is None:
        return 0.0
    else:
        return tl.load(pointer + at, real, other=0.0)


@triton.jit
def read_squares(squares, row, rows, SQUARES: tl.constexpr):
    part = tl.arange(0, triton.next_power_of_2(SQUARES))[:, None]
    return read(squares, row * SQUARES + part, (row < rows) & (part < SQUARES))


@triton.jit
def _store(out, at, values, real, HALF: tl.constexpr) -> None:
    if HALF and out.dtype.element_ty == tl.float16:
        tl.store(out + at, narrowed(values), real)
    else:
        tl.store(out + at, values, real)


@triton.jit
def finish(
    total, lengths, biases, residuals, gains, squares, residual, new_squares, out, eps, rows,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, GATED: tl.constexpr, HALF: tl.constexpr,
) -> None:  # fmt: skip
    """The first five are values, which the caller asked for early enough to have them now."""
    OUTPUT_BLOCK: tl.constexpr = total.shape[0]
    ROW_BLOCK: tl.constexpr = total.shape[1]
    row, output, exists = tile(OUTPUTS, GATED, ROW_BLOCK, OUTPUT_BLOCK)
    at, real = row * OUTPUTS + output, (row < rows) & exists
    if squares is not None:
        total *= tl.rsqrt(tl.sum(lengths, 0, keep_dims=True) / INPUTS + eps)
    total += biases
    if residual is not None:
        total = (total + residuals).to(residual.dtype.element_ty)
        tl.store(residual + at, total, real)
        total = total.to(tl.float32)
        length = tl.sum(total * total, 0, keep_dims=True)
        tl.store(new_squares + row * tl.num_programs(1) + tl.program_id(1), length, row < rows)
        total *= gains
    if GATED is not None:
        gate, up = total.reshape(OUTPUT_BLOCK // 2, 2, ROW_BLOCK).permute(0, 2, 1).split()
        pair = tl.program_id(1) * (OUTPUT_BLOCK // 2) + tl.arange(0, OUTPUT_BLOCK // 2)[:, None]
        inner = gate * opening(gate, GATED) * up
        _store(out, row * (OUTPUTS // 2) + pair, inner, (row < rows) & (pair < OUTPUTS // 2), HALF)
    else:
        _store(out, at, total, real, HALF)
