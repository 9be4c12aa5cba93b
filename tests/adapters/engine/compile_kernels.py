"""Compiles every kernel for a card without running it, and prints each one's shared memory as JSON.

Run as a script outside Triton's interpreter, with a compute capability such as 86, a dtype, and `all` or `one`: every
family and size of batch, or only Qwen3 and one size of its matrix product.
"""

import json
import sys
from functools import partial

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction

from qgre.adapters.engines.ops import triton as kernels
from qgre.adapters.engines.ops.interface import (
    CacheWrite,
    DeltaState,
    DeltaWeights,
    FourBit,
    Linear,
    Progress,
    Rotation,
    Sandwich,
    Segments,
    Stream,
)
from qgre.adapters.engines.ops.picking import pick
from qgre.adapters.engines.ops.triton import overlap
from qgre.domain.records import Sampling

POINTERS = {
    torch.bfloat16: "*bf16",
    torch.float16: "*fp16",
    torch.float32: "*fp32",
    torch.int64: "*i64",
    torch.int32: "*i32",
    torch.uint8: "*u8",
}
shared = {}


def compile_instead(kernel, *arguments, grid, warmup, **keywords):
    options = {name: keywords.pop(name) for name in ("num_warps", "num_stages", "launch_pdl") if name in keywords}
    values = dict(zip(kernel.arg_names, arguments, strict=False)) | keywords
    signature, constants, aligned = {}, {}, {}
    for index, name in enumerate(kernel.arg_names):
        value = values[name]
        if kernel.params[index].is_constexpr or value is None:
            signature[name], constants[name] = "constexpr", value
        elif isinstance(value, torch.Tensor):
            signature[name], aligned[index,] = POINTERS[value.dtype], [["tt.divisibility", 16]]
        else:
            signature[name] = "i32" if isinstance(value, int) else "fp32"
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    compiled = triton.compile(ASTSource(kernel, signature, constants, aligned), target, options)
    name = f"{kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__}"
    shared[name] = max(shared.get(name, 0), compiled.metadata.shared)


def allocate(*shape, dtype):
    return torch.empty(shape, dtype=dtype, requires_grad=dtype.is_floating_point)


def through(*outputs):
    torch.autograd.backward(outputs, [torch.empty_like(output) for output in outputs])


def launch_all(dtype, every_size):
    """At the sizes of Qwen3-1.7B."""

    empty = partial(allocate, dtype=dtype)

    def sizes(*each):
        return each if every_size else each[-1:]

    index, cache, angles = empty(2, dtype=torch.int64), empty(16, 64, 128), empty(2, 64, dtype=torch.float32)
    through(*kernels.add_norm(empty(2, 2048), empty(2, 2048), empty(2048), 1e-6))
    through(kernels.glu(empty(2, 12288), "silu"))
    kernels.sum_rows(empty(2, 2048), index, index)
    through(
        kernels.rotate(empty(2, 32, 128), Rotation(angles, angles, 16, 1e-6), empty(24, 128), CacheWrite(cache, index))
    )
    slots = empty(2, 64, dtype=torch.int32)
    attend = kernels.cached_attention(slots, index, index, Rotation(angles, angles, 16, 1e-6), 0.1, None)
    for lanes in (1, 64):
        attend(empty(lanes, 32, 128), empty(24, 128), cache)
    narrow = Rotation(angles[:, :32], angles[:, :32], 9, 1e-6)
    for lanes in sizes(256, 1):
        kernels.cached_attention(slots, index, index, narrow, 0.1, None)(empty(lanes, 15, 64), None, empty(6, 64, 64))
    table = empty(16, dtype=torch.float32).detach()
    matrix = FourBit(empty(16, dtype=torch.uint8), table, tuple(range(16)), 64, (2048, 6144))
    kernels.dequantize(matrix, dtype)
    for weight in sizes(matrix, empty(96, 6144), empty(2048, 6144)):
        kernels.matmul(empty(2, 6144), weight, empty(2, weight.shape[0]))
    stream = Stream(empty(16, 6144), empty(16, 6144))
    for processors in sizes(132, 84):
        overlap.processors = lambda device, count=processors: count
        kernels.fused.read(stream, Linear(matrix, None, empty(768, 6144), empty(2048, 768)), 1e-6, gated="silu")
    merged = torch.float16 if dtype == torch.bfloat16 else dtype
    kernels.merge(empty(64, 2048), empty(96, 2048), empty(64, 96), empty(64, 2048, dtype=torch.float16).detach())
    for rows in sizes(128, 64, 16):  # 16 rows take the most shared memory
        stream = Stream(empty(rows, 2048), empty(rows, 2048))
        stream = kernels.fused.write(stream, empty(rows, 6144), Linear(empty(2048, 6144, dtype=merged)), empty(2048))
        kernels.fused.read(stream, Linear(empty(12288, 2048, dtype=merged)), 1e-6, gated="silu")
    kernels.matmul(empty(2, 2048), empty(2560, 2048))
    if every_size:
        kernels.matmul(empty(128, 2048), empty(4096, 2048, dtype=merged))
    progress = Progress(slots, index, index, angles, index, index, angles, empty(2, 9, 64, dtype=torch.int32))
    for filters in ({"top_p": 0.8}, {"top_k": 64}):
        picked = pick(empty(2, 151936, dtype=torch.float32), angles, Sampling(1, **filters), kernels)
    kernels.open_step(progress, index)
    kernels.close_step(progress, index, picked)
    logits = empty(2, 151936)
    through(*kernels.token_stats(logits.clone(), index, kernels.cutoffs(logits, Sampling(1, top_p=0.8)), 0.7))


def launch_families(dtype):
    """At the sizes of Gemma 4 E2B and Qwen3.5-2B."""
    empty = partial(allocate, dtype=dtype)
    floats, index = partial(allocate, dtype=torch.float32), allocate(2, dtype=torch.int64)
    stream, gain = Stream(empty(2, 1536), empty(2, 1536)), empty(1536)
    kernels.fused.write_normed(stream, empty(2, 256), Linear(empty(1536, 256)), Sandwich(gain, empty(1), gain), 1e-6)
    weights = DeltaWeights(empty(6144, 4), floats(16), empty(16), empty(128), 128, 1e-6)
    memory = floats(2, *weights.memory_shape)
    kernels.delta_step(empty(2, 8224), weights, DeltaState(memory, empty(2, 4, 6144)), index, index)
    qkv, segments = kernels.convolve(empty(8, 6144), weights.taps), Segments([1, 1], allocate(3, dtype=torch.int32), 3)
    through(*kernels.delta_rule(qkv, floats(2, 16), floats(2, 16), segments, memory))
    kernels.fused.write_normed(stream, empty(2, 256), Linear(empty(1536, 256)), Sandwich(gain, None, None), 1e-6)
    through(kernels.glu(empty(2, 12288), "gelu_pytorch_tanh"))
    kernels.fused.read(stream, Linear(empty(12288, 1536)), 1e-6, gated="gelu_pytorch_tanh")
    # A sliding layer, a global one, the same two with borrowed keys, and rotary on a quarter of the head.
    shapes = (10, 1, 256, 128, 512), (10, 1, 512, 256, None), (8, 1, 256, 128, 512), (8, 1, 512, 256, None)
    for heads, keys, width, pairs, window in (*shapes, (12, 2, 256, 32, None)):
        rotation, gains = Rotation(floats(2, pairs), floats(2, pairs), 8, 1e-6), floats(min(heads, 10), width)
        through(kernels.rotate(empty(2, heads, width), rotation, gains, None))
        attend = kernels.cached_attention(allocate(2, 64, dtype=torch.int32), index, index, rotation, 1.0, window)
        for lanes in (1, 256):
            attend(empty(lanes, heads, width), gains, empty(2 * keys, 64, width))


if __name__ == "__main__":
    JITFunction.run = compile_instead
    overlap.processors = lambda device: 84
    overlap.overlapping = lambda device: dict.fromkeys(("OVERLAP", "launch_pdl"), int(sys.argv[1]) >= 90)
    launch_all(getattr(torch, sys.argv[2]), sys.argv[3] == "all")
    if sys.argv[3] == "all":
        launch_families(getattr(torch, sys.argv[2]))
    print(json.dumps(shared))
