"""The kernel of x @ weight.T for the few rows of a decoding step, which takes as long as reading the weights does."""

import triton
import triton.language as tl

from qgre.adapters.engines.ops.triton import epilogue, overlap
from qgre.adapters.engines.ops.triton.epilogue import HEADROOM, read


@triton.jit(do_not_specialize=["rows", "ahead"])
def product(
    x, weight, parts, arrivals, ahead, onto, bias, squares, residual, gain, new_squares, out, eps, rows,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, GATED: tl.constexpr, SQUARES: tl.constexpr, HALF: tl.constexpr,
    SPAN: tl.constexpr, SPLITS: tl.constexpr, ROW_BLOCK: tl.constexpr, OUTPUT_BLOCK: tl.constexpr, DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr, LATE: tl.constexpr,
) -> None:  # fmt: skip
    """Some outputs of some rows, over `SPAN` of the inputs. The last split to arrive adds all, in a fixed order."""
    row, output, exists = epilogue.tile(OUTPUTS, GATED, ROW_BLOCK, OUTPUT_BLOCK)
    first = tl.program_id(2) * SPAN
    if OVERLAP:
        overlap.prefetch_rows(weight, tl.minimum(output, OUTPUTS - 1), first, ahead, SPAN, INPUTS)
    at, real = row * OUTPUTS + output, (row < rows) & exists
    biases, gains = read(bias, output, exists), read(gain, output, exists)
    overlap.wait(OVERLAP, LATE)

    lengths = epilogue.read_squares(squares, row, rows, SQUARES)
    earlier, residuals = read(onto, at, real), read(residual, at, real)
    total = tl.zeros([OUTPUT_BLOCK, ROW_BLOCK], tl.float32)
    for start in range(0, SPAN, DEPTH):
        column = first + start + tl.arange(0, DEPTH)
        inputs = tl.load(x + row * INPUTS + column[:, None], (row < rows) & (column[:, None] < INPUTS), other=0.0)
        if HALF and x.dtype.element_ty != tl.float16:
            inputs = epilogue.narrowed(inputs)
        tile = tl.load(weight + output * INPUTS + column[None, :], exists & (column[None, :] < INPUTS), other=0.0)
        total = tl.dot(tile.to(inputs.dtype), inputs, total, input_precision="ieee")
    overlap.release(OVERLAP, LATE)

    if SPLITS > 1:
        tl.store(parts + tl.program_id(2) * rows * OUTPUTS + at, total, real)
        tl.debug_barrier()
        arrived = arrivals + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
        if tl.atomic_add(arrived, 1) < SPLITS - 1:
            return
        tl.store(arrived, 0)
        total = tl.zeros_like(total)
        for split in tl.static_range(SPLITS):
            total += tl.load(parts + split * rows * OUTPUTS + at, real, other=0.0, cache_modifier=".cg")

    if HALF:
        total *= HEADROOM
    epilogue.finish(
        total + earlier, lengths, biases, residuals, gains, squares, residual, new_squares, out, eps, rows,
        INPUTS, OUTPUTS, GATED, HALF,
    )  # fmt: skip
