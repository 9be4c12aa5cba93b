"""Mastery is a mean over a window of recent scores."""

from collections.abc import Sequence
from statistics import fmean

Window = tuple[float, ...]

_ROUNDING = 1e-9


def slide(window: Window, scores: Sequence[float], size: int) -> Window:
    """The newest `size` scores, or all of this step's if it brought more: none of them is newer than another."""
    return (*window, *scores)[-max(size, len(scores)) :]


def mastery(window: Window) -> float | None:
    return fmean(window) if window else None


def reaches(window: Window, threshold: float) -> bool:
    """A mean that misses the threshold only by rounding reaches it."""
    return bool(window) and fmean(window) >= threshold - _ROUNDING
