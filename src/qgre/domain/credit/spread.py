"""From an advantage per quality to an advantage per token."""

from msgspec import Struct

from qgre.domain.credit.ownership import pieces
from qgre.domain.credit.sheet import Batch, Sheet


class Spread(Struct, frozen=True):
    sequence_credit: float
    scale: float

    def __call__(self, batch: Batch) -> None:
        for sheet in batch.sheets:
            sheet.token_advantages = self._tokens(sheet)

    def _tokens(self, sheet: Sheet) -> list[float]:
        overall = sheet.mean(sheet.advantages, sheet.marks)
        tokens: list[float] = []
        for count, owners in pieces(sheet):
            own = sheet.mean(sheet.advantages, owners) if owners else overall
            tokens += [self.scale * (overall + (1 - self.sequence_credit) * (own - overall))] * count
        return tokens
