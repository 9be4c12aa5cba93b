"""Three pressures towards shorter answers. They change what advantages see, never the logged scores."""

from collections.abc import Callable, Iterable
from math import copysign
from statistics import fmean

from msgspec import Struct

from qgre.domain.credit.sheet import Batch, Sheet, clamp
from qgre.domain.reports import Notice

CORRECT = 1 - 1e-6
WARNING_INTERVAL = 100


class Lengths(Struct, array_like=True, gc=False):
    """What is known of one problem's completions."""

    total: int = 0
    count: int = 0
    shortest_correct: int | None = None
    best_wrong: float | None = None

    def add(self, sheet: Sheet) -> None:
        self.total += sheet.length
        self.count += 1
        if sheet.reward >= CORRECT:
            self.shortest_correct = min(sheet.length, self.shortest_correct or sheet.length)
        elif self.best_wrong is None or sheet.reward > self.best_wrong:
            self.best_wrong = sheet.reward


Yardsticks = Callable[[Batch], Iterable[tuple[Sheet, Lengths]]]
"""Pairs each rollout with the lengths that it is compared to, its own among them."""


def within_groups(batch: Batch) -> list[tuple[Sheet, Lengths]]:
    pairs = []
    for group in batch.groups():
        lengths = Lengths()
        for sheet in group:
            lengths.add(sheet)
            pairs.append((sheet, lengths))
    return pairs


class LengthsState(Struct):
    unhinted: dict[str, Lengths] = {}
    hinted: dict[str, Lengths] = {}


class AcrossVisits:
    """A group of one has nothing to be compared to, so SPO remembers each prompt's earlier completions."""

    def __init__(self) -> None:
        self.state = LengthsState()

    def __call__(self, batch: Batch) -> list[tuple[Sheet, Lengths]]:
        pairs = []
        for sheet in batch.sheets:
            known = self.state.hinted if sheet.draw.hints else self.state.unhinted
            lengths = known.setdefault(sheet.draw.prompt.id, Lengths())
            lengths.add(sheet)
            pairs.append((sheet, lengths))
        return pairs


class BrevityBonus:
    def __init__(self, yardsticks: Yardsticks, floor: float) -> None:
        self._yardsticks = yardsticks
        self._floor = floor
        self._quiet_until = 0

    def __call__(self, batch: Batch) -> None:
        overtaken = []
        for sheet, lengths in self._yardsticks(batch):
            if sheet.reward >= CORRECT and lengths.shortest_correct:
                factor = max(lengths.shortest_correct / sheet.length, self._floor)
                _scale(sheet, factor)
                if lengths.best_wrong is not None and factor * sheet.reward < lengths.best_wrong:
                    overtaken.append(lengths.best_wrong)
        batch.metrics["brevity_inversions"] = len(overtaken)
        if overtaken and batch.step >= self._quiet_until:
            self._quiet_until = batch.step + WARNING_INTERVAL
            text = (
                f"brevity_bonus ranked a long correct answer below a wrong one that scored {max(overtaken):.3g}. "
                "Set algorithm.length_shaping_floor above the best score that a wrong answer can get."
            )
            batch.notices.append(Notice(text, "warning"))


class Gr3(Struct, frozen=True):
    yardsticks: Yardsticks
    alpha: float

    def __call__(self, batch: Batch) -> None:
        for sheet, lengths in self.yardsticks(batch):
            _scale(sheet, 1 / (1 + self.alpha * sheet.length * lengths.count / lengths.total))


class LengthPenalty(Struct, frozen=True):
    """Acts on the advantage: added to the loss, a length is a constant with no gradient."""

    coef: float
    threshold: float

    def __call__(self, batch: Batch) -> None:
        acts = fmean(clamp(sheet.reward, 0.0, 1.0) for sheet in batch.sheets) > self.threshold
        batch.metrics["length_penalty_active"] = float(acts)
        if not acts:
            return
        mean_length = fmean(sheet.length for sheet in batch.sheets)
        for sheet in batch.sheets:
            penalty = self.coef * sheet.length / mean_length
            for quality in sheet.advantages:
                # A negative weight turns the quality's advantage round, and must not turn the penalty into a prize.
                sheet.advantages[quality] -= copysign(penalty, sheet.weight(quality))


def _scale(sheet: Sheet, factor: float) -> None:
    """A negative score is divided instead, or length would soften a penalty."""
    sheet.scores = {q: score * factor if score >= 0 else score / factor for q, score in sheet.scores.items()}
