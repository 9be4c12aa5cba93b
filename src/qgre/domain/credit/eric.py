"""ERIC: tokens that the rest of the answer leans on, confident or early ones, are reinforced less."""

from collections.abc import Sequence
from math import exp

from msgspec import Struct

from qgre.domain.credit.sheet import Batch, Sheet


class Eric(Struct, frozen=True):
    strength: float
    by_entropy: bool
    position_decay: float
    """0 makes every position alike."""

    def needs_entropy(self, sheet: Sheet) -> bool:
        return self.by_entropy and _reinforced(sheet)

    def __call__(self, batch: Batch) -> None:
        strength = self.strength
        for sheet in filter(_reinforced, batch.sheets):
            pairs = zip(sheet.token_advantages, self._importance(sheet), strict=True)
            sheet.token_advantages = [a / (1 + strength * importance) if a > 0 else a for a, importance in pairs]

    def _importance(self, sheet: Sheet) -> Sequence[float]:
        length, decay = sheet.length, self.position_decay
        if not self.by_entropy:
            return [(1 - t / length) ** decay for t in range(length)]
        # 1 − h is exp(−entropy).
        return [exp(-entropy) * (1 - t / length) ** decay for t, entropy in enumerate(sheet.entropy)]


def _reinforced(sheet: Sheet) -> bool:
    """Asks the qualities, not the tokens, because with a critic the policy is read before tokens have advantages."""
    return sheet.trains and any(sheet.weight(q) * advantage > 0 for q, advantage in sheet.advantages.items())
