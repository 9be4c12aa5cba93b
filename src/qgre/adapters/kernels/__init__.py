"""Triton versions of `torch_engine.ops.Ops`. They need no Hopper feature, and their tiles fit 99 KB of shared memory.

No kernel is specialised on a length, so a new one compiles nothing. Batch sizes fall into a few classes of tile.
"""

from qgre.adapters.kernels import fused
from qgre.adapters.kernels.attention import cached_attention
from qgre.adapters.kernels.cutoffs import cutoffs
from qgre.adapters.kernels.draw import draw, draw_among
from qgre.adapters.kernels.four_bit import dequantize
from qgre.adapters.kernels.matmul import matmul
from qgre.adapters.kernels.norm import add_norm
from qgre.adapters.kernels.progress import close_step, open_step
from qgre.adapters.kernels.rotary import rotate
from qgre.adapters.kernels.swiglu import swiglu
from qgre.adapters.kernels.token_stats import token_stats
from qgre.adapters.kernels.top_k import top_k

__all__ = [
    "add_norm",
    "cached_attention",
    "close_step",
    "cutoffs",
    "dequantize",
    "draw",
    "draw_among",
    "fused",
    "matmul",
    "open_step",
    "rotate",
    "swiglu",
    "token_stats",
    "top_k",
]
