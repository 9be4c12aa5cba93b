"""`index_select`, but the gradients of a row's many copies are summed in fp32 and in a fixed order."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qgre.adapters.engines.device.transfers import upload
from qgre.adapters.engines.ops.interface import Ops


class Copies(NamedTuple):
    source: Tensor
    """Each copy's row."""
    by_row: Tensor
    """The copies, sorted by row."""
    bounds: Tensor
    ops: Ops

    @classmethod
    def of(cls, source: np.ndarray, rows: int, ops: Ops, device: torch.device) -> "Copies":
        counts = np.bincount(source, minlength=rows)
        by_row, bounds = source.argsort(kind="stable"), np.append(0, counts.cumsum())
        return cls(upload(source, device), upload(by_row, device), upload(bounds, device), ops)

    def __call__(self, rows: Tensor) -> Tensor:
        return _Copy.apply(rows, self)


class _Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, copies: Copies) -> Tensor:
        ctx.copies = copies
        return rows[copies.source]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        _, by_row, bounds, ops = ctx.copies
        total = ops.sum_rows(grads[0].flatten(1), by_row, bounds)
        return total.unflatten(1, grads[0].shape[1:]), None
