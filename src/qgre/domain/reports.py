"""What a run tells its logs and displays."""

from typing import Literal

from msgspec import Struct

from qgre.domain.records import Credit, Scored


class Notice(Struct, frozen=True):
    text: str
    level: Literal["info", "milestone", "warning"] = "info"
    """A milestone is an unlock, a regression or a new phase."""


class SkillStatus(Struct, frozen=True):
    name: str
    state: Literal["locked", "training", "mastered"]
    mastery: float | None
    prerequisites: tuple[str, ...] = ()


class TierStatus(Struct, frozen=True):
    name: str | None
    """None for the prompts that belong to no tier."""
    open: bool
    phase: int
    mastery: float | None
    stagnant: bool = False


class CurriculumStatus(Struct, frozen=True):
    skills: tuple[SkillStatus, ...] = ()
    tiers: tuple[TierStatus, ...] = ()
    phases: int = 1


class UpdateReport(Struct, frozen=True):
    outcome: Literal["applied", "empty", "non_finite"]
    """Weights and optimizer are untouched unless it is `applied`."""
    logprob_gap: float | None = None
    """Mean absolute difference between the sampler's and the trainer's log-probabilities, before the update."""
    metrics: dict[str, float] = {}
    notices: tuple[Notice, ...] = ()


class RunStarted(Struct, frozen=True):
    done_steps: int
    total_steps: int


class StepReport(Struct, frozen=True):
    step: int
    """Counted from 1."""
    credit: tuple[Credit, ...]
    metrics: dict[str, float]
    """Names are lower-case SQL identifiers. `score_<quality>` is a quality's mean, `seconds` the step's time."""
    curriculum: CurriculumStatus = CurriculumStatus()
    notices: tuple[Notice, ...] = ()


class Estimate(Struct, frozen=True):
    """A held-out mean with its 95% interval."""

    group: str
    """`all`, `skill:<name>` or `tier:<name>`."""
    measure: str
    """`reward`, `perfect`, `pass@<k>` or a quality."""
    mean: float
    low: float
    high: float
    prompts: int


class Evaluation(Struct, frozen=True):
    step: int
    estimates: tuple[Estimate, ...]
    untrained: tuple[Estimate, ...] = ()
    """The same estimates before any training; empty at step 0."""
    rollouts: tuple[Scored, ...] = ()


Event = RunStarted | StepReport | Evaluation | Notice
