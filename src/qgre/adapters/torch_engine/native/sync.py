"""The sampler's own weights. They keep their addresses, because CUDA graphs hold them."""

import math

import torch

from qgre.adapters.torch_engine.dropout import LoraDropout
from qgre.adapters.torch_engine.native.fusing import LoraStack, with_lora
from qgre.adapters.torch_engine.native.projection import Projection
from qgre.adapters.torch_engine.native.stack import Stack, Weights


class CopiedLora:
    """`direct_copy`: the shared base, and a copy of the LoRA matrices."""

    @torch.no_grad()
    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._copies = stack.lora.stacks()
        self.weights: Weights = with_lora(stack.base, self._copies)

    @torch.no_grad()
    def sync(self, dropout: float = 0.0, seed: int = 0) -> None:
        for copy, live in zip(self._copies, _live_lora(self._stack, dropout, seed), strict=True):
            if copy is not None and live is not None:
                copy[0].copy_(live[0])
                copy[1].copy_(live[1])


class MergedLora:
    """`merge`: base + sBA, always from the pristine base. `addmm` sums in fp32 and rounds once."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._merged = [
            [torch.empty(frozen.weight.shape, dtype=stack.dtype, device=stack.device) for frozen in layer]
            for layer in stack.base
        ]
        self.weights: Weights = [
            [Projection(merged, frozen.bias) for merged, frozen in zip(*layer, strict=True)]
            for layer in zip(self._merged, stack.base, strict=True)
        ]

    @staticmethod
    def size(stack: Stack) -> int:
        return sum(math.prod(frozen.weight.shape) for layer in stack.base for frozen in layer) * stack.dtype.itemsize

    @torch.no_grad()
    def sync(self, dropout: float = 0.0, seed: int = 0) -> None:
        stack = self._stack
        for layer in zip(self._merged, with_lora(stack.base, _live_lora(stack, dropout, seed)), strict=True):
            for merged, live in zip(*layer, strict=True):
                base = live.dense(stack.ops, stack.dtype)
                if live.a is None or live.b is None:
                    merged.copy_(base)
                else:
                    torch.addmm(base, live.b, live.a, out=merged)


def _live_lora(stack: Stack, dropout: float, seed: int) -> list[LoraStack]:
    mask = LoraDropout(dropout, seed, stack.device)
    return [None if lora is None else (mask(lora[0]), lora[1]) for lora in stack.lora.stacks()]
