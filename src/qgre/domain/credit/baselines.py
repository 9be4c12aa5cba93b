"""What every remembered baseline shares: its samples, its ageing, and the advantage it gives."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msgspec import Struct

from qgre.domain.credit.sheet import Batch, Sheet
from qgre.domain.records import Draw, Expected, Placement, Prompt
from qgre.domain.settings import SpoConfig

UNHINTED = "unhinted"

Forecast = Callable[[Prompt, Placement], Sequence[float]]
"""The unhinted score that each active quality is expected to get. It may lie outside [0, 1]."""


class Sample(Struct, frozen=True, gc=False):
    """One quality's score in one rollout."""

    draw: Draw
    quality: str
    score: float

    @property
    def ledger(self) -> str:
        """Scores earned with help are kept apart, and a quality's own hint helps it more than another's does."""
        if not self.draw.hints:
            return UNHINTED
        return "hinted" if self.quality in self.draw.hints else "assisted"


class Baselines(Protocol):
    state: Any

    def observe(self, samples: Sequence[Sample], step: int) -> list[float]:
        """Each sample's baseline, which its own score has not entered; then learn from them all."""
        ...

    def forecaster(self) -> Forecast:
        """For the next step only. A draw calls it hundreds of times, so it may keep what prompts have in common."""
        ...


class SingleStream(Struct, frozen=True):
    """SPO (arXiv 2509.13232): a score is measured against what the past leads one to expect."""

    baselines: Baselines
    config: SpoConfig

    def __call__(self, batch: Batch) -> None:
        places = [(sheet, quality) for sheet in batch.sheets for quality in sheet.scores]
        samples = [Sample(sheet.draw, quality, sheet.scores[quality]) for sheet, quality in places]
        for (sheet, quality), baseline in zip(places, self.baselines.observe(samples, batch.step), strict=True):
            sheet.baselines[quality] = baseline
            sheet.advantages[quality] = advantage(sheet, quality, self.config)


class Outlook(Struct, frozen=True):
    """How well a prompt is expected to go, for priority sampling."""

    baselines: Baselines
    prior: float

    def record(self, batch: Batch) -> None:
        """For runs whose advantages keep no baseline of the raw scores."""
        unhinted = (sheet for sheet in batch.sheets if not sheet.draw.hints)
        samples = [Sample(sheet.draw, quality, mark) for sheet in unhinted for quality, mark in sheet.marks.items()]
        self.baselines.observe(samples, batch.step)

    def expectation(self) -> Expected:
        forecast = self.baselines.forecaster()

        def expected(prompt: Prompt, placement: Placement) -> float:
            values = forecast(prompt, placement) or [self.prior]
            # `clamp`, written out: a draw clamps thousands of values, and the calls would take much of its time.
            return sum([0.0 if value < 0 else value if value < 1 else 1.0 for value in values]) / len(values)

        return expected


def advantage(sheet: Sheet, quality: str, config: SpoConfig) -> float:
    score = sheet.scores[quality]
    return score - sheet.baselines[quality] + config.aspiration_beta * (score - config.aspiration_target)


def freshness(gap: int, window: int) -> float:
    """The share of an estimate that is still believed after `gap` steps without a visit."""
    return 0.9 ** (gap / window) if 0 < window < gap else 1.0
