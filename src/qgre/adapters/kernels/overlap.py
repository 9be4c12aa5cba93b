"""Lets a kernel start while the one before it finishes, and fetch its weights meanwhile.

A decoding step is some 300 kernels of a few microseconds, and between two of them the memory bus would stand idle.
Cards from compute capability 9.0 can overlap launches. On the others `OVERLAP` is false and none of this is compiled.
"""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

_ENABLED = True
LINE = tl.constexpr(128)
_PREFETCH = tl.constexpr("prefetch.global.L2 [$1];")
_BRIEF_EARLY = tl.constexpr(False)
_LONG_EARLY = tl.constexpr(True)


@cache
def processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 4


@cache
def overlapping(device: torch.device) -> dict[str, Any]:
    """Launch options for a kernel that touches nothing that an earlier one uses until it has waited."""
    able = _ENABLED and device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 9
    return {"OVERLAP": able, "launch_pdl": able}


@triton.jit
def wait_briefly(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        if _BRIEF_EARLY:
            gdc_launch_dependents()
        gdc_wait()
        if not _BRIEF_EARLY:
            gdc_launch_dependents()


@triton.jit
def wait(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        gdc_wait()
        if _LONG_EARLY:
            gdc_launch_dependents()


@triton.jit
def finish(OVERLAP: tl.constexpr) -> None:
    if OVERLAP and not _LONG_EARLY:
        gdc_launch_dependents()


@triton.jit
def prefetch(pointers) -> None:
    """Asks for the line at each address to be brought into the L2 cache."""
    lines = pointers.to(tl.int64) & -LINE
    tl.inline_asm_elementwise(_PREFETCH, "=r,l", [lines], tl.int32, is_pure=False, pack=1)
