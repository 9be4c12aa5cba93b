"""Lets a kernel start while the one before it finishes, and fetch its weights meanwhile.

A decoding step is some 150 kernels of a few microseconds, and between two of them the memory bus would stand idle.
Cards from compute capability 9.0 can overlap launches. On the others `OVERLAP` is false and none of this is compiled.
"""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

LINE = tl.constexpr(128)
"""The bytes that one prefetch brings."""


@cache
def processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 4


@cache
def overlapping(device: torch.device) -> dict[str, Any]:
    """Launch options for a kernel that calls `wait` before it reads its inputs or writes anything."""
    able = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 9
    return {"OVERLAP": able, "launch_pdl": able}


@triton.jit
def wait(OVERLAP: tl.constexpr, LATE: tl.constexpr = False) -> None:
    """For the kernel before to finish. Then the next may start; if `LATE`, only from `release` on."""
    if OVERLAP:
        gdc_wait()
        if not LATE:
            gdc_launch_dependents()


@triton.jit
def release(OVERLAP: tl.constexpr, LATE: tl.constexpr) -> None:
    if OVERLAP and LATE:
        gdc_launch_dependents()


@triton.jit
def prefetch(pointers) -> None:
    """Asks for the line at each address to be brought into the L2 cache."""
    lines = pointers.to(tl.int64) & -LINE
    tl.inline_asm_elementwise("prefetch.global.L2 [$1];", "=r,l", [lines], tl.int32, is_pure=False, pack=1)


@triton.jit
def prefetch_rows(matrix, row, first, ahead, span, width) -> None:
    """Of each of a column of rows, `span` items from `first` on, but at most `ahead` bytes."""
    ITEMS: tl.constexpr = LINE * 8 // matrix.dtype.element_ty.primitive_bitwidth
    reach = tl.minimum(ahead * ITEMS // LINE, span)
    for start in range(0, reach, 4 * ITEMS):
        item = first + tl.minimum(start + ITEMS * tl.arange(0, 4)[None, :], reach - 1)
        prefetch(matrix + row * width + tl.minimum(item, width - 1))
