"""LoRA-Pro (arXiv 2407.18242): step A and B so that W = W0 + sBA moves as full fine-tuning would, as far as it can.

Every tensor here is a stack of like-shaped matrices: A is [n, rank, inputs], and B is [n, outputs, rank].
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from qgre.adapters.torch_engine.model import LoraModel
from qgre.adapters.torch_engine.optimizers.moments import Moments
from qgre.app.config import LoraProConfig

CONDITION = 1e-5
"""An eigenvalue this far under its matrix's largest is mostly fp32 rounding."""
YOUNG_B = 1e-3
"""B starts at 0, where M⁻¹ would throw A far beyond the linear regime. M counts as at least this share of K."""
CHUNK = 2**26
"""The most full-size entries formed at once, unless one matrix is larger."""


class Adjuster:
    """Turns the gradients of A and B into those whose joint effect on W is the full gradient's projection."""

    def __init__(self, a: Tensor, b: Tensor, scale: float, floor: float) -> None:
        self._a, self._b, self._scale = a, b, scale
        values, vectors = torch.linalg.eigh(torch.stack([b.mT @ b, a @ a.mT]))
        # Raising the small eigenvalues, rather than adding to all, leaves a well-conditioned pair exact.
        m, k = torch.maximum(values, CONDITION * values[..., -1:]).clamp_min(max(floor, 1e-12))
        m = torch.maximum(m, YOUNG_B * k.mean(dim=-1, keepdim=True))
        self._u, self._v = vectors
        self._m_inverse = (self._u / m[:, None, :]) @ self._u.mT
        self._k_inverse = (self._v / k[:, None, :]) @ self._v.mT
        self._eigenvalue_sums = m[:, :, None] + k[:, None, :]

    def adjust(self, grad_a: Tensor, grad_b: Tensor) -> tuple[Tensor, Tensor]:
        a, b, u, v = self._a, self._b, self._u, self._v
        toward_a = self._m_inverse @ grad_a / self._scale**2
        toward_b = grad_b @ self._k_inverse / self._scale**2
        toward_b = toward_b - b @ (self._m_inverse @ (b.mT @ toward_b))
        # MX + XK = -M⁻¹g_A Aᵀ/s² is diagonal in the eigenvectors of M and K.
        x = -u @ (u.mT @ (toward_a @ a.mT) @ v / self._eigenvalue_sums) @ v.mT
        return toward_a + x @ a, toward_b - b @ x


class LowMemoryLoraPro:
    """Adam on the adjusted gradients, so its moments are the size of the adapter."""

    def __init__(self, model: LoraModel, config: LoraProConfig, make_moments: Callable[[int], Moments]) -> None:
        self._group, self._config = model.lora_group, config
        self._families = list(_families(model))
        self.moments = {"adjusted": make_moments(len(self._group.values))}

    def step(self, lr: float) -> None:
        for a, b, grad_a, grad_b, scale in self._families:
            adjusted_a, adjusted_b = Adjuster(a, b, scale, self._config.grad_floor).adjust(grad_a, grad_b)
            grad_a.copy_(adjusted_a)
            grad_b.copy_(adjusted_b)
        # Adam would cancel a factor on the gradients, so grad_scale multiplies the step.
        self.moments["adjusted"].step(self._group.values, self._group.grads, lr * self._config.grad_scale)


class FullLoraPro:
    """The authors' variant: Adam on the full-size equivalent gradient, projected again, then a plain step."""

    def __init__(self, model: LoraModel, config: LoraProConfig, make_moments: Callable[[int], Moments]) -> None:
        self._config = config
        self._families = list(_families(model))
        self.moments = {
            f"full_{family}_{rows.start}": make_moments(len(a[rows]) * a.shape[2] * b.shape[1])
            for family, (a, b, *_) in enumerate(self._families)
            for rows in _chunks(a, b)
        }

    def step(self, lr: float) -> None:
        for family, (a, b, grad_a, grad_b, scale) in enumerate(self._families):
            adjuster = Adjuster(a, b, scale, self._config.grad_floor)
            adjusted_a, adjusted_b = adjuster.adjust(grad_a, grad_b)
            for rows in _chunks(a, b):
                equivalent = (b[rows] @ adjusted_a[rows]).baddbmm_(adjusted_b[rows], a[rows], beta=scale, alpha=scale)
                descent = torch.zeros_like(equivalent)
                self.moments[f"full_{family}_{rows.start}"].step(descent.view(-1), equivalent.view(-1), lr=1.0)
                adjusted_a[rows] = scale * (b[rows].mT @ descent)
                adjusted_b[rows] = scale * (descent @ a[rows].mT)
            step_a, step_b = adjuster.adjust(adjusted_a, adjusted_b)
            a.add_(step_a, alpha=lr * self._config.grad_scale)
            b.add_(step_b, alpha=lr * self._config.grad_scale)


def _families(model: LoraModel) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor, float]]:
    """Live views of each family's A, B and their gradients, and its scale."""
    values, grads = model.stacks(model.lora_group.values), model.stacks(model.lora_group.grads)
    for (a, b), (grad_a, grad_b), pairs in zip(values, grads, model.families, strict=True):
        yield a, b, grad_a, grad_b, pairs[0].scale


def _chunks(a: Tensor, b: Tensor) -> list[slice]:
    count = max(1, CHUNK // (a.shape[2] * b.shape[1]))
    return [slice(start, start + count) for start in range(0, len(a), count)]
