"""Which tokens get each quality's advantage."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from qgre.domain.credit.samples import Sample, SampleBatch
from qgre.domain.credit.segments import step_label
from qgre.domain.credit.spans import Run, merged, runs_of, text_length


def own_spans(batch: SampleBatch) -> None:
    for sample in batch.samples:
        for quality in sample.raw_scores:
            if runs := runs_of(sample.scored.grade.spans.get(quality, ()), sample.rollout):
                sample.owned[quality] = runs


class OwnRegions(Struct, frozen=True):
    """Gives each quality that has no tokens yet the regions of its steps."""

    step_qualities: Mapping[int, Sequence[str]]
    step_region_map: Mapping[int, int]
    ties: Mapping[str, int]

    def __call__(self, batch: SampleBatch) -> None:
        for sample in batch.samples:
            for quality in sample.raw_scores:
                if quality not in sample.owned and (runs := self._runs(sample, quality)):
                    sample.owned[quality] = runs

    def labels(self, quality: str) -> list[str]:
        """The user's map goes before the segmenter's ties, and those before the step's own number."""
        steps = [step for step, qualities in self.step_qualities.items() if quality in qualities] or [1]
        return [step_label(self.step_region_map.get(step, self.ties.get(quality, step))) for step in steps]

    def _runs(self, sample: Sample, quality: str) -> list[Run]:
        labels = self.labels(quality)
        return merged((region.start, region.end) for region in sample.regions if region.label in labels)


def tokens_of(sample: Sample, quality: str) -> list[Run]:
    return sample.owned.get(quality) or [(0, text_length(sample.rollout))]


def surprisal(sample: Sample, quality: str) -> float:
    """Of the tokens that the quality owns, or else of all, in nats."""
    logprobs = sample.rollout.completion.logprobs
    return -sum(sum(logprobs[start:end]) for start, end in sample.owned.get(quality) or [(0, sample.length)])


def place_count(sample: Sample) -> int:
    """How many different sets of tokens the qualities own."""
    return len({tuple(tokens_of(sample, quality)) for quality in sample.raw_scores})


def pieces(sample: Sample) -> Iterator[tuple[int, list[str]]]:
    """The completion from first token to last, as (token count, owners). A quality of weight 0 owns nothing."""
    toggles: dict[int, set[str]] = {sample.length: set()}
    for quality in filter(sample.weight, sample.raw_scores):
        for run in tokens_of(sample, quality):
            for edge in run:
                toggles.setdefault(edge, set()).symmetric_difference_update((quality,))
    position, owners = 0, set[str]()
    for edge in sorted(toggles):
        if edge > position:
            # Sums run in the qualities' order, not a set's, so that every process rounds alike.
            yield edge - position, [quality for quality in sample.raw_scores if quality in owners]
        position = edge
        owners ^= toggles[edge]
