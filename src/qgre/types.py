"""What a reward function returns."""

from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from typing import Any

__all__ = ["RewardResult"]


@dataclass(frozen=True)
class RewardResult:
    """A verdict on one completion.

    `scores` maps each quality to a value in [0, 1]. `scored_spans` says where the completion attempts a quality, rightly
    or wrongly, in half-open character offsets: `{"start": 4, "end": 9, "score": 1.0}` or `[(4, 9), ...]`. `phase` is
    accepted and ignored, because the curriculum keeps its own.
    """

    reward: float
    scores: Mapping[str, float] = field(default_factory=dict)
    scored_spans: Mapping[str, Mapping[str, Any] | Sequence[tuple[int, int]]] = field(default_factory=dict)
    phase: InitVar[int | None] = None
