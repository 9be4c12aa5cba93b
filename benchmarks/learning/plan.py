"""Which runs a study needs: an arm's rate is chosen, then its group size, and then it is run with other seeds."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.learning.arm import Arm, Settings, Trial
from benchmarks.runner import Result, read_results

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
TUNING_SEED = 0
"""It is not reported, because the choice biases it upwards."""
TIMING_SEED, TIMED_STEPS = 100, 12
"""Of the short run that has the device to itself."""

Results = Mapping[Trial, Result]


class Study(NamedTuple):
    tasks: tuple[str, ...]
    baselines: dict[str, Arm]
    contenders: dict[str, Arm]
    """Each gets a verdict."""
    verdict: Callable[[Any, str], list[Any]] | None = None
    """From the curves and a contender's name to its checks."""
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    steps: int = 64
    evaluate_every: int = 8
    seeds: tuple[int, ...] = (1, 2, 3)
    measure: str = "score"
    settings: Settings = {}  # noqa: RUF012  (never changed)
    timed: bool = False
    """Seconds come from a short run of each arm that has the device to itself."""
    pass_at: int | None = None
    overrides: tuple[str, ...] = ()

    @property
    def arms(self) -> dict[str, Arm]:
        return self.baselines | self.contenders


def results_in(folder: Path, tasks: Iterable[str]) -> Results:
    return {_trial_of(result): result for task in tasks for result in read_results(folder / f"{task}.jsonl")}


def trials_of(study: Study, task: str, name: str, results: Results) -> list[Trial]:
    """The first stage that `results` do not hold whole, or else the last: the runs that are reported."""
    arm = study.arms[name]
    groups = [(*study.overrides, f"algorithm.grpo.n={size}") for size in arm.groups] or [study.overrides]
    best = Trial(task, name, arm.rates[0], TUNING_SEED, arm.tuning_steps or study.steps, study.model, groups[0])
    for field, values in (("lr", arm.rates), ("overrides", groups)):
        if len(stage := [best._replace(**{field: value}) for value in values]) > 1:
            if any(trial not in results for trial in stage):
                return stage
            best = max(stage, key=lambda trial: _later_half(results[trial]))
    return [best._replace(seed=seed, steps=arm.steps or study.steps) for seed in study.seeds]


def timings_of(study: Study, trials: list[Trial]) -> list[Trial]:
    """The run that times a stage, if it is the reported one and needs any."""
    reported = study.timed and trials[0].seed != TUNING_SEED
    return [trials[0]._replace(seed=TIMING_SEED, steps=TIMED_STEPS)] if reported else []


def _trial_of(result: Result) -> Trial:
    return Trial(*map(result.get, Trial._fields))._replace(overrides=tuple(result["overrides"]))


def _later_half(result: Result) -> float:
    scores = [point["score"] for point in result["evaluations"]]
    return fmean(scores[len(scores) // 2 :])
