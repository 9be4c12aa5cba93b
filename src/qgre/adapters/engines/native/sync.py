"""The sampler's own weights. They keep their addresses, because CUDA graphs hold them."""

from itertools import chain

import torch

from qgre.adapters.engines.model.dropout import LoraDropout
from qgre.adapters.engines.native.backbone import Backbone, DecoderWeights
from qgre.adapters.engines.native.projection import Projection
from qgre.adapters.engines.ops.reference.merging import merged_dtype


class CopiedLora:
    """`direct_copy`: the shared base, and a copy of the LoRA matrices."""

    @torch.no_grad()
    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._copies = backbone.lora.stacks()
        layers = backbone.lora.added_to(backbone.base, self._copies)
        self.weights = DecoderWeights(prefill=layers, decode=layers)

    @torch.no_grad()
    def sync(self, dropout: float = 0.0, seed: int = 0) -> None:
        mask = LoraDropout(dropout, seed, self._backbone.device)
        for copy, live in zip(self._copies, self._backbone.lora.stacks(), strict=True):
            if copy is not None and live is not None:
                copy[0].copy_(mask(live[0]))
                copy[1].copy_(live[1])


class MergedLora:
    """`merge`: base + sBA, always from the pristine base. It saves two small products for each large one."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone, self._copied = backbone, CopiedLora(backbone)
        dtype = merged_dtype(backbone.dtype)
        self._merged = [
            [torch.empty(frozen.weight.shape, dtype=dtype, device=backbone.device) for frozen in layer]
            for layer in backbone.base
        ]
        layers = [
            [Projection(merged, frozen.bias) for merged, frozen in zip(*layer, strict=True)]
            for layer in zip(self._merged, backbone.base, strict=True)
        ]
        # A prompt's many tokens hardly notice LoRA's products, so in 16 bits it is read just as the trainer reads it.
        prefill = layers if dtype == torch.float32 else self._copied.weights.prefill
        self.weights = DecoderWeights(prefill, decode=layers)

    @staticmethod
    def size(backbone: Backbone) -> int:
        return backbone.weight_count * backbone.dtype.itemsize

    @torch.no_grad()
    def sync(self, dropout: float = 0.0, seed: int = 0) -> None:
        self._copied.sync(dropout, seed)
        ops, dtype = self._backbone.ops, self._backbone.dtype
        for merged, live in zip(chain(*self._merged), chain(*self._copied.weights.decode), strict=True):
            if live.a is None or live.b is None:
                merged.copy_(live.dense(ops, dtype))
            else:
                ops.merge(live.dense(ops, dtype), live.a, live.b, merged)
