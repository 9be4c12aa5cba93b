"""Frontier amplification: the qualities that hold a tier back count for more."""

from msgspec import Struct

from qgre.domain.credit.sheet import Batch


class Frontier(Struct, frozen=True):
    amplification: float

    def __call__(self, batch: Batch) -> None:
        for sheet in batch.sheets:
            for quality in sheet.advantages:
                if quality in sheet.draw.placement.frontier:
                    sheet.advantages[quality] *= 1 + self.amplification
