"""The decoder layers, written once for training, prefill and decoding."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qgre.adapters.torch_engine.model import LoraModel
from qgre.adapters.torch_engine.native.attention import PackedAttention, has_flash
from qgre.adapters.torch_engine.native.fusing import FusedLora, fuse_base
from qgre.adapters.torch_engine.native.packing import Packing
from qgre.adapters.torch_engine.native.projection import Projection
from qgre.adapters.torch_engine.ops import CacheWrite, Ops, Rotation

Weights = Sequence[Sequence[Projection]]
"""For each layer: qkv, out, gate_up, down."""
Attend = Callable[[int, Tensor], Tensor]
"""From a layer's index and its rotated [tokens, heads, width] to the attention's output."""


class _Norms(NamedTuple):
    before_attention: Tensor
    before_mlp: Tensor
    heads: Tensor | None


class Stack:
    def __init__(self, model: LoraModel, ops: Ops) -> None:
        base: Any = model.peft.get_base_model()
        body, config = base.model, base.config
        self.ops, self.device, self.dtype = ops, model.device, model.dtype
        self.query_heads, self.key_heads = config.num_attention_heads, config.num_key_value_heads
        self.head_width: int = body.layers[0].self_attn.head_dim
        self.flash = has_flash(self.device, self.dtype, self.head_width)
        self.base = [fuse_base(layer, self.dtype) for layer in body.layers]
        self.lora = FusedLora(model, body.layers[0])
        self._embed = body.embed_tokens
        self._norms = [self._norms_of(layer, config.model_type == "qwen3") for layer in body.layers]
        self._final_norm, self._eps = body.norm.weight.data, config.rms_norm_eps
        self._frequencies, self._amplitude = body.rotary_emb.inv_freq.float(), body.rotary_emb.attention_scaling
        qkv_width = (self.query_heads + 2 * self.key_heads) * self.head_width
        self.residual_bytes: int = config.hidden_size * self.dtype.itemsize
        self.layer_bytes: int = (
            4 * self.residual_bytes + 3 * (qkv_width + config.intermediate_size) * self.dtype.itemsize
        )
        """About what one token's activations take in one layer."""

    def _norms_of(self, layer: Any, by_head: bool) -> _Norms:
        heads = None
        if by_head:
            query, key = layer.self_attn.q_norm.weight.data, layer.self_attn.k_norm.weight.data
            heads = torch.cat([query.expand(self.query_heads, -1), key.expand(self.key_heads, -1)])
        return _Norms(layer.input_layernorm.weight.data, layer.post_attention_layernorm.weight.data, heads)

    def packed(
        self, packing: Packing, weights: Weights, writes: Sequence[CacheWrite] = (), checkpointing: bool = False
    ) -> Tensor:
        tokens, positions = (torch.from_numpy(array).to(self.device) for array in (packing.tokens, packing.positions))
        attend = PackedAttention(packing, self.query_heads, self.device, self.flash)
        return self.forward(tokens, positions, weights, attend, writes, checkpointing)

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        weights: Weights,
        attend: Attend,
        writes: Sequence[CacheWrite] = (),
        checkpointing: bool = False,
    ) -> Tensor:
        """Each token's hidden state after the final norm."""
        ops, rotation = self.ops, self._rotation(positions)

        def layer(index: int, x: Tensor, residual: Tensor | None) -> Any:
            (qkv, out, gate_up, down), norms = weights[index], self._norms[index]
            x, residual = ops.add_norm(x, residual, norms.before_attention, self._eps)
            heads = qkv.apply(x, ops).view(len(x), -1, self.head_width)
            heads = ops.rotate(heads, rotation, norms.heads, writes[index] if writes else None)
            x, residual = ops.add_norm(out.apply(attend(index, heads), ops), residual, norms.before_mlp, self._eps)
            return down.apply(ops.swiglu(gate_up.apply(x, ops)), ops), residual

        x, residual = self._embed(tokens).to(self.dtype), None
        for index in range(len(weights)):
            if checkpointing:  # summed first, so that one tensor a layer is kept
                x = x if residual is None else x + residual
                outputs: Any = checkpoint(layer, index, x, None, use_reentrant=False, preserve_rng_state=False)
            else:
                outputs = layer(index, x, residual)
            x, residual = outputs
        return ops.add_norm(x, residual, self._final_norm, self._eps)[0]

    def _rotation(self, positions: Tensor) -> Rotation:
        angles = positions[:, None] * self._frequencies
        cos, sin = angles.cos(), angles.sin()
        if self._amplitude != 1:
            cos, sin = cos * self._amplitude, sin * self._amplitude
        return Rotation(cos, sin, self.query_heads, self._eps)
