"""`Ops` in plain PyTorch: what runs without Triton, and what the kernels are tested against."""

from qgre.adapters.engines.ops.reference.delta import convolve, delta_rule, delta_step
from qgre.adapters.engines.ops.reference.layers import (
    add_norm,
    cached_attention,
    dequantize,
    glu,
    matmul,
    rotate,
    sum_rows,
)
from qgre.adapters.engines.ops.reference.logits import cutoffs, draw, draw_among, token_stats, top_k
from qgre.adapters.engines.ops.reference.merging import merge
from qgre.adapters.engines.ops.reference.progress import close_step, open_step

fused = None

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
