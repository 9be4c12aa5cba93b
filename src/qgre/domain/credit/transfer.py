"""What a hinted rollout got right is also learnt with the hint taken away.

Reinforcing a hinted success alone teaches the model to copy hints. This teaches it to write the answer unaided.
"""

from typing import Literal

from msgspec import Struct

from qgre.domain.credit.ownership import pieces
from qgre.domain.credit.samples import Sample, SampleBatch
from qgre.domain.hinting import echoes


class HintTransfer(Struct, frozen=True):
    advantage: float
    threshold: float | Literal["auto"]
    spares_locked: bool
    """In an early phase, tokens without an owner may belong to a locked quality, and are not imitated."""

    def __call__(self, batch: SampleBatch) -> None:
        for sample in batch.samples:
            if sample.masked or echoes(sample.rollout):  # imitating an echo would teach the model to make up hints
                continue
            right = sample.passed(self.threshold)
            if right & sample.draw.hints.keys():
                tokens = self._right_tokens(sample, right)
                sample.transfer = tokens if any(tokens) else None

    def _right_tokens(self, sample: Sample, right: set[str]) -> tuple[float, ...]:
        """A token is right when all its owners are; one without owners, when every quality is and the answer ended.

        The tokens of a hinted quality that succeeded are always right. A quality that the answer never attempted has
        no span and so owns every token, and would otherwise rule them all out.
        """
        located = right & sample.draw.hints.keys() & sample.owned.keys()
        judged = not (self.spares_locked and sample.draw.placement.frontier)
        whole = judged and right.issuperset(sample.raw_scores) and sample.rollout.completion.finish_reason == "stop"
        tokens: list[float] = []
        for count, owners in pieces(sample):
            learnt = (right.issuperset(owners) or located.intersection(owners)) if owners else whole
            tokens += [self.advantage if learnt else 0.0] * count
        return tuple(tokens)
