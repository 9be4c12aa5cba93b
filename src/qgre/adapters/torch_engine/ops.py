"""The operations that exist twice: in plain PyTorch (`plain`) and in Triton (`adapters.kernels`)."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from qgre.domain.records import Sampling


class Rotation(NamedTuple):
    cos: Tensor
    """[tokens, head width / 2], fp32."""
    sin: Tensor
    query_heads: int
    eps: float


class CacheWrite(NamedTuple):
    cache: Tensor
    """One layer's [key heads + value heads, slots, head width]."""
    slots: Tensor
    """Where each token goes."""


class FourBit(NamedTuple):
    """A row-major matrix of 4-bit codes, with one scale for each `group` weights."""

    packed: Tensor
    scales: Tensor
    code: Tensor
    group: int
    shape: tuple[int, int]


class Ops(Protocol):
    def add_norm(self, x: Tensor, residual: Tensor | None, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        """The RMS norm of x + residual, and that sum."""
        ...

    def rotate(self, qkv: Tensor, rotation: Rotation, gains: Tensor | None, write: CacheWrite | None) -> Tensor:
        """Rotate the queries and keys of [tokens, heads, width], after an RMS norm of each if there are `gains`."""
        ...

    def swiglu(self, gate_up: Tensor) -> Tensor: ...

    def cached_attention(self, table: Tensor, rows: Tensor, lengths: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """A function of one layer's qkv and cache; lane i attends to the slots `table[rows[i], :lengths[i]]`."""
        ...

    def dequantize(self, matrix: FourBit, dtype: torch.dtype) -> Tensor: ...

    def matmul(self, x: Tensor, weight: Tensor | FourBit, onto: Tensor | None = None) -> Tensor:
        """x @ weight.T, added in place to `onto` if that is given. It has no gradient."""
        ...

    def top_k(self, logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The k highest of each row of fp32 logits, highest first, and their ids."""
        ...

    def cutoffs(self, logits: Tensor, sampling: Sampling) -> Tensor:
        """The lowest logit of each row that passes top-k, then top-p, then min-p. Ties are all kept."""
        ...

    def token_stats(
        self, logits: Tensor, targets: Tensor, cutoffs: Tensor | None, temperature: float
    ) -> tuple[Tensor, Tensor]:
        """Each target's log-probability among itself and the logits that reach the cutoff, and the whole row's entropy.

        The backward pass may overwrite `logits`.
        """
        ...
