"""Which groups a step trains on, when more are in flight than it needs."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

_LEAST_WAIT = 96
"""In tokens. A shorter wait takes less time than the rest of a step."""


class Progress(NamedTuple):
    """Of one group."""

    age: int
    """The steps since it was drawn."""
    ended: bool


def choose(groups: Sequence[Progress], count: int, max_staleness: int) -> list[int] | None:
    """The indices of the oldest `count` that have ended, among groups that are listed oldest first.

    None while the step must wait: too few have ended, or the others could not all be trained on in time, at `count` a
    step. So a long answer is waited for in the end, and never dropped.
    """
    chosen = [index for index, group in enumerate(groups) if group.ended][:count]
    if len(chosen) < count:
        return None
    others = [group for index, group in enumerate(groups) if not group.ended or index > chosen[-1]]
    in_time = all(group.age + 1 + place // count <= max_staleness for place, group in enumerate(others))
    return chosen if in_time else None


def has_long_tail(lengths: Sequence[int]) -> bool:
    """Whether a batch's decoding would mostly wait for a few rows, so that carrying them saves time."""
    mean = fmean(lengths)
    return max(lengths) - mean >= max(_LEAST_WAIT, mean / 2)


def extra_groups(count: int, max_staleness: int, overlaps: bool) -> int:
    """How many are in flight beyond a step's `count`. More than `count * max_staleness` could not all be in time.

    Where sampling stops for the update, half of that saves nearly as many passes, and leaves fewer tokens stale
    (`benchmarks/carried_passes.py --sweep`).
    """
    most = count * max_staleness
    return most if overlaps else (most + 1) // 2
