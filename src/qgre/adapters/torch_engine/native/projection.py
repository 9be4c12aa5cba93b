"""A linear layer with frozen 16-bit or 4-bit weights, and optionally LoRA."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from qgre.adapters.torch_engine.ops import FourBit, Ops
from qgre.adapters.torch_engine.plain import linear


class Projection(NamedTuple):
    """x ↦ x·weightᵀ + bias + x·aᵀ·bᵀ"""

    weight: Tensor | FourBit
    bias: Tensor | None = None
    a: Tensor | None = None
    b: Tensor | None = None

    def apply(self, x: Tensor, ops: Ops) -> Tensor:
        if torch.is_grad_enabled():
            return _Project.apply(x, self.a, self.b, self, ops)
        return self.forward(x, ops)[0]

    def forward(self, x: Tensor, ops: Ops) -> tuple[Tensor, Tensor | None]:
        """The output, and x·aᵀ."""
        out = ops.quantized_matmul(x, self.weight) if isinstance(self.weight, FourBit) else linear(x, self.weight)
        if self.bias is not None:
            out += self.bias
        if self.a is None or self.b is None:
            return out, None
        narrow = F.linear(x, self.a)
        return out.addmm_(narrow, self.b.T), narrow

    def dense(self, ops: Ops, dtype: torch.dtype) -> Tensor:
        return ops.dequantize(self.weight, dtype) if isinstance(self.weight, FourBit) else self.weight


class _Project(torch.autograd.Function):
    """Adds LoRA's terms inside the matrix products, and unpacks 4-bit weights again rather than keep them."""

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
        grad_x = grad @ ctx.frozen.dense(ctx.ops, grad.dtype) if ctx.needs_input_grad[0] else None
        if a is None:
            return grad_x, None, None, None, None
        grad_narrow = grad @ b
        if grad_x is not None:
            grad_x.addmm_(grad_narrow, a)
        return grad_x, grad_narrow.T @ x, grad.T @ narrow, None, None
