"""`min_completion_tokens`: saying nothing must never be the safe answer."""

from msgspec import Struct

from qgre.domain.credit.sheet import Batch, Sheet

CEILING = -0.1
"""A score of 0 alone stops hurting once the baseline, or the whole group, has sunk to 0 as well."""


class ShortCompletions(Struct, frozen=True):
    min_tokens: int
    scale: float

    def fail(self, batch: Batch) -> None:
        short = self._short(batch)
        batch.metrics["short_fraction"] = len(short) / len(batch.sheets)
        for sheet in short:
            sheet.reward = 0.0
            sheet.marks = dict.fromkeys(sheet.marks, 0.0)
            sheet.scores = dict(sheet.marks)

    def penalise(self, batch: Batch) -> None:
        for sheet in self._short(batch):
            sheet.token_advantages = [min(advantage, CEILING * self.scale) for advantage in sheet.token_advantages]
            sheet.trains = True

    def _short(self, batch: Batch) -> list[Sheet]:
        return [sheet for sheet in batch.sheets if sheet.length < self.min_tokens]
