"""A success that was hardly expected is trained on for a few more steps.

One update seldom makes it likely enough to be sampled again, and by then the policy may have stopped trying.
"""

from msgspec import Struct

from qgre.domain.credit.sheet import Batch, Sheet
from qgre.domain.records import Lesson

SURPRISE = 0.85
"""How far a score must be above its baseline."""
LARGEST_SHARE = 3 / 8
"""Of a batch's size. The newest lessons stay."""


class Booking(Struct, array_like=True):
    lesson: Lesson
    until: int


class RehearsalState(Struct):
    bookings: list[Booking] = []


class Rehearsal:
    def __init__(self, steps: int) -> None:
        self._steps = steps
        self.state = RehearsalState()

    def __call__(self, batch: Batch) -> None:
        due = [booking for booking in self.state.bookings if booking.until >= batch.step]
        batch.lessons = [booking.lesson for booking in due]
        batch.metrics["rehearsed"] = len(due)
        later = [booking for booking in due if booking.until > batch.step]
        later += [Booking(_lesson(sheet), batch.step + self._steps) for sheet in batch.training if _surprised(sheet)]
        self.state.bookings = later[-max(1, round(LARGEST_SHARE * len(batch.sheets))) :]


def _surprised(sheet: Sheet) -> bool:
    """Not after a hint, nor when it was cut off: imitating that would teach the model to run on."""
    if sheet.draw.hints or sheet.rollout.completion.finish_reason != "stop" or max(sheet.token_advantages) <= 0:
        return False
    return any(sheet.weight(q) > 0 and score - sheet.baselines[q] > SURPRISE for q, score in sheet.scores.items())


def _lesson(sheet: Sheet) -> Lesson:
    """Without the punished tokens: nothing would stop their likelihood from falling further at every step."""
    advantages = tuple(max(advantage, 0.0) for advantage in sheet.token_advantages)
    return Lesson(sheet.rollout.context_ids, sheet.rollout.completion.token_ids, advantages)
