"""Runs a batch through the stages that start-up chose."""

import random
from collections.abc import Sequence
from statistics import fmean

from qgre.domain.credit.baselines import Outlook
from qgre.domain.credit.hints import Hints
from qgre.domain.credit.sheet import Batch, Sheet, Stage
from qgre.domain.ports import Stateful
from qgre.domain.records import Credit, Draw, Expected, Lesson, Scored
from qgre.domain.reports import Notice


class CreditAssigner:
    def __init__(
        self, stages: Sequence[Stage], outlook: Outlook, hints: Hints | None, parts: dict[str, Stateful]
    ) -> None:
        self._stages = stages
        self._outlook = outlook
        self._hints = hints
        self.parts = parts
        self.metrics: dict[str, float] = {}
        """Of the latest `assign`, as are the notices and the lessons."""
        self.notices: tuple[Notice, ...] = ()
        self.lessons: tuple[Lesson, ...] = ()

    def assign(self, scored: Sequence[Scored], step: int) -> list[Credit]:
        """One credit for each rollout, in order. One without a full verdict teaches nothing and leaves no trace."""
        sheets = {index: Sheet.of(one) for index, one in enumerate(scored) if _judged(one)}
        batch = Batch(step, list(sheets.values()))
        if sheets:
            for stage in (*self._stages, _summarise):
                stage(batch)
        self.metrics, self.notices, self.lessons = batch.metrics, tuple(batch.notices), tuple(batch.lessons)
        return [sheets[index].credit() if index in sheets else _nothing(one) for index, one in enumerate(scored)]

    def expectation(self) -> Expected:
        """Holds until the next `assign`."""
        return self._outlook.expectation()

    def offer_hints(self, draws: Sequence[Draw], rng: random.Random) -> list[Draw]:
        return self._hints.offer(draws, rng) if self._hints else list(draws)


def _judged(scored: Scored) -> bool:
    grade, active = scored.grade, scored.rollout.draw.placement.active
    qualities = grade.scores if active is None else active
    return grade.error is None and bool(qualities) and all(quality in grade.scores for quality in qualities)


def _nothing(scored: Scored) -> Credit:
    return Credit(scored, {}, (0.0,) * scored.rollout.length, trains=False)


def _summarise(batch: Batch) -> None:
    advantages = [advantage for sheet in batch.sheets for advantage in sheet.advantages.values()]
    batch.metrics.update(
        advantage_mean=fmean(advantages),
        advantage_abs_mean=fmean(map(abs, advantages)),
        baseline_mean=fmean(baseline for sheet in batch.sheets for baseline in sheet.baselines.values()),
        filtered_fraction=1 - len(batch.training) / len(batch.sheets),
    )
