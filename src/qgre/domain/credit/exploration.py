"""Where a quality hardly ever succeeds, its span is kept uncertain until a right one is drawn.

Such a span has no advantage, since it is always wrong. It sharpens along with the answers that the model gets right,
and soon nothing else is tried. Only an answer's first wrong span is loosened: the later ones may just follow from it.
"""

from msgspec import Struct

from qgre.domain.credit.ownership import pieces, surprisal
from qgre.domain.credit.samples import Sample, SampleBatch

STUCK = 0.1
"""A baseline under this share of its range."""
ENOUGH = 2.0
"""In nats. A span that costs more is varied already, so the bonus cannot turn it into noise."""
SUREST = 0.02
"""Entropy's gradient vanishes as a span becomes certain. The bonus grows to make up for it, down to this surprisal."""
REASONING = 8.0
"""In nats, of unowned text. An answer that follows so much varies with it, and should be sure given it."""


class Exploration(Struct, frozen=True):
    weight: float

    def __call__(self, batch: SampleBatch) -> None:
        explored = 0
        for sample in batch.samples:
            quality = None if sample.masked else _stuck_at(sample)
            if quality is not None and (shortfall := ENOUGH / (surprisal(sample, quality) + SUREST) - 1) > 0:
                _loosen(sample, quality, self.weight * shortfall)
                explored += 1
        batch.metrics["explored_fraction"] = explored / len(batch.samples)


def _stuck_at(sample: Sample) -> str | None:
    """The quality of the first wrong span, if it was expected to fail and follows no reasoning."""
    passed = sample.passed("auto")
    wrong = (quality for quality in sample.owned if sample.weight(quality) > 0 and quality not in passed)
    first = min(wrong, key=lambda quality: sample.owned[quality][0][0], default=None)
    if first is None or sample.range(first).share(sample.baselines[first]) >= STUCK:
        return None
    return first if _unowned_surprisal(sample, before=first) < REASONING else None


def _unowned_surprisal(sample: Sample, before: str) -> float:
    """A quality without a span owns the whole text, which does not count as owning it here."""
    logprobs, position, nats = sample.rollout.completion.logprobs, 0, 0.0
    for count, owners in pieces(sample):
        if before in owners:
            break
        if not any(quality in sample.owned for quality in owners):
            nats -= sum(logprobs[position : position + count])
        position += count
    return nats


def _loosen(sample: Sample, quality: str, bonus: float) -> None:
    """The rollout is trained on even if a filter found no advantage in it."""
    bonuses = list(sample.entropy_bonus or (0.0,) * sample.length)
    for start, end in sample.owned[quality]:
        bonuses[start:end] = [earlier + bonus for earlier in bonuses[start:end]]
    sample.entropy_bonus, sample.trains = tuple(bonuses), True
