"""A linear layer with frozen 16-bit or 4-bit weights, and optionally LoRA.

Early in a run, LoRA's term is smaller than the last bit of a 16-bit output. It survives only if it is added before
that output is rounded. cuBLAS's `addmm` rounds its product first, so it would drop most of a small update.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from qgre.adapters.engines.ops.interface import FourBit, Linear, Ops

_MANY_ROWS = 1024
"""From here on, a copy of the weights costs less than an output in float32 does."""
_ALIGNMENT = 16
"""Tensor cores are several times slower on a width that is no multiple of this."""


class Projection(NamedTuple):
    """x ↦ x·weightᵀ + bias + x·aᵀ·bᵀ"""

    weight: Tensor | FourBit
    bias: Tensor | None = None
    a: Tensor | None = None
    b: Tensor | None = None
    rounds_twice: bool = False
    """Rounds before LoRA's term is added, as vLLM and Unsloth do, in order to agree with them."""

    def apply(self, x: Tensor, ops: Ops) -> Tensor:
        if torch.is_grad_enabled():
            return _Project.apply(x, self.a, self.b, self, ops)
        return self.forward(x, ops)[0]

    def forward(self, x: Tensor, ops: Ops) -> tuple[Tensor, Tensor | None]:
        """The output, and x·aᵀ."""
        if self.a is None or self.b is None:
            out, narrow = ops.matmul(x, self.weight), None
        else:
            narrow = ops.matmul(x, self.a)
            out = self._with_lora(x, narrow, self.b, ops)
        return out if self.bias is None else out.add_(self.bias), narrow

    @property
    def linear(self) -> Linear:
        return Linear(self.weight, self.bias, self.a, self.b)

    def _with_lora(self, x: Tensor, narrow: Tensor, b: Tensor, ops: Ops) -> Tensor:
        if self.rounds_twice:
            return ops.matmul(x, self.weight).addmm_(narrow, b.T)
        if x.dtype == torch.float32 or len(x) < _MANY_ROWS:
            return ops.matmul(x, self.weight, onto=ops.matmul(narrow, b))
        if padding := -b.shape[1] % _ALIGNMENT:
            narrow, b = F.pad(narrow, (0, padding)), F.pad(b, (0, padding))
        # Both terms in one product, which rounds once.
        return F.linear(torch.cat([x, narrow], 1), torch.cat([self.dense(ops, x.dtype), b], 1))

    def dense(self, ops: Ops, dtype: torch.dtype) -> Tensor:
        return ops.dequantize(self.weight, dtype) if isinstance(self.weight, FourBit) else self.weight


class _Project(torch.autograd.Function):
    """Adds LoRA's terms inside the large products, and unpacks 4-bit weights again rather than keep them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, a: Tensor | None, b: Tensor | None, projection: Projection, ops: Ops) -> Tensor:
        out, narrow = projection.forward(x, ops)
        ctx.save_for_backward(None if a is None else x, narrow, a, b)
        ctx.frozen, ctx.ops = Projection(projection.weight), ops
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, narrow, a, b = ctx.saved_tensors
        (grad,) = grads
        weight = ctx.frozen.dense(ctx.ops, grad.dtype) if ctx.needs_input_grad[0] else None
        if a is None:
            return None if weight is None else grad @ weight, None, None, None, None
        grad_narrow = grad @ b
        grad_x = None if weight is None else (grad_narrow @ a).addmm_(grad, weight)
        return grad_x, grad_narrow.T @ x, grad.T @ narrow, None, None
