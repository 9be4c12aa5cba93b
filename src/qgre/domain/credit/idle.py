"""Whether some options can act depends on the data or the reward, which the config alone cannot tell."""

from collections.abc import Callable

from qgre.domain.credit.columns import column
from qgre.domain.credit.ownership import place_count
from qgre.domain.credit.samples import Sample, SampleBatch
from qgre.domain.reports import Notice

PATIENCE = 5


class IdleWarning:
    """Warns once if no rollout of the first few batches gave an option anything to work on."""

    def __init__(self, has_work: Callable[[Sample], bool], text: str) -> None:
        self._has_work = has_work
        self._text = text
        self._batches_left = PATIENCE

    def __call__(self, batch: SampleBatch) -> None:
        if not self._batches_left:
            return
        if any(map(self._has_work, batch.samples)):
            self._batches_left = 0
            return
        self._batches_left -= 1
        if not self._batches_left:
            batch.notices.append(Notice(self._text, "warning"))


def needs_column(key: str, name: str) -> IdleWarning:
    return IdleWarning(
        lambda sample: column(sample.draw.prompt.metadata, name) is not None,
        f"{key} names the column {name!r}, which no prompt so far has. Check its spelling and data.metadata_columns.",
    )


def needs_probes() -> IdleWarning:
    return IdleWarning(
        lambda sample: bool(sample.features),
        "vprm.enabled has had no effect so far: no completion had vprm.spo_fallback_min_regions regions. "
        "Return spans from the reward, choose a segmenter, or lower that number.",
    )


def needs_turns() -> IdleWarning:
    return IdleWarning(
        lambda sample: len(sample.rollout.turns) > 1,
        "algorithm.turn_credit has had no effect so far: the model took only one turn in each episode. "
        "If it should call a tool, show it a worked call in the prompt.",
    )


def needs_spans() -> IdleWarning:
    return IdleWarning(
        lambda sample: bool(sample.owned),
        "algorithm.spo.exploration_bonus has had no effect so far: no quality had a span of its own. "
        "Return spans from the reward, or choose a segmenter.",
    )


def needs_places(key: str) -> IdleWarning:
    return IdleWarning(
        _has_places,
        f"{key} has had no effect so far: all qualities owned the same tokens, so those all got the same "
        "advantage. Check the reward's scored_spans, algorithm.step_qualities and the segmenter.",
    )


def _has_places(sample: Sample) -> bool:
    """One place is enough while a later phase has more qualities to add."""
    return place_count(sample) > 1 or bool(sample.owned and sample.draw.placement.frontier)
