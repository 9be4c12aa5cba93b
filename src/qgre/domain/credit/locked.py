"""In an early phase, the rest of an answer is credited by the qualities that are still locked.

Nothing else judges what follows the active qualities' tokens. It would decay or be dropped, and when the next phase
opened there would be no attempt left to learn from.
"""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from msgspec import Struct

from qgre.domain.credit.samples import LARGEST_SCORE, Sample, SampleBatch, clamp
from qgre.domain.records import Placement


class LockedCredit(Struct, frozen=True):
    weight: float

    def __call__(self, batch: SampleBatch) -> None:
        alike: dict[tuple[Placement, bool], list[Sample]] = defaultdict(list)
        for sample in batch.samples:
            some_locked = len(sample.raw_scores) < len(sample.scored.grade.scores)
            if some_locked and sample.owned.keys() >= sample.raw_scores.keys():
                alike[sample.draw.placement, sample.draw.aided].append(sample)
        for samples in alike.values():
            for sample, advantage in zip(samples, _advantages(samples), strict=True):
                end = max(runs[-1][1] for runs in sample.owned.values())
                rest = [self.weight * advantage] * (sample.length - end)
                sample.token_advantages = [*sample.token_advantages[:end], *rest]


def _locked(sample: Sample) -> dict[str, float]:
    scores = sample.scored.grade.scores.items()
    return {q: clamp(score, -LARGEST_SCORE, LARGEST_SCORE) for q, score in scores if q not in sample.raw_scores}


def _advantages(samples: list[Sample]) -> Iterator[float]:
    """Each score is measured against these samples' mean, as a share of their spread, so units do not matter."""
    rows = [_locked(sample) for sample in samples]
    columns: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        for quality, score in row.items():
            columns[quality].append(score)
    means = {quality: fmean(scores) for quality, scores in columns.items()}
    spreads = {quality: max(scores) - min(scores) for quality, scores in columns.items()}
    for sample, row in zip(samples, rows, strict=True):
        shares = {q: (score - means[q]) / spreads[q] if spreads[q] else 0.0 for q, score in row.items()}
        yield sample.mean(shares, shares)
