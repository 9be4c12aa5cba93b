"""A wrong answer is punished the more, the surer the model was of it.

The plain gradient favours what is already drawn often, until a few answers are given to everything and the others are
never tried again. With this penalty, a prompt's probability stays spread over the answers that may be right. A long
answer is never likely as a whole, and keeps the advantage that it had.
"""

from math import exp
from statistics import fmean

from msgspec import Struct

from qgre.domain.credit.ownership import surprisal
from qgre.domain.credit.samples import TOTAL, SampleBatch

_ROUNDING = 1e-9


class ConfidencePenalty(Struct, frozen=True):
    """For a reward that is trained on as one number. On a span that is always wrong it would only add noise."""

    weight: float

    def __call__(self, batch: SampleBatch) -> None:
        samples = batch.samples
        if any(set(sample.trained_on) != {TOTAL} for sample in samples):
            return
        shares = [sample.range(TOTAL).share(sample.scores[TOTAL]) for sample in samples]
        lowest, spread = min(shares), max(shares) - min(shares)
        # Only the lowest reward counts as wrong, so no answer can fall behind a worse one.
        penalties = [
            self.weight * spread * exp(-surprisal(sample, TOTAL)) if share < lowest + _ROUNDING else 0.0
            for sample, share in zip(samples, shares, strict=True)
        ]
        mean = fmean(penalties)
        for sample, penalty in zip(samples, penalties, strict=True):
            sample.advantages[TOTAL] -= penalty - mean
