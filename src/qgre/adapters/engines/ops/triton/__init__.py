"""Triton versions of `interface.Ops`. They need no Hopper feature, and their tiles fit 99 KB of shared memory.

No kernel is specialised on a length, so a new one compiles nothing. Batch sizes fall into a few classes of tile.
"""

from qgre.adapters.engines.ops.triton import fused
from qgre.adapters.engines.ops.triton.attention import cached_attention
from qgre.adapters.engines.ops.triton.convolve import convolve
from qgre.adapters.engines.ops.triton.cutoffs import cutoffs
from qgre.adapters.engines.ops.triton.delta_rule import delta_rule
from qgre.adapters.engines.ops.triton.delta_step import delta_step
from qgre.adapters.engines.ops.triton.draw import draw, draw_among
from qgre.adapters.engines.ops.triton.four_bit import dequantize
from qgre.adapters.engines.ops.triton.glu import glu
from qgre.adapters.engines.ops.triton.matmul import matmul
from qgre.adapters.engines.ops.triton.merging import merge
from qgre.adapters.engines.ops.triton.norm import add_norm
from qgre.adapters.engines.ops.triton.progress import close_step, open_step
from qgre.adapters.engines.ops.triton.rotary import rotate
from qgre.adapters.engines.ops.triton.sum_rows import sum_rows
from qgre.adapters.engines.ops.triton.token_stats import token_stats
from qgre.adapters.engines.ops.triton.top_k import top_k

__all__ = [
    "add_norm",
    "cached_attention",
    "close_step",
    "convolve",
    "cutoffs",
    "delta_rule",
    "delta_step",
    "dequantize",
    "draw",
    "draw_among",
    "fused",
    "glu",
    "matmul",
    "merge",
    "open_step",
    "rotate",
    "sum_rows",
    "token_stats",
    "top_k",
]
