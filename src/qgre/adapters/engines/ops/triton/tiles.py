"""How a decoding step's products and attention are divided among programs. The sizes are from sweeps on Hopper."""

from typing import NamedTuple

from torch import Tensor

from qgre.adapters.engines.ops.interface import FourBit
from qgre.adapters.engines.ops.triton import overlap

MOST_ROWS = 64
_MOST_SPLITS = 16
_LARGE_CARD = 100
"""In processors."""
_SMALL_BYTES = 4 * 2**20
"""A smaller matrix is read in less time than a launch takes."""
_KEY_BYTES = 16384


class Tile(NamedTuple):
    rows: int
    outputs: int
    depth: int
    stages: int
    splits: int
    """Of the inputs, at most: a narrow matrix has too few tiles to fill the card."""
    late: bool = False
    """The next kernel may start only once the weights are read."""
    ahead: int = 2 * 2**20
    """The bytes that are fetched while the kernel before is still running. More would hold that one up."""
    warps: int = 4

    def span(self, inputs: int) -> int:
        return self.depth * -(-inputs // (self.depth * max(1, min(_MOST_SPLITS, self.splits))))

    def grid(self, rows: int, outputs: int, inputs: int) -> tuple[int, int, int]:
        return -(-rows // self.rows), -(-outputs // self.outputs), -(-inputs // self.span(inputs))


def for_product(x: Tensor, weight: Tensor) -> Tile:
    """Depths are set in bytes, so that float32 takes no more shared memory."""
    (rows, inputs), processors = x.shape, overlap.processors(x.device)
    tiles, line = -(-weight.shape[0] // 64), 128 // x.element_size()
    if weight.nbytes <= _SMALL_BYTES:
        return Tile(16, 64, line, stages=6, splits=min(inputs // 512, processors // (tiles * -(-rows // 16))))
    if rows > MOST_ROWS and tiles > processors:
        return Tile(64, 128, line, stages=4, splits=1, late=True)
    if rows > MOST_ROWS and 2 * tiles > processors:
        return Tile(64, 64, line, stages=6, splits=1, late=True)
    if rows > 16:
        return Tile(32, 64, 2 * line, stages=4, splits=2 * processors // (tiles * -(-rows // 32)), late=True)
    if processors // tiles == 2:
        return Tile(16, 32, 2 * line, stages=8, splits=1)
    return Tile(16, 64, line, stages=5, splits=processors // tiles, late=True)


def for_partial_sums(x: Tensor, weight: FourBit) -> Tile:
    """Narrow tiles spread the unpacking best, but each reads x again: they are for few rows on a large card."""
    (rows, inputs), processors, depth = x.shape, overlap.processors(x.device), 512 // x.element_size()
    if rows > 16 or processors < _LARGE_CARD:
        splits = 2 * processors // (-(-weight.shape[0] // 64) * -(-rows // 16))
        return Tile(16, 64, depth, stages=3, splits=splits, late=True, ahead=2**20)
    splits = min(inputs // 1024, 4 * processors // -(-weight.shape[0] // 16))
    return Tile(16, 16, depth, stages=4 if splits else 3, splits=splits, late=True, ahead=2**20)


def for_whole_sums(x: Tensor) -> Tile:
    return Tile(16, 64, 256 // x.element_size(), stages=1, splits=1, warps=8)


class AttentionTile(NamedTuple):
    tokens: int
    stages: int
    late: bool = False
    ahead: int = 4 * 2**20
    warps: int = 4


def for_attention(crowding: float, head_bytes: int) -> AttentionTile:
    """`crowding` is the key heads of all rows for each processor. Shallow pipelines let more share one."""
    if crowding > 6 and head_bytes <= 256:  # each program is short, and mostly waits for memory
        return AttentionTile(64, stages=5, late=True, ahead=0, warps=max(1, head_bytes // 128))
    tokens, crowded = max(16, min(128, _KEY_BYTES // head_bytes)), crowding > 2
    return AttentionTile(tokens, stages=1 if tokens * head_bytes > _KEY_BYTES else 3 if crowded else 5, late=crowded)
