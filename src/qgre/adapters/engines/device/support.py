"""What a CUDA device and its machine can run."""

import os
import shutil
import subprocess
import sysconfig
from importlib.util import find_spec

import torch


def is_ampere_or_later(device: torch.device) -> bool:
    """Earlier cards, such as the T4, have neither bfloat16 arithmetic nor FlashAttention."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def has_flash(device: torch.device, dtype: torch.dtype, head_width: int = 128, widest: int = 128) -> bool:
    return (
        is_ampere_or_later(device)
        and dtype != torch.float32
        and head_width % 8 == 0
        and head_width <= widest
        and torch.backends.cuda.is_flash_attention_available()
    )


def training_flops(device: torch.device) -> float:
    """Roughly, and 0 off CUDA. It is not measured, because a resumed run must plan as the first did."""
    if device.type != "cuda":
        return 0.0
    card = torch.cuda.get_device_properties(device)
    return card.multi_processor_count * (3e12 if card.major in (9, 10) else 1e12)


def triton_obstacle(device: torch.device) -> str | None:
    if find_spec("triton") is None:
        return "Triton is not installed"
    if torch.version.hip or not is_ampere_or_later(device):
        return "the Triton kernels need an NVIDIA card from Ampere on"
    return compiler_obstacle()


def compiler_obstacle() -> str | None:
    """Triton builds a small Python extension when it first launches a kernel. Slim containers lack the tools."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    compiler = next(filter(None, map(shutil.which, names)), None)
    if compiler is None:
        return "Triton needs a C compiler: install gcc, or name one in CC"
    command = [compiler, "-E", "-x", "c", f"-I{sysconfig.get_path('include', 'posix_prefix')}", "-"]
    if subprocess.run(command, input=b"#include <Python.h>\n", capture_output=True, check=False).returncode:
        return f"Triton needs Python.h, which {compiler} cannot read: install Python's headers (python3-dev)"
    return None
