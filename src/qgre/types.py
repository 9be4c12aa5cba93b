"""What a reward function returns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from typing import Any

__all__ = ["RewardResult", "spans_of"]


@dataclass(frozen=True)
class RewardResult:
    """A verdict on one completion.

    `scores` maps each quality to a value in [0, 1]. `scored_spans` says where the completion attempts a quality,
    rightly or wrongly, in half-open character offsets: `{"start": 4, "end": 9, "score": 1.0}` or `[(4, 9), ...]`.
    `phase` is accepted and ignored, because the curriculum keeps its own.
    """

    reward: float
    scores: Mapping[str, float] = field(default_factory=dict)
    scored_spans: Mapping[str, Mapping[str, Any] | Sequence[tuple[int, int]]] = field(default_factory=dict)
    phase: InitVar[int | None] = None


def spans_of(
    pattern: str | re.Pattern[str], text: str, *, group: int | str = 0, last: bool = False, flags: int = 0
) -> list[tuple[int, int]]:
    """Where a regular expression matches, in the form that `scored_spans` takes.

    `group` narrows each span to a capture group, and `last` keeps only the final one. Empty matches are left out.

    >>> spans_of(r"x = (\\d+)", "x = 3, no, x = 42", group=1, last=True)
    [(15, 17)]
    """
    spans = [match.span(group) for match in re.finditer(pattern, text, flags)]
    spans = [(start, end) for start, end in spans if start < end]
    return spans[-1:] if last else spans
