"""Linear layers that read the same input as one projection: a Llama layer's seven as qkv, out, gate_up and down."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from qgre.adapters.engines.model.lora_model import LoraModel, is_4bit
from qgre.adapters.engines.native.projection import Projection
from qgre.adapters.engines.native.spec import Fused
from qgre.adapters.engines.ops import reference
from qgre.adapters.engines.ops.interface import FourBit

LoraStack = tuple[Tensor, Tensor] | None
"""[layers, ranks, inputs], scaled, and a block-diagonal [layers, outputs, ranks]; None where there is no LoRA."""


def fuse_base(model: LoraModel, layers: Sequence[Sequence[Fused]], rounds_twice: bool) -> list[list[Projection]]:
    """The modules' own weights become views of the fused ones, so nothing is held twice."""

    def fuse(names: Fused) -> Projection:
        return _fuse([_linear(model, name) for name in names], model.dtype)._replace(rounds_twice=rounds_twice)

    return [list(map(fuse, layer)) for layer in layers]


def _linear(model: LoraModel, name: str) -> Any:
    module = model.peft.get_base_model().get_submodule(name)
    return dict(module.named_children()).get("base_layer", module)


def _fuse(linears: Sequence[Any], dtype: torch.dtype) -> Projection:
    bias = None if linears[0].bias is None else torch.cat([linear.bias.data for linear in linears]).to(dtype)
    parts = [_matrix(linear) for linear in linears]
    packed = [part for part in parts if isinstance(part, FourBit)]
    if packed and len(packed) < len(parts):  # some checkpoints leave single projections in 16 bits
        dense = [reference.dequantize(part, dtype) if isinstance(part, FourBit) else part for part in parts]
        return Projection(torch.cat(dense), bias)
    weights = [linear.weight for linear in linears]
    joined = torch.cat([weight.data for weight in weights]) if len(weights) > 1 else weights[0].data
    for weight, view in zip(weights, joined.split([len(weight) for weight in weights]), strict=True):
        weight.data = view
    if not packed:
        return Projection(joined, bias)
    scales = torch.cat([part.scales for part in packed])
    shape = sum(part.shape[0] for part in packed), packed[0].shape[1]
    return Projection(packed[0]._replace(packed=joined.view(torch.uint8).flatten(), scales=scales, shape=shape), bias)


def _matrix(linear: Any) -> Tensor | FourBit:
    if not is_4bit(linear.weight):
        return linear.weight.data
    from bitsandbytes.functional import dequantize_blockwise

    state = linear.weight.quant_state
    scales = dequantize_blockwise(state.absmax, state.state2) + state.offset if state.nested else state.absmax
    packed = linear.weight.data.view(torch.uint8).flatten()
    return FourBit(packed, scales.float(), tuple(state.code.tolist()), state.blocksize, tuple(state.shape))


class FusedLora:
    """Builds every layer's fused LoRA matrices in a few kernels, differentiably: one stack for each kind."""

    def __init__(self, model: LoraModel, layers: Sequence[Sequence[Fused]]) -> None:
        self._dtype, self._layers = model.dtype, layers
        self._pairs = {pair.name: pair for pair in model.pairs}
        self._kinds: dict[tuple[tuple[str, int, int], ...], list[Fused]] = {}
        """The projections, by the name, inputs and outputs of each of their parts."""
        for names in (names for layer in layers for names in layer):
            linears = {name.rpartition(".")[2]: _linear(model, name) for name in names}
            kind = tuple((name, linear.in_features, linear.out_features) for name, linear in linears.items())
            self._kinds.setdefault(kind, []).append(names)

    def stacks(self) -> list[LoraStack]:
        return [self._stack([outputs for *_, outputs in kind], members) for kind, members in self._kinds.items()]

    def _stack(self, outputs: Sequence[int], members: Sequence[Fused]) -> LoraStack:
        parts = [[self._pairs[name] for name in part if name in self._pairs] for part in zip(*members, strict=True)]
        if not any(parts):
            return None
        scaled = [torch.stack([pair.a for pair in pairs]) * pairs[0].scale for pairs in parts if pairs]
        a = torch.cat(scaled, 1).to(self._dtype)
        layers, ranks, _ = a.shape
        blocks, offset = [], 0
        for pairs, size in zip(parts, outputs, strict=True):
            b = torch.stack([pair.b for pair in pairs]).to(a) if pairs else a.new_zeros(layers, size, 0)
            blocks.append(F.pad(b, (offset, ranks - offset - b.shape[2])))
            offset += b.shape[2]
        return a, torch.cat(blocks, 1)

    def added_to(self, base: Sequence[Sequence[Projection]], stacks: Sequence[LoraStack]) -> list[list[Projection]]:
        """Each layer's projections with its slice of the stacks."""
        slices = {
            names: {"a": a, "b": b}
            for members, stack in zip(self._kinds.values(), stacks, strict=True)
            if stack is not None
            for names, a, b in zip(members, *map(torch.unbind, stack), strict=True)
        }
        return [
            [frozen._replace(**slices.get(names, {})) for frozen, names in zip(*layer, strict=True)]
            for layer in zip(base, self._layers, strict=True)
        ]
