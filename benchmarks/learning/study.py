"""Trains each arm at several learning rates, then at its best one with three other seeds.

    python -m benchmarks.learning.study FOLDER [TASK[:ARM]]... [--workers 4]

Each finished run is one line of FOLDER/TASK.jsonl. Runs that are there already are not repeated, so a study can be
stopped and taken up again. `python -m benchmarks.learning.summary` reads the results.
"""

import argparse
import json
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from threading import Lock
from typing import Any

from benchmarks.learning.arms import arms
from benchmarks.learning.tasks import TASKS
from benchmarks.learning.trial import MODEL, Trial, run

TUNING_SEED, SEEDS = 0, (1, 2, 3)
"""The seed that chose a rate is not reported, because it is biased upwards."""

Result = dict[str, Any]

_FILES = Lock()


def read_results(path: Path) -> dict[Trial, Result]:
    with _FILES:
        lines = path.read_text().splitlines() if path.exists() else []
    return {_trial_of(result): result for result in map(json.loads, lines)}


def _trial_of(result: Result) -> Trial:
    return Trial(*(result[field] for field in Trial._fields))._replace(overrides=tuple(result["overrides"]))


def complete(trials: Sequence[Trial], path: Path, pool: Executor) -> dict[Trial, Result]:
    done = read_results(path)
    for finished in as_completed([pool.submit(run, trial) for trial in trials if trial not in done]):
        result = finished.result()
        with _FILES, path.open("a") as file:
            print(json.dumps(result), file=file)
        scores = " ".join(f"{point['score']:.2f}" for point in result["evaluations"])
        print("{task}:{arm}, lr {lr:g}, seed {seed}:".format_map(result), scores, flush=True)
    return read_results(path)


def study_arm(task: str, name: str, *, folder: Path, model: str, overrides: tuple[str, ...], pool: Executor) -> None:
    arm, path = arms(task)[name], folder / f"{task}.jsonl"
    tuning = [Trial(task, name, lr, TUNING_SEED, arm.tuning_steps, model, overrides) for lr in arm.rates]
    best = tuning[0]
    if len(tuning) > 1:
        results = complete(tuning, path, pool)
        best = max(tuning, key=lambda trial: _later_half(results[trial]))
    complete([best._replace(seed=seed, steps=arm.steps) for seed in SEEDS], path, pool)


def _later_half(result: Result) -> float:
    scores = [point["score"] for point in result["evaluations"]]
    return fmean(scores[len(scores) // 2 :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("chosen", nargs="*", default=list(TASKS), metavar="TASK[:ARM]", help="all if none is named")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--workers", type=int, default=4, help="runs that share the device")
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY.PATH=VALUE")
    options = parser.parse_intermixed_args()
    known = {f"{task}:{name}": (task, name) for task in TASKS for name in arms(task)}
    if unknown := set(options.chosen) - {*known, *TASKS}:
        parser.error(f"there is no {min(unknown)}; the arms are {', '.join(known)}")
    chosen = dict.fromkeys(arm for name in options.chosen for key, arm in known.items() if name in (key, arm[0]))
    options.folder.mkdir(parents=True, exist_ok=True)
    # Only enough arms are open to keep the workers busy, so that a study which is stopped leaves whole ones.
    with (
        ProcessPoolExecutor(options.workers, get_context("spawn")) as pool,
        ThreadPoolExecutor(options.workers // 2 + 1) as open_arms,
    ):
        shared = {"folder": options.folder, "model": options.model, "overrides": tuple(options.overrides)}
        for arm in [open_arms.submit(partial(study_arm, *arm, **shared, pool=pool)) for arm in chosen]:
            arm.result()


if __name__ == "__main__":
    main()
