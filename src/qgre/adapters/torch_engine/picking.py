"""From logits to drawn tokens, on the device and with no host synchronisation, so that a CUDA graph can hold it.

Randomness comes in as uniform numbers, two a token. A row's draws therefore do not depend on its neighbours.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from qgre.adapters.torch_engine.ops import Ops
from qgre.domain.records import Sampling

_MOST_KEPT_IDS = 64
_BLOCK = 256


class Picked(NamedTuple):
    tokens: Tensor
    logprobs: Tensor
    kept: Tensor | None = None
    """[rows, top_k]: the ids that could have been drawn, padded with -1."""


def kept_width(sampling: Sampling, vocabulary: int) -> int:
    """How many kept ids the sampler stores for a token. At 0, the trainer works the kept set out again."""
    stores = sampling.temperature > 0 and sampling.top_k <= _MOST_KEPT_IDS
    return min(sampling.top_k, vocabulary) if stores else 0


def draw_uniforms(rows: int, tokens: int, seed: int, device: torch.device) -> Tensor:
    return torch.rand(rows, tokens, 2, generator=torch.Generator(device).manual_seed(seed), device=device)


def penalise(logits: Tensor, seen: Tensor, penalty: float) -> Tensor:
    return torch.where(seen, torch.where(logits > 0, logits / penalty, logits * penalty), logits)


def pick(logits: Tensor, uniforms: Tensor, sampling: Sampling, ops: Ops) -> Picked:
    if sampling.temperature == 0:
        logprobs, tokens = logits.log_softmax(-1).max(-1)
        return Picked(tokens, logprobs)
    if width := kept_width(sampling, logits.shape[1]):
        return _among_top(*ops.top_k(logits, width), uniforms, sampling)
    if sampling.truncates:
        logits = logits.masked_fill(logits < ops.cutoffs(logits, sampling)[:, None], -math.inf)
    return _among_all(logits, uniforms, sampling.temperature)


def _among_top(top: Tensor, ids: Tensor, uniforms: Tensor, sampling: Sampling) -> Picked:
    chance = (top / sampling.temperature).softmax(-1)
    kept = chance >= sampling.min_p * chance[:, :1]
    if sampling.top_p < 1:
        kept &= chance.cumsum(-1) - chance < sampling.top_p
    chance = chance * kept
    rank = _invert(chance, uniforms[:, :1])
    logprobs = (chance.gather(1, rank)[:, 0] / chance.sum(-1)).log()
    return Picked(ids.gather(1, rank)[:, 0], logprobs, torch.where(kept, ids, -1))


def _among_all(logits: Tensor, uniforms: Tensor, temperature: float) -> Picked:
    """A block of the vocabulary, then a token in it: one long cumulative sum would be slow and coarse."""
    rows, vocabulary = logits.shape
    blocks = F.pad(logits, (0, -vocabulary % _BLOCK), value=-math.inf).view(rows, -1, _BLOCK)
    weights = (blocks - blocks.amax(2, keepdim=True).amax(1, keepdim=True)).div_(temperature).exp_()
    masses = weights.sum(-1)
    block = _invert(masses, uniforms[:, :1])
    within = weights.gather(1, block[:, :, None].expand(-1, -1, _BLOCK))[:, 0]
    offset = _invert(within, uniforms[:, 1:])
    tokens = (block * _BLOCK + offset)[:, 0].clamp_(max=vocabulary - 1)
    return Picked(tokens, (within.gather(1, offset)[:, 0] / masses.sum(-1)).log())


def _invert(weights: Tensor, uniform: Tensor) -> Tensor:
    """The inverse of each row's distribution function. In fp64, rounding cannot land on a weight of zero."""
    cumulative = weights.cumsum(-1, dtype=torch.float64)
    return (cumulative[:, :-1] <= uniform * cumulative[:, -1:]).sum(-1, keepdim=True)
