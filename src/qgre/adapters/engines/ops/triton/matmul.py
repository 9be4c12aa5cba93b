"""Launches a product of few rows. Many rows go to cuBLAS."""

from functools import cache
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from qgre.adapters.engines.ops import reference
from qgre.adapters.engines.ops.interface import Activation, FourBit, Linear
from qgre.adapters.engines.ops.reference.layers import code_table
from qgre.adapters.engines.ops.triton import overlap, tiles
from qgre.adapters.engines.ops.triton.four_bit import dequantize, lookup_in_registers
from qgre.adapters.engines.ops.triton.four_bit_product import partial_sums, whole_sums
from qgre.adapters.engines.ops.triton.product import product


class Extras(NamedTuple):
    """What a product does besides; see `FusedOps`."""

    squares: Tensor | None = None
    eps: float = 0.0
    gated: Activation | None = None
    residual: Tensor | None = None
    gain: Tensor | None = None
    dtype: torch.dtype | None = None
    """The model's, if x may have been narrowed to float16."""
    onto: Tensor | None = None


_SMALLEST_GROUP = 64
_SMALLEST_BLOCK = 16
"""Tensor cores take no less."""


def takes(rows: int, dtype: torch.dtype, weight: Tensor | FourBit) -> bool:
    if isinstance(weight, FourBit) and (weight.shape[1] % weight.group or weight.group % _SMALLEST_GROUP):
        return False
    return rows <= tiles.MOST_ROWS or _is_half(weight, dtype)


def _is_half(weight: Tensor | FourBit, dtype: torch.dtype) -> bool:
    """A merged copy in float16, which cuBLAS could multiply only after a conversion of its input."""
    return isinstance(weight, Tensor) and weight.dtype != dtype


def matmul(x: Tensor, weight: Tensor | FourBit, onto: Tensor | None = None) -> Tensor:
    if takes(len(x), x.dtype, weight):
        return launch(x, Linear(weight), Extras(onto=onto))[0]
    return reference.matmul(x, dequantize(weight, x.dtype) if isinstance(weight, FourBit) else weight, onto)


@cache
def _arrivals(device: torch.device) -> Tensor:
    """A counter for each tile that is split. Every launch leaves them at zero."""
    return torch.zeros(16 * overlap.processors(device), dtype=torch.int32, device=device)


def launch(x: Tensor, linear: Linear, extras: Extras) -> tuple[Tensor, Tensor]:
    """The output, and the parts of the new residual's squared length if there is one."""
    x, weight = x.contiguous(), linear.weight
    ending = _four_bit(x, weight, linear, extras) if isinstance(weight, FourBit) else _dense(x, weight, linear, extras)
    return ending["out"], ending["new_squares"]


def _dense(x: Tensor, weight: Tensor, linear: Linear, extras: Extras) -> dict[str, Any]:
    (rows, inputs), outputs, tile = x.shape, len(weight), tiles.for_product(x, weight)
    grid, ending = tile.grid(rows, outputs, inputs), _ending(x, linear, extras, tile)
    if linear.a is not None and linear.b is not None:
        ending["onto"] = matmul(matmul(x, linear.a), linear.b, extras.onto)
    product[grid](
        x, weight, x.new_empty(grid[2], rows, outputs, dtype=torch.float32), _arrivals(x.device),
        tile.ahead // (outputs * grid[2]), HALF=_is_half(weight, extras.dtype or x.dtype),
        SPAN=tile.span(inputs), SPLITS=grid[2], DEPTH=tile.depth, LATE=tile.late, **ending,
    )  # fmt: skip
    return ending


def _four_bit(x: Tensor, weight: FourBit, linear: Linear, extras: Extras) -> dict[str, Any]:
    (rows, inputs), outputs, ranks = x.shape, weight.shape[0], 0 if linear.a is None else len(linear.a)
    tile = tiles.for_partial_sums(x, weight)
    row_tiles, output_tiles, splits = tile.grid(rows, outputs, inputs)
    parts = x.new_empty(splits, rows, outputs + ranks, dtype=torch.float32)
    partial_sums[row_tiles, output_tiles + -(-ranks // _SMALLEST_BLOCK), splits](
        x, weight.packed, weight.scales, code_table(weight.code, x.device), linear.a, parts, rows,
        tile.ahead // (outputs * splits), LOOKUP=lookup_in_registers(weight.code, x.dtype),
        INPUTS=inputs, OUTPUTS=outputs, RANKS=ranks, GROUP=weight.group, SPAN=tile.span(inputs),
        RANK_BLOCK=_SMALLEST_BLOCK, CHUNKS=tile.warps, CHUNK=tile.depth // tile.warps, STAGES=tile.stages,
        LATE=tile.late, **_tiling(tile, x.device),
    )  # fmt: skip
    tile = tiles.for_whole_sums(x)
    ending, rank_block = _ending(x, linear, extras, tile), max(_SMALLEST_BLOCK, triton.next_power_of_2(ranks))
    whole_sums[tile.grid(rows, outputs, 1)](
        parts, linear.b, RANKS=ranks, SPLITS=splits, RANK_BLOCK=min(tile.depth, rank_block), **ending
    )
    return ending


def _tiling(tile: tiles.Tile, device: torch.device) -> dict[str, Any]:
    blocks = {"ROW_BLOCK": tile.rows, "OUTPUT_BLOCK": tile.outputs}
    return blocks | {"num_stages": tile.stages, "num_warps": tile.warps} | overlap.overlapping(device)


def _ending(x: Tensor, linear: Linear, extras: Extras, tile: tiles.Tile) -> dict[str, Any]:
    """The arguments of a kernel that ends in the epilogue."""
    (rows, inputs), outputs, dtype = x.shape, linear.weight.shape[0], extras.dtype or x.dtype
    if _is_half(linear.weight, dtype) and (extras.gated or extras.residual is not None):  # it feeds another product
        dtype = torch.float16
    shape = rows, outputs // 2 if extras.gated else outputs
    return _tiling(tile, x.device) | {
        "onto": extras.onto,
        "bias": linear.bias,
        "squares": extras.squares,
        "residual": extras.residual,
        "gain": extras.gain,
        "new_squares": x.new_empty(rows, -(-outputs // tile.outputs), dtype=torch.float32),
        "out": x.new_empty(shape, dtype=dtype) if extras.onto is None else extras.onto,
        "eps": extras.eps,
        "rows": rows,
        "INPUTS": inputs,
        "OUTPUTS": outputs,
        "GATED": extras.gated,
        "SQUARES": 1 if extras.squares is None else extras.squares.shape[1],
    }
