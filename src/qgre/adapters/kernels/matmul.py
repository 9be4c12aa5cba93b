"""Chooses the tiles of a product of few rows, and launches it. Many rows go to cuBLAS."""

from functools import cache
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from qgre.adapters.kernels import overlap
from qgre.adapters.kernels.four_bit import dequantize
from qgre.adapters.kernels.product import product
from qgre.adapters.torch_engine import plain
from qgre.adapters.torch_engine.ops import FourBit, Linear


class Tile(NamedTuple):
    rows: int
    outputs: int
    depth: int
    ways: int
    warps: int
    stages: int
    splits: int
    late: bool = False
    prefetch: int = 2 * 2**20


class Extras(NamedTuple):
    """What a product does besides; see `FusedOps`."""

    squares: Tensor | None = None
    eps: float = 0.0
    gated: bool = False
    residual: Tensor | None = None
    gain: Tensor | None = None


MOST_ROWS = 64
_MOST_SPLITS = 16
_FOUR_BIT_DEPTH = 128
_NOTHING = Extras()


def takes(rows: int, weight: Tensor | FourBit) -> bool:
    if isinstance(weight, FourBit) and (weight.shape[1] % weight.group or weight.group > _FOUR_BIT_DEPTH):
        return False
    return rows <= MOST_ROWS


def matmul(x: Tensor, weight: Tensor | FourBit, onto: Tensor | None = None) -> Tensor:
    if takes(len(x), weight):
        return launch(x, Linear(weight, onto), onto)[0]
    return plain.matmul(x, dequantize(weight, x.dtype) if isinstance(weight, FourBit) else weight, onto)


def choose_tile(x: Tensor, weight: Tensor | FourBit) -> Tile:
    tiles, processors = -(-weight.shape[0] // 64), overlap.processors(x.device)
    # A narrow matrix has too few tiles to fill the card, so its inputs are split too.
    if isinstance(weight, FourBit):
        return Tile(16, 64, _FOUR_BIT_DEPTH, 1, 4, 3, 4 * processors // tiles)
    return Tile(16, 64, 256 // x.element_size(), 1, 4, 4, processors // (tiles * -(-len(x) // 16)))


@cache
def _arrivals(device: torch.device) -> Tensor:
    """A counter for each tile that is split. Every launch leaves them at zero."""
    return torch.zeros(16 * overlap.processors(device), dtype=torch.int32, device=device)


def launch(x: Tensor, linear: Linear, out: Tensor | None = None, extras: Extras = _NOTHING) -> tuple[Tensor, Tensor]:
    """The output, and the parts of the new residual's squared length if there is one."""
    (rows, inputs), weight, tile = x.shape, linear.weight, choose_tile(x, linear.weight)
    outputs, stride = weight.shape[0], tile.depth * tile.ways
    grid = -(-rows // tile.rows), -(-outputs // tile.outputs)
    span = stride * -(-inputs // (stride * max(1, min(_MOST_SPLITS, tile.splits))))
    splits = -(-inputs // span)
    *matrix, group = weight[:4] if isinstance(weight, FourBit) else (weight, None, None, 0)
    out = x.new_empty(rows, outputs // 2 if extras.gated else outputs) if out is None else out
    new_squares = x.new_empty(rows, grid[1], dtype=torch.float32)
    squares = 1 if extras.squares is None else extras.squares.shape[1]
    product[(*grid, splits)](
        x.contiguous(), *matrix, linear.lora, linear.bias, extras.squares, extras.residual, extras.gain, new_squares, out,
        x.new_empty(splits, rows, outputs, dtype=torch.float32), _arrivals(x.device),
        extras.eps, rows, tile.prefetch // (outputs * splits),
        INPUTS=inputs, OUTPUTS=outputs, GROUP=group, GATED=extras.gated,
        SQUARES=squares, SQUARES_BLOCK=triton.next_power_of_2(squares), SPAN=span, SPLITS=splits,
        ROW_BLOCK=tile.rows, OUTPUT_BLOCK=tile.outputs, DEPTH=tile.depth, WAYS=tile.ways, LATE=tile.late,
        num_warps=tile.warps, num_stages=tile.stages, **overlap.overlapping(x.device),
    )  # fmt: skip
    return out, new_squares
