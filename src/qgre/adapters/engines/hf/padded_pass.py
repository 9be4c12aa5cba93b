"""Hidden states for training, from rows padded on the right."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from qgre.adapters.engines.hf.forward_context import forward_context
from qgre.adapters.engines.learner.head import Head
from qgre.adapters.engines.learner.training_pass import HiddenStates
from qgre.adapters.engines.model.limits import longrope_switch
from qgre.adapters.engines.model.lora_model import LoraModel
from qgre.domain.errors import UserError
from qgre.domain.frame import AlignedLossFrame
from qgre.domain.records import TokenIds

_ACTIVATIONS_A_LAYER = 48
"""What one token keeps for the backward pass in one layer, in multiples of the hidden width. A generous figure."""


class PaddedPass:
    launch_bound_tokens = 0

    def __init__(self, model: LoraModel) -> None:
        self._model = model
        self._base: Any = model.peft.get_base_model()
        self._layers = [module for module in self._base.modules() if isinstance(module, GradientCheckpointingLayer)]
        self._switch = longrope_switch(self._base.config)

    def hidden(self, frames: Sequence[AlignedLossFrame], checkpointing: bool = False) -> HiddenStates:
        inputs = [frame.input_ids for frame in frames]
        if self._switch is None or max(map(len, inputs)) <= self._switch:
            return self._padded(inputs, checkpointing)
        return self._across_switch(frames, self._switch, checkpointing)

    def _padded(self, inputs: Sequence[TokenIds], checkpointing: bool) -> HiddenStates:
        width = max(map(len, inputs))
        ids = [row + (0,) * (width - len(row)) for row in inputs]
        states, _ = self._forward(torch.tensor(ids, device=self._model.device), checkpointing)
        return HiddenStates(
            states.flatten(0, 1), [index * width + np.arange(len(row)) for index, row in enumerate(inputs)]
        )

    def _across_switch(self, frames: Sequence[AlignedLossFrame], switch: int, checkpointing: bool) -> HiddenStates:
        """LongRoPE picks its frequencies by the width of the batch, but a token was drawn knowing only its prefix.

        So the targets up to the switch come from one pass that is no wider, and those after it from another.
        """
        long = [index for index, frame in enumerate(frames) if len(frame.input_ids) > switch]
        short = [index for index, frame in enumerate(frames) if frame.start < switch]
        states, late = self._padded([frames[index].input_ids for index in long], checkpointing)
        rows = dict(zip(long, late, strict=True))
        if short:
            early = self._padded([frames[index].input_ids[:switch] for index in short], checkpointing)
            for index, own in zip(short, early.rows, strict=True):
                rows[index] = np.concatenate([own + len(states), rows.get(index, own)[switch:]])
            states = torch.cat([states, early.states])
        return HiddenStates(states, [rows[index] for index in range(len(frames))])

    def _forward(self, ids: Tensor, checkpointing: bool) -> tuple[Tensor, Tensor]:
        """The final hidden states, caught on their way into the head, and the logits of the last position alone.

        No mask is needed: in a causal model, padding on the right cannot affect the tokens before it.
        """
        caught: list[Tensor] = []
        head = self._base.get_output_embeddings()
        project = head.forward

        def catch(states: Tensor) -> Tensor:
            caught.append(states)
            return project(states[:, -1:].detach())

        layers = self._layers if checkpointing else []
        forwards = {
            layer: partial(checkpoint, partial(self._run_layer, layer.forward), use_reentrant=False) for layer in layers
        }
        with forward_context(self._model, {**forwards, head: catch}):
            logits = self._base(input_ids=ids, use_cache=False).logits
        return caught[0].to(self._model.dtype), logits[:, -1]

    def _run_layer(self, forward: Any, *arguments: Any, **options: Any) -> Any:
        """A layer that is recomputed must pick the same attention kernel as it did the first time."""
        with forward_context(self._model, {}):
            return forward(*arguments, **options)

    @torch.no_grad()
    def verify(self, head: Head) -> None:
        """Refuse a model that does something to its logits that `head` does not."""
        states, own = self._forward(torch.arange(8, device=self._model.device)[None], checkpointing=False)
        own, ours = own.float(), head.sampling_logits(states[:, -1])
        if own.shape != ours.shape or not (own - ours).norm() <= 0.02 * own.norm():
            raise UserError(
                f"{type(self._base).__name__} changes its logits after the head in a way that QGRE does not know, "
                "so its log-probabilities would be wrong. Choose another model."
            )

    def split(self, frames: Sequence[AlignedLossFrame], tokens: int) -> list[slice]:
        runs, start, width = [], 0, 0
        for index, frame in enumerate(frames):
            width = max(width, self._cost(frame))
            if index > start and width * (index + 1 - start) > tokens:
                runs.append(slice(start, index))
                start, width = index, self._cost(frame)
        return [*runs, slice(start, len(frames))]

    def _cost(self, frame: AlignedLossFrame) -> int:
        """In tokens. Past LongRoPE's switch, a row may also go through the shorter pass."""
        length = len(frame.input_ids)
        return length + self._switch if self._switch and length > self._switch else length

    def token_bytes(self, checkpointing: bool) -> int:
        config = self._base.config.get_text_config()
        kept = config.num_hidden_layers * (1 if checkpointing and self._layers else _ACTIVATIONS_A_LAYER)
        return (kept + 2 * _ACTIVATIONS_A_LAYER) * config.hidden_size * self._model.dtype.itemsize
