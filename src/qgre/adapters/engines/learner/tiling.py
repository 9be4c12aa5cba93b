"""Walks the head over a micro-batch's tokens in tiles of bounded size."""

from collections.abc import Callable

import torch
from torch import Tensor

from qgre.adapters.engines.learner.head import Head, TokenStats
from qgre.adapters.engines.learner.targets import Targets
from qgre.adapters.engines.ops import reference
from qgre.adapters.engines.ops.interface import Ops
from qgre.domain.records import Sampling

TILE_BYTES = 400 * 2**20
_PLAIN_BYTES_A_LOGIT = 24
"""PyTorch holds several fp32 copies of a tile; the kernels work in place."""
_PENALTY_COPIES = 6
"""Of the logits, counting the masks, while a repetition penalty is applied and differentiated."""


class TiledHead:
    """A `tile_bytes` of None takes all tokens at once."""

    def __init__(self, head: Head, ops: Ops, sampling: Sampling, tile_bytes: int | None = TILE_BYTES) -> None:
        self.head, self.tile_bytes = head, tile_bytes
        self._ops, self.sampling = ops, sampling

    @torch.no_grad()
    def read(self, hidden: Tensor, targets: Targets, entropy: bool) -> TokenStats:
        tiles = self._tiles(targets, entropy)
        return joined([self._stats(hidden[tile], targets.part(tile), entropy) for tile in tiles])

    def differentiate(
        self, hidden: Tensor, targets: Targets, loss: Callable[[slice, TokenStats], Tensor], entropy: bool
    ) -> tuple[Tensor, TokenStats]:
        """The gradient in `hidden` of a loss that is a sum over tokens.

        Each tile goes forward and backward at once, so its logits are computed once and never stored.
        """
        grad, parts = torch.empty_like(hidden), []
        for tile in self._tiles(targets, entropy):
            leaf = hidden[tile].detach().requires_grad_()
            stats = self._stats(leaf, targets.part(tile), entropy)
            loss(tile, stats).backward()
            grad[tile] = leaf.grad  # pyright: ignore[reportArgumentType]
            parts.append(TokenStats(stats.logprobs.detach(), None if stats.entropy is None else stats.entropy.detach()))
        return grad, joined(parts)

    def _stats(self, hidden: Tensor, targets: Targets, entropy: bool) -> TokenStats:
        return self.head.stats(hidden, targets, self.sampling, self._ops, entropy)

    def _tiles(self, targets: Targets, entropy: bool) -> list[slice]:
        count, head = len(targets.ids), self.head
        token_bytes = 0 if targets.kept is None else 8 * targets.kept.shape[1] * head.width
        if targets.kept is None or entropy:
            token_bytes += head.vocabulary * (_PLAIN_BYTES_A_LOGIT if self._ops is reference else head.dtype.itemsize)
        if targets.pasts is not None:
            token_bytes += head.vocabulary * _PENALTY_COPIES * head.dtype.itemsize
        size = count if self.tile_bytes is None else max(1, self.tile_bytes // token_bytes)
        if size < count:
            size = 1 << (size.bit_length() - 1)  # matrix products run best at round sizes
        return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def joined(parts: list[TokenStats]) -> TokenStats:
    entropies = [part.entropy for part in parts if part.entropy is not None]
    return TokenStats(torch.cat([part.logprobs for part in parts]), torch.cat(entropies) if entropies else None)
