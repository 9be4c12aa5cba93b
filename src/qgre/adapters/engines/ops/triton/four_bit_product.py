"""The two kernels of x @ weight.T + x @ a.T @ b.T for few rows, with 4-bit weights that are never written out.

`b` needs all of x @ a.T, which no one program has. So the first kernel treats `a` as further rows of the weights, and
the second adds up its splits, which need no lock, and applies `b`.
"""

import triton
import triton.language as tl

from qgre.adapters.engines.ops.triton import epilogue, four_bit, overlap
from qgre.adapters.engines.ops.triton.epilogue import read


@triton.jit
def _sum_span(
    x, matrix, scales, code, out, tile, row, rows, ahead, LOOKUP: tl.constexpr,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, GROUP: tl.constexpr, SPAN: tl.constexpr, BLOCK: tl.constexpr,
    CHUNKS: tl.constexpr, CHUNK: tl.constexpr, STAGES: tl.constexpr, OVERLAP: tl.constexpr, LATE: tl.constexpr,
) -> None:  # fmt: skip
    """Each warp takes a chunk of the inputs. A chunk of 4-bit weights has one scale, which multiplies its sum."""
    PER_ITEM: tl.constexpr = 1 if scales is None else 2
    output, first = tile * BLOCK + tl.arange(0, BLOCK)[:, None], tl.program_id(2) * SPAN
    if OVERLAP:
        known = tl.minimum(output, OUTPUTS - 1)
        overlap.prefetch_rows(matrix, known, first // PER_ITEM, ahead, SPAN // PER_ITEM, INPUTS // PER_ITEM)
        if scales is not None:
            overlap.prefetch_rows(scales, known, first // GROUP, ahead, tl.cdiv(SPAN, GROUP), INPUTS // GROUP)
    overlap.wait(OVERLAP, LATE)

    total = tl.zeros([CHUNKS, BLOCK, row.shape[1]], tl.float32)
    for start in tl.range(0, SPAN, CHUNKS * CHUNK, num_stages=STAGES):  # said here, it pipelines the scales too
        chunk = (first + start) // CHUNK + tl.arange(0, CHUNKS)[:, None, None]
        column = chunk * CHUNK + tl.arange(0, CHUNK)[:, None]
        inputs = tl.load(x + row * INPUTS + column, (row < rows) & (column < INPUTS), other=0.0)
        item = chunk * (CHUNK // PER_ITEM) + tl.arange(0, CHUNK // PER_ITEM)
        inside = (output < OUTPUTS) & (item < INPUTS // PER_ITEM)
        weights = tl.load(matrix + output * (INPUTS // PER_ITEM) + item, inside, other=0)
        if scales is None:
            total = tl.dot(weights, inputs, total, input_precision="ieee")
        else:
            group, groups = chunk * CHUNK // GROUP, INPUTS // GROUP
            scale = tl.load(scales + output * groups + group, (output < OUTPUTS) & (group < groups), other=0.0)
            unscaled = four_bit.unscaled(weights, code, LOOKUP, x.dtype.element_ty)
            total += scale * tl.dot(unscaled, inputs, input_precision="ieee")
    overlap.release(OVERLAP, LATE)
    tl.store(out + output, tl.sum(total, 0), (row < rows) & (output < OUTPUTS))


@triton.jit(do_not_specialize=["rows", "ahead"])
def partial_sums(
    x, weight, scales, code, a, parts, rows, ahead, LOOKUP: tl.constexpr,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, RANKS: tl.constexpr, GROUP: tl.constexpr, SPAN: tl.constexpr,
    ROW_BLOCK: tl.constexpr, OUTPUT_BLOCK: tl.constexpr, RANK_BLOCK: tl.constexpr,
    CHUNKS: tl.constexpr, CHUNK: tl.constexpr, STAGES: tl.constexpr, OVERLAP: tl.constexpr, LATE: tl.constexpr,
) -> None:  # fmt: skip
    """Writes `parts[split, row]`: the outputs and then the ranks, each summed over `SPAN` of the inputs."""
    row = tl.program_id(0) * ROW_BLOCK + tl.arange(0, ROW_BLOCK)[None, :]
    part = parts + (tl.program_id(2) * rows + row) * (OUTPUTS + RANKS)
    tile = tl.program_id(1) - tl.cdiv(RANKS, RANK_BLOCK)
    if tile >= 0:
        _sum_span(
            x, weight, scales, code, part, tile, row, rows, ahead, LOOKUP,
            INPUTS, OUTPUTS, GROUP, SPAN, OUTPUT_BLOCK, CHUNKS, CHUNK, STAGES, OVERLAP, LATE,
        )  # fmt: skip
    elif a is not None:
        _sum_span(
            x, a, None, None, part + OUTPUTS, tl.program_id(1), row, rows, ahead * (OUTPUT_BLOCK // RANK_BLOCK), None,
            INPUTS, RANKS, GROUP, SPAN, RANK_BLOCK, CHUNKS, CHUNK, STAGES, OVERLAP, LATE,
        )  # fmt: skip


@triton.jit
def _summed(part, stride, real, SPLITS: tl.constexpr):
    total = tl.load(part, real, other=0.0)
    for split in tl.static_range(1, SPLITS):
        total += tl.load(part + split * stride, real, other=0.0)
    return total


@triton.jit(do_not_specialize=["rows"])
def whole_sums(
    parts, b, onto, bias, squares, residual, gain, new_squares, out, eps, rows,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, GATED: tl.constexpr, SQUARES: tl.constexpr, RANKS: tl.constexpr,
    SPLITS: tl.constexpr, ROW_BLOCK: tl.constexpr, OUTPUT_BLOCK: tl.constexpr, RANK_BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    row, output, exists = epilogue.tile(OUTPUTS, GATED, ROW_BLOCK, OUTPUT_BLOCK)
    if OVERLAP and b is not None:
        overlap.prefetch_rows(b, tl.minimum(output, OUTPUTS - 1), 0, 4 * RANKS, RANKS, RANKS)
    at, real = row * OUTPUTS + output, (row < rows) & exists
    biases, gains = read(bias, output, exists), read(gain, output, exists)
    overlap.release(OVERLAP, True)  # this kernel is too short to hide the next one's launch
    overlap.wait(OVERLAP, True)

    lengths, residuals = epilogue.read_squares(squares, row, rows, SQUARES), read(residual, at, real)
    part, stride = parts + row * (OUTPUTS + RANKS), rows * (OUTPUTS + RANKS)
    total = _summed(part + output, stride, real, SPLITS) + read(onto, at, real)
    if b is not None:
        for start in range(0, RANKS, RANK_BLOCK):
            rank = start + tl.arange(0, RANK_BLOCK)
            narrow = _summed(part + OUTPUTS + rank[:, None], stride, (row < rows) & (rank[:, None] < RANKS), SPLITS)
            tile = tl.load(b + output * RANKS + rank[None, :], exists & (rank[None, :] < RANKS), other=0.0)
            total = tl.dot(tile, narrow.to(tile.dtype), total, input_precision="ieee")
    epilogue.finish(
        total, lengths, biases, residuals, gains, squares, residual, new_squares, out, eps, rows,
        INPUTS, OUTPUTS, GATED, False,
    )  # fmt: skip
