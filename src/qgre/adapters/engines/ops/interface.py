"""What `reference` and `triton` both implement, and the records that they take."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from qgre.domain.records import Sampling

DRAW_BLOCK = 256
"""A draw picks a block of the vocabulary, then a token in it: one long cumulative sum would be slow and coarse."""

CachedAttention = Callable[[Tensor, Tensor | None, Tensor], Tensor]
"""From one layer's [lanes, heads, width], its gains as in `rotate`, and its cache, to the attention's output."""

Activation = Literal["silu", "gelu_pytorch_tanh"]
"""By transformers' names."""


class Rotation(NamedTuple):
    cos: Tensor
    """[tokens, pairs], fp32. The first 2 × pairs numbers of a head turn, and the rest stay as they are."""
    sin: Tensor
    query_heads: int
    eps: float


class DeltaWeights(NamedTuple):
    """What a gated DeltaNet layer holds between its projections (Yang et al., arXiv 2412.06464).

    Its input is each token's queries, keys and values, then the output's gates, then a write strength and a time
    step for each value head.
    """

    taps: Tensor
    """[channels, taps] of the causal convolution over the queries, keys and values. The last tap is the token's own."""
    rate: Tensor
    """[value heads], fp32 and negative: the state decays by exp(rate × time step)."""
    step_bias: Tensor
    gain: Tensor
    """[value width], of the output's norm."""
    key_width: int
    eps: float

    @property
    def memory_shape(self) -> tuple[int, int, int]:
        return len(self.rate), self.key_width, len(self.gain)


class DeltaState(NamedTuple):
    """What one gated DeltaNet layer remembers of each row."""

    memory: Tensor
    """[rows, value heads, key width, value width], fp32."""
    recent: Tensor
    """[rows, taps, channels]: the convolution's input for position p is at p % taps, so a step moves nothing."""


class Segments(NamedTuple):
    """Runs of tokens, end to end."""

    lengths: list[int]
    bounds: Tensor
    """[segments + 1]: where each starts, and the last ends."""
    lead: int
    """In a convolution's input and output, each segment comes after this many rows of context."""


class CacheWrite(NamedTuple):
    cache: Tensor
    """One layer's [key heads + value heads, slots, head width]."""
    slots: Tensor
    """Where each token goes."""


class FourBit(NamedTuple):
    """A row-major matrix of 4-bit codes, with one scale for each `group` weights."""

    packed: Tensor
    scales: Tensor
    code: tuple[float, ...]
    """What each of the sixteen codes stands for."""
    group: int
    shape: tuple[int, int]


class Picked(NamedTuple):
    tokens: Tensor
    logprobs: Tensor
    kept: Tensor | None = None
    """[rows, top_k]: the ids that could have been drawn, padded with -1."""


class Progress(NamedTuple):
    """The rows that are being decoded. Every tensor is contiguous, and keeps its address."""

    table: Tensor
    """[rows, positions]: the slot in the KV cache of each token."""
    used: Tensor
    """The last slot that was given out."""
    cursors: Tensor
    """For each row: its last token, that token's position, how many it has drawn, and how many it still may."""
    uniforms: Tensor
    """[rows, draws, 2]"""
    goes_on: Tensor
    """0 for each stop token, and 1 for the rest of the vocabulary."""
    tokens: Tensor
    logprobs: Tensor
    kept: Tensor


class Lanes(NamedTuple):
    """What one decoding step reads of each of its rows."""

    tokens: Tensor
    lengths: Tensor
    """The new token included; 0 for a row that has finished."""
    uniforms: Tensor


class Stream(NamedTuple):
    """The residual stream and its RMS norm, whose division is left to the product that reads it."""

    gained: Tensor
    """The residual times the norm's gain, in a form that only `FusedOps` reads."""
    residual: Tensor
    squares: Tensor | None = None
    """[rows, parts], which sum to the residual's squared length. None if `gained` has been divided."""


class Linear(NamedTuple):
    """x ↦ x·weightᵀ + bias + x·aᵀ·bᵀ"""

    weight: Tensor | FourBit
    bias: Tensor | None = None
    a: Tensor | None = None
    b: Tensor | None = None


class Sandwich(NamedTuple):
    """stream ↦ (stream + norm(output) × `after`) × `scale`, which the next layer reads normed, times `gain`."""

    after: Tensor
    scale: Tensor | None
    gain: Tensor | None
    """None if the next layer reads the stream as it is."""


class FusedOps(Protocol):
    """Products for the few rows of a decoding step that also do the work between them. They have no gradient."""

    def takes(self, rows: int, dtype: torch.dtype, weights: Iterable[Tensor | FourBit]) -> bool: ...

    def read(self, stream: Stream, linear: Linear, eps: float, gated: Activation | None = None) -> Tensor:
        """The layer's output for the normed stream; if `gated`, the `glu` of that, for a `write` to read."""
        ...

    def write(self, stream: Stream, x: Tensor, linear: Linear, gain: Tensor) -> Stream:
        """Adds the layer's output for x to the stream, in place."""
        ...

    def write_normed(self, stream: Stream, x: Tensor, linear: Linear, norms: Sandwich, eps: float) -> Stream:
        """As `write`, for a model that also norms the layer's output."""
        ...


class Ops(Protocol):
    @property
    def fused(self) -> FusedOps | None: ...

    def add_norm(self, x: Tensor, residual: Tensor | None, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        """The RMS norm of x + residual, and that sum."""
        ...

    def rotate(self, qkv: Tensor, rotation: Rotation, gains: Tensor | None, write: CacheWrite | None) -> Tensor:
        """Rotate the queries and keys of [tokens, heads, width], after an RMS norm of each head that has `gains`.

        Those are the queries and keys, or all. A layer that reads another's keys and values has only queries.
        """
        ...

    def glu(self, gate_up: Tensor, activation: Activation) -> Tensor: ...

    def sum_rows(self, x: Tensor, listed: Tensor, bounds: Tensor) -> Tensor:
        """Row i is the sum of the rows `listed[bounds[i]:bounds[i + 1]]`, in fp32 and that order. No gradient."""
        ...

    def cached_attention(
        self, table: Tensor, rows: Tensor, lengths: Tensor, rotations: Rotation, scale: float, window: int | None
    ) -> CachedAttention:
        """Lane i attends to the slots `table[rows[i], :lengths[i]]`. Its own token is rotated and written to the last.

        `rotations` holds every position. With a `window`, it attends to only so many of the last slots. Queries that
        come without keys and values write nothing: an earlier layer has filled the last slot.
        """
        ...

    def convolve(self, x: Tensor, taps: Tensor) -> Tensor:
        """The SiLU of a causal convolution down each column of x, with zeros above the first row."""
        ...

    def delta_rule(
        self, qkv: Tensor, strength: Tensor, log_decay: Tensor, segments: Segments, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What each token reads, as [tokens, value heads, width], and each segment's last `memory`, from its first.

        `qkv` is `convolve`'s output. `strength` and `log_decay` are [tokens, value heads], in fp32.
        """
        ...

    def delta_step(self, x: Tensor, weights: DeltaWeights, state: DeltaState, rows: Tensor, lengths: Tensor) -> Tensor:
        """A gated DeltaNet layer's output for one token of each of `rows`. One of length 0 keeps its state."""
        ...

    def dequantize(self, matrix: FourBit, dtype: torch.dtype) -> Tensor: ...

    def matmul(self, x: Tensor, weight: Tensor | FourBit, onto: Tensor | None = None) -> Tensor:
        """x @ weight.T, added in place to `onto` if that is given, and only then rounded.

        It has no gradient. The weight has x's dtype, or is a merged copy in float16.
        """
        ...

    def merge(self, base: Tensor, a: Tensor, b: Tensor, out: Tensor) -> None:
        """Writes base + b @ a. To 16 bits it is rounded stochastically, with the same noise each time."""
        ...

    def top_k(self, logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The k highest of each row of fp32 logits, highest first, and their ids."""
        ...

    def cutoffs(self, logits: Tensor, sampling: Sampling) -> Tensor:
        """The lowest logit of each row that passes top-k, then top-p, then min-p. Ties are all kept."""
        ...

    def draw(self, logits: Tensor, uniforms: Tensor, cutoffs: Tensor | None, temperature: float) -> Picked:
        """One token from each row of fp32 logits, among those that reach its cutoff."""
        ...

    def draw_among(self, top: Tensor, ids: Tensor, uniforms: Tensor, sampling: Sampling) -> Picked:
        """One token from each row of `top_k`'s result, under top-p and min-p."""
        ...

    def open_step(self, progress: Progress, rows: Tensor) -> Lanes:
        """Gives each unfinished row's last token a slot. A finished row gets slot 0, which no row reads."""
        ...

    def close_step(self, progress: Progress, rows: Tensor, picked: Picked) -> None:
        """Records the draws. A finished row keeps writing just past its end, where nothing is read."""
        ...

    def token_stats(
        self, logits: Tensor, targets: Tensor, cutoffs: Tensor | None, temperature: float
    ) -> tuple[Tensor, Tensor]:
        """Each target's log-probability among itself and the logits that reach the cutoff, and the whole row's entropy.

        The backward pass may overwrite `logits`.
        """
        ...
