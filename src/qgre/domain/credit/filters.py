"""Rollouts with too little signal to pay for a training pass."""

from msgspec import Struct

from qgre.domain.credit.sheet import Batch, Sheet

_ROUNDING = 1e-12


class SkipQuietRollouts(Struct, frozen=True):
    threshold: float

    def __call__(self, batch: Batch) -> None:
        for sheet in batch.sheets:
            sheet.trains = _signal(sheet) >= self.threshold


def skip_quiet_groups(batch: Batch) -> None:
    for group in batch.groups():
        trains = any(_signal(sheet) > _ROUNDING for sheet in group)
        for sheet in group:
            sheet.trains = trains


def _signal(sheet: Sheet) -> float:
    return max(max(sheet.token_advantages), -min(sheet.token_advantages))
