"""What a hinted rollout got right is also learnt with the hint taken away.

Reinforcing a hinted success alone teaches the model to copy hints. This teaches it to write the answer unaided.
"""

from msgspec import Struct

from qgre.domain.credit.ownership import pieces
from qgre.domain.credit.sheet import Batch, Sheet
from qgre.domain.hinting import echoes


class HintTransfer(Struct, frozen=True):
    advantage: float
    threshold: float

    def __call__(self, batch: Batch) -> None:
        for sheet in batch.sheets:
            if echoes(sheet.rollout):  # it would teach the model to make up hints
                continue
            if any(sheet.marks.get(quality, self.threshold - 1) >= self.threshold for quality in sheet.draw.hints):
                tokens = self._right_tokens(sheet)
                sheet.transfer = tokens if any(tokens) else None

    def _right_tokens(self, sheet: Sheet) -> tuple[float, ...]:
        """A token is right when all its owners are; one without owners, when every quality is and the answer ended.

        So is the place of a hinted success, or any quality that was left out, and so owns every token, would veto it.
        """
        right = {quality for quality, mark in sheet.marks.items() if mark >= self.threshold}
        located = right & sheet.draw.hints.keys() & sheet.owned.keys()
        whole = right.issuperset(sheet.marks) and sheet.rollout.completion.finish_reason == "stop"
        tokens: list[float] = []
        for count, owners in pieces(sheet):
            learnt = (right.issuperset(owners) or located.intersection(owners)) if owners else whole
            tokens += [self.advantage if learnt else 0.0] * count
        return tuple(tokens)
