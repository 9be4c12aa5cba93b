"""The language-model head, a tile of tokens at a time, so that no [tokens, vocabulary] tensor ever exists."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from qgre.adapters.engines.device.repeatable import repeatable
from qgre.adapters.engines.device.support import is_ampere_or_later
from qgre.adapters.engines.learner.targets import Targets
from qgre.adapters.engines.ops.interface import Ops
from qgre.adapters.engines.ops.picking import penalise
from qgre.adapters.engines.ops.reference import matmul
from qgre.domain.records import Sampling


class TokenStats(NamedTuple):
    logprobs: Tensor
    entropy: Tensor | None


class Head:
    """`weight` may be a trained fp32 parameter; each tile then adds its gradient straight into `weight.grad`."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, scale: float = 1.0, cap: float | None = None
    ) -> None:
        self._master, self._bias, self._scale, self._cap = weight, bias, scale, cap
        self._weight = weight.detach().to(dtype)
        self.vocabulary, self.width = weight.shape
        self.dtype = dtype
        self._fp32_products = weight.is_cuda and (
            dtype == torch.float16 or (dtype == torch.bfloat16 and is_ampere_or_later(weight.device))
        )
        """Whether the device can multiply 16-bit matrices into an fp32 result."""

    @classmethod
    def of(cls, base: Any, dtype: torch.dtype) -> "Head":
        """A transformers model's head, with the scaling and capping of logits that some families add."""
        layer = base.get_output_embeddings()
        for trained_copy in dict(layer.named_children()).get("modules_to_save", {}).values():
            layer = trained_copy
        keys = base.config.get_text_config().to_dict()
        scale = (keys.get("logit_scale") or 1.0) / (keys.get("logits_scaling") or 1.0)
        return cls(layer.weight, layer.bias, dtype, scale, keys.get("final_logit_softcapping"))

    @torch.no_grad()
    def refresh(self) -> None:
        """Bring the 16-bit copy of a trained head up to date."""
        if self._master.requires_grad and self._master.dtype != self.dtype:
            self._weight.copy_(self._master)

    def sampling_logits(self, hidden: Tensor) -> Tensor:
        """In fp32. Where the device can, the product is never rounded to 16 bits."""
        if self._fp32_products:
            return self._finish(torch.mm(hidden, self._weight.T, out_dtype=torch.float32), self._bias)
        return self._finish(matmul(hidden, self._weight).float(), self._bias)

    def stats(self, hidden: Tensor, targets: Targets, sampling: Sampling, ops: Ops, entropy: bool) -> TokenStats:
        """Under the distribution that the sampler draws from. With kept ids, only entropy needs all the logits."""
        ids, kept, pasts = targets
        seen = None if pasts is None else pasts.seen(self.vocabulary)
        if kept is not None and not entropy:
            return TokenStats(self._among_kept(hidden, ids, kept, seen, sampling), None)
        logits = self._dense_logits(hidden)
        if seen is not None:
            logits = penalise(logits, seen, sampling.repetition_penalty)
        cutoffs = ops.cutoffs(logits.detach(), sampling) if sampling.truncates and kept is None else None
        logprobs, entropies = ops.token_stats(logits, ids, cutoffs, sampling.temperature)
        if kept is not None:
            logprobs = self._among_kept(hidden, ids, kept, seen, sampling)
        return TokenStats(logprobs, entropies)

    def _dense_logits(self, hidden: Tensor) -> Tensor:
        logits = F.linear(hidden, self._weight)
        if self._master.requires_grad and logits.requires_grad:
            logits.register_hook(lambda grad: self._add_gradient(grad, hidden.detach()))
        return self._finish(logits, self._bias)

    def _add_gradient(self, grad_logits: Tensor, hidden: Tensor) -> None:
        total = self._gradient()
        if self._fp32_products:
            torch.addmm(total, grad_logits.T, hidden, out_dtype=torch.float32, out=total)
        else:
            total.addmm_(grad_logits.T.float(), hidden.float())

    def _among_kept(
        self, hidden: Tensor, targets: Tensor, kept: Tensor, seen: Tensor | None, sampling: Sampling
    ) -> Tensor:
        ids = kept.clamp(min=0)
        rows = F.embedding(ids, self._weight).float()
        if self._master.requires_grad and hidden.requires_grad:
            rows.requires_grad_().register_hook(lambda grad: self._add_row_gradients(ids, grad))
        logits = (rows @ hidden.float()[:, :, None])[:, :, 0]
        logits = self._finish(logits, None if self._bias is None else self._bias[ids])
        if seen is not None:
            logits = penalise(logits, seen.gather(1, ids), sampling.repetition_penalty)
        logprobs = (logits / sampling.temperature).masked_fill(kept < 0, -math.inf).log_softmax(-1)
        return torch.where(kept == targets[:, None], logprobs, 0.0).sum(-1)

    def _add_row_gradients(self, ids: Tensor, grad: Tensor) -> None:
        with repeatable():
            self._gradient().index_add_(0, ids.flatten(), grad.flatten(0, 1))

    def _gradient(self) -> Tensor:
        if self._master.grad is None:
            self._master.grad = torch.zeros_like(self._master)
        return self._master.grad

    def _finish(self, logits: Tensor, bias: Tensor | None) -> Tensor:
        if bias is not None:
            logits = logits + bias.to(logits.dtype)
        if self._scale != 1:
            logits = logits * self._scale
        return logits if self._cap is None else (logits / self._cap).tanh() * self._cap
