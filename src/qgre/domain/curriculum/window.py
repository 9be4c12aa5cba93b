"""Mastery is a mean over a window of recent scores."""

from collections.abc import Callable, Sequence
from statistics import fmean

from qgre.domain.records import Grade

Window = tuple[float, ...]
Visits = Sequence[Sequence[Grade]]
"""For each prompt drawn, the grades of its completions."""

_ROUNDING = 1e-9


def entries(visits: Visits, scores: Callable[[Grade], Sequence[float]]) -> list[float]:
    """One mean for each visit. A visit has none if the reward's functions abstained from all that is measured."""
    pooled = ([score for grade in grades for score in scores(grade)] for grades in visits)
    return [fmean(values) for values in pooled if values]


def scores_of(qualities: Sequence[str], grade: Grade) -> list[float]:
    """No qualities means all."""
    return [grade.scores[quality] for quality in qualities or grade.scores if quality in grade.scores]


def slide(window: Window, scores: Sequence[float], size: int) -> Window:
    """The newest `size` scores, or all of this step's if it brought more: none of them is newer than another."""
    return (*window, *scores)[-max(size, len(scores)) :]


def mastery(window: Window) -> float | None:
    return fmean(window) if window else None


def reaches(window: Window, threshold: float) -> bool:
    """A mean that misses the threshold only by rounding reaches it."""
    return bool(window) and fmean(window) >= threshold - _ROUNDING
