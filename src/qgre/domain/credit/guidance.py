"""Guidance: the answer starts with a part of a worked solution, and the model learns to write the rest.

As in AdaBack (arXiv 2506.18110), the part shrinks as the model succeeds. Its size is kept for a family and not for a
prompt, so that it is found within a few steps even if no prompt is drawn twice.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from qgre.domain.credit.samples import TOTAL, Sample, SampleBatch, clamp, families, named_family
from qgre.domain.perfect import is_perfect
from qgre.domain.records import Draw, Prefix, Prompt, Replay, TokenIds
from qgre.domain.reports import Notice
from qgre.domain.settings import GuidanceConfig

Beginning = Callable[[Prompt, float], TokenIds]
"""That share of the prompt's solution, never all of it. Empty if it has none."""

LEVELS = 16
"""A prefix of level k holds between k and k + 1 sixteenths of its solution. Level 0 is no prefix."""
SPREAD = 3
"""Prefixes are drawn from this many levels under a family's ceiling, because its prompts are not equally hard."""
RATE = 4.0
"""The levels that a ceiling moves in a step, for each unit by which the success rate misses its target."""
FULL_EVIDENCE = 8
"""With fewer rollouts than this, it moves less."""
PATIENCE = 256
"""Failures in a row at the highest ceiling that show that the reward does not accept the solutions."""

_START, _HIGHEST = (LEVELS + SPREAD) / 2, LEVELS + SPREAD - 1.0


class GuidanceState(Struct):
    ceilings: dict[str, float] = {}
    """By family."""
    hopeless: int = 0


class Guidance:
    def __init__(self, config: GuidanceConfig, beginning: Beginning, family_column: str | None) -> None:
        self._config = config
        self._beginning = beginning
        self._family_column = family_column
        self.state = GuidanceState()

    def offer(self, draws: Sequence[Draw], rng: Random) -> list[Draw]:
        """All samples of a group get the same prefix."""
        groups = {draw.group: draw for draw in draws}
        prefixes = {group: self._choose(draw, rng) for group, draw in groups.items()}
        return [replace(draw, prefix=prefixes[draw.group]) for draw in draws]

    def __call__(self, batch: SampleBatch) -> None:
        outcomes: dict[str, list[bool]] = defaultdict(list)
        for sample in batch.samples:
            # Near the floor, rollouts without a prefix are among those that the ceiling brings.
            if sample.draw.prefix or (not sample.draw.hints and self._ceiling(self._family(sample.draw)) < SPREAD):
                outcomes[self._family(sample.draw)].append(_succeeded(sample, batch.perfect_reward))
        for family, successes in outcomes.items():
            batch.notices += self._watch(family, successes)
            shortfall = self._config.target_success * len(successes) - sum(successes)
            moved = self._ceiling(family) + RATE * shortfall / max(len(successes), FULL_EVIDENCE)
            self.state.ceilings[family] = clamp(moved, 0.0, _HIGHEST)
        levels = [sample.draw.prefix.level for sample in batch.samples if sample.draw.prefix]
        batch.metrics["prefix_share"] = (sum(levels) / len(levels) + 0.5) / LEVELS if levels else 0.0

    def _choose(self, draw: Draw, rng: Random) -> Prefix | None:
        level = min(int(self._ceiling(self._family(draw)) - SPREAD * rng.random()), LEVELS - 1)
        if draw.hints or level < 1 or rng.random() < self._config.unaided_share:
            return None
        token_ids = self._beginning(draw.prompt, (level + rng.random()) / LEVELS)
        return Prefix(token_ids, level) if token_ids else None

    def _watch(self, family: str, successes: Sequence[bool]) -> list[Notice]:
        before = self.state.hopeless
        if before < PATIENCE and self._ceiling(family) == _HIGHEST:
            self.state.hopeless = 0 if any(successes) else before + len(successes)
        text = (
            "No answer is perfect, even after nearly all of its solution, so guidance cannot fade. Check with `qgre "
            f"score` that the reward accepts the texts in {self._config.solution_column!r}, or set "
            "training.perfect_reward to what they earn."
        )
        return [Notice(text, "warning")] if before < PATIENCE <= self.state.hopeless else []

    def _ceiling(self, family: str) -> float:
        return self.state.ceilings.get(family, _START)

    def _family(self, draw: Draw) -> str:
        return families(named_family(draw.prompt, self._family_column), draw.placement)[0]


class PrefixTransfer(Struct, frozen=True):
    """A prefix that led to a perfect answer is imitated, once for each group.

    Otherwise the model learns only how answers end, and the prefix stops fading at a token that it never guesses.
    """

    advantage: float

    def __call__(self, batch: SampleBatch) -> None:
        for group in batch.groups():
            context, count = group[0].scored.rollout.context_ids, len(group[0].draw.prefix_ids)
            if count and any(_succeeded(sample, batch.perfect_reward) for sample in group):
                batch.replays.append(Replay(context[:-count], context[-count:], (self.advantage,) * count))


def _succeeded(sample: Sample, perfect: float | None) -> bool:
    """Partial credit is no success: a prefix earns some by itself. In an early phase, the active qualities decide."""
    if sample.draw.placement.frontier:
        scores = sample.raw_scores.items()
        return all(is_perfect(score, sample.range(q).high) for q, score in scores if sample.weight(q) > 0)
    return is_perfect(sample.reward, sample.range(TOTAL).high if perfect is None else perfect)
