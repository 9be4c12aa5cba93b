"""The decoder layers of any ModelSpec, for training, prefill and decoding."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qgre.adapters.engines.device.support import has_flash
from qgre.adapters.engines.device.transfers import upload
from qgre.adapters.engines.model.lora_model import LoraModel
from qgre.adapters.engines.native.fusing import FusedLora, fuse_base
from qgre.adapters.engines.native.mixing import Lent, Mixing, PackedMixing, Prefill
from qgre.adapters.engines.native.packing import Packing
from qgre.adapters.engines.native.projection import Projection
from qgre.adapters.engines.native.reading import read_spec
from qgre.adapters.engines.native.spec import Attention, Block, DeltaNet, Mlp, PerLayerInput
from qgre.adapters.engines.ops.interface import Ops, Sandwich, Stream
from qgre.adapters.engines.ops.reference.layers import ACTIVATIONS

LayerWeights = Sequence[Sequence[Projection]]
"""As `ModelSpec.projections` lists them."""


class DecoderWeights(NamedTuple):
    """The sampler's weights, in the forms that suit a prompt's many tokens and a decoding step's few."""

    prefill: LayerWeights
    decode: LayerWeights


class _Context(NamedTuple):
    """What a mixer may need besides its block's projection."""

    mixing: Mixing
    per_layer: Sequence[Tensor]
    lent: Lent


class Backbone:
    def __init__(self, model: LoraModel, ops: Ops, rounds_twice: bool = False) -> None:
        self.ops, self.device, self.dtype = ops, model.device, model.dtype
        self.spec = spec = read_spec(model)
        self.flash = all(has_flash(self.device, self.dtype, heads.width, spec.widest_head) for heads in spec.rotaries)
        self.base = fuse_base(model, spec.projections, rounds_twice)
        self.weight_count = sum(math.prod(frozen.weight.shape) for frozen in chain(*self.base))
        self.lora = FusedLora(model, spec.projections)

    def packed(
        self, packing: Packing, weights: LayerWeights, prefill: Prefill | None = None, checkpointing: bool = False
    ) -> Tensor:
        spec = self.spec
        mixing = PackedMixing(spec, packing, prefill, self.ops, self.device, self.flash)
        depth = spec.prefill_depth if prefill else len(spec.layers)
        return self._forward(upload(packing.tokens, self.device), weights, mixing, depth, checkpointing)

    def decode(self, tokens: Tensor, weights: LayerWeights, mixing: Mixing) -> Tensor:
        """As `_forward`, but in the fewest kernels: for few rows, every launch leaves the memory bus idle."""
        spec, ops, fused, eps = self.spec, self.ops, self.ops.fused, self.spec.eps
        if fused is None or not fused.takes(len(tokens), self.dtype, (part.weight for part in chain(*weights))):
            return self._forward(tokens, weights, mixing, len(spec.layers))
        blocks = [each for layer in zip(spec.layers, weights, strict=False) for each in _with_projections(*layer)]
        first, *gains = *(block.before for block, _, _ in blocks), spec.final_gain
        embedded, per_layer = self._embed(tokens, weights, few=True)
        assert first is not None
        stream, context = Stream(*ops.add_norm(embedded, None, first, eps)), _Context(mixing, per_layer, {})
        for (block, reads, writes), gain in zip(blocks, gains, strict=True):
            if isinstance(block.mixer, Mlp):
                mixed = fused.read(stream, reads.linear, eps, gated=block.mixer.activation)
            else:
                mixed = self._mix(block, fused.read(stream, reads.linear, eps), context)
            if block.after is None:
                assert gain is not None and block.scale is None
                stream = fused.write(stream, mixed, writes.linear, gain)
            else:
                norms = Sandwich(block.after, block.scale, gain)
                stream = fused.write_normed(stream, mixed, writes.linear, norms, eps)
        return ops.add_norm(stream.residual, None, spec.final_gain, eps)[0]

    def _forward(
        self, tokens: Tensor, weights: LayerWeights, mixing: Mixing, depth: int, checkpointing: bool = False
    ) -> Tensor:
        """Each token's hidden state after the final norm."""
        (x, per_layer), residual, lent = self._embed(tokens, weights), None, {}

        def layer(index: int, x: Tensor, residual: Tensor | None, lent: Lent) -> Any:
            # A copy: a checkpoint keeps its arguments, and would never be freed if they came to hold its outputs.
            context = _Context(mixing, per_layer, dict(lent))
            for block, reads, writes in _with_projections(self.spec.layers[index], weights[index]):
                x, residual = self._block(block, reads, writes, x, residual, context)
            return x, residual, context.lent

        for index in range(depth):
            if checkpointing:  # summed first, so that one tensor a layer is kept
                x = x if residual is None else x + residual
                outputs: Any = checkpoint(layer, index, x, None, lent, use_reentrant=False, preserve_rng_state=False)
            else:
                outputs = layer(index, x, residual, lent)
            x, residual, lent = outputs
        return self.ops.add_norm(x, residual, self.spec.final_gain, self.spec.eps)[0]

    def _block(
        self, block: Block, reads: Projection, writes: Projection, x: Tensor, residual: Tensor | None, context: _Context
    ) -> tuple[Tensor, Tensor | None]:
        """The stream is x + residual. That sum is left to the next norm, which does both in one kernel."""
        ops, eps = self.ops, self.spec.eps
        if block.before is None:
            x = residual = x if residual is None else x + residual
        else:
            x, residual = ops.add_norm(x, residual, block.before, eps)
        x = writes.apply(self._mix(block, reads.apply(x, ops), context), ops)
        if block.after is not None:
            x = ops.add_norm(x, None, block.after, eps)[0]
        return (x, residual) if block.scale is None else ((x + residual) * block.scale, None)

    def _mix(self, block: Block, x: Tensor, context: _Context) -> Tensor:
        match block.mixer:
            case Mlp(activation):
                return self.ops.glu(x, activation)
            case PerLayerInput(layer, activation):
                return ACTIVATIONS[activation](x) * context.per_layer[layer]
            case DeltaNet():
                return context.mixing.recur(block.mixer, x)
            case Attention():
                qkv, gates = _as_heads(block.mixer, x)
                attended = context.mixing.attend(block.mixer, qkv, context.lent)
                return attended if gates is None else attended * gates.sigmoid().flatten(1)

    def _embed(self, tokens: Tensor, weights: LayerWeights, few: bool = False) -> tuple[Tensor, Sequence[Tensor]]:
        """The embeddings, and those for each layer. For `few` rows, indexing is several times faster than a lookup."""
        table, scaled, aliases, per_layer = self.spec.embeddings
        tokens = tokens if aliases is None else aliases[tokens]
        x = (table.weight[tokens] if few and not scaled else table(tokens)).to(self.dtype)
        if per_layer is None:
            return x, ()
        projected = weights[-1][0].apply(x, self.ops) * x.shape[1] ** -0.5
        normed = self.ops.add_norm(projected.view(-1, len(per_layer.gain)), None, per_layer.gain, self.spec.eps)[0]
        mixed = (normed.view_as(projected) + per_layer.table(tokens)) * 0.5**0.5
        return x, mixed.split(len(per_layer.gain), dim=1)


def _with_projections(
    blocks: Sequence[Block], projections: Sequence[Projection]
) -> list[tuple[Block, Projection, Projection]]:
    return list(zip(blocks, projections[::2], projections[1::2], strict=True))


def _as_heads(attention: Attention, x: Tensor) -> tuple[Tensor, Tensor | None]:
    """The queries, keys and values as [tokens, heads, width], and the gates, each of which came after its query."""
    queries, keys = attention.heads.queries, attention.heads.keys
    heads = x.view(len(x), -1, attention.heads.width)
    if attention.gated:
        paired, key_value = heads.split([2 * queries, 2 * keys], dim=1)
        query, gates = paired.unflatten(1, (queries, 2)).unbind(2)
        return torch.cat([query, key_value], dim=1), gates
    return torch.cat([heads, heads[:, queries:]], dim=1) if attention.keys_are_values else heads, None
