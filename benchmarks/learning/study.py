"""Trains each arm at several learning rates, then at its best one with three other seeds.

    python -m benchmarks.learning.study results.jsonl [--task hypergraph] [--arm grpo --arm family] [--workers 4]

Each finished run is one line of the results. Runs that are there already are not repeated, so a study can be stopped,
and spread over several days. `python -m benchmarks.learning.summary results.jsonl` reads them.
"""

import argparse
import json
from collections.abc import Iterable
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.learning import arms
from benchmarks.learning.tasks import TASKS
from benchmarks.learning.trial import Trial, run

RATES = (1e-4, 3e-4, 1e-3)
TUNING_SEED, SEEDS = 0, (1, 2, 3)
"""The seed that chose a rate is not reported, because it is biased upwards."""

Result = dict[str, Any]


def read_results(path: Path) -> dict[Trial, Result]:
    results = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {_trial_of(result): result for result in results}


def _trial_of(result: Result) -> Trial:
    return Trial(*(result[field] for field in Trial._fields))._replace(overrides=tuple(result["overrides"]))


def complete(trials: Iterable[Trial], path: Path, pool: Executor) -> dict[Trial, Result]:
    done = read_results(path)
    for finished in as_completed([pool.submit(run, trial) for trial in trials if trial not in done]):
        result = finished.result()
        with path.open("a") as file:
            print(json.dumps(result), file=file)
        print(f"{result['arm']}, lr {result['lr']:g}, seed {result['seed']}: {result['evaluations'][-1]['score']:.3f}")
    return read_results(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--task", choices=list(TASKS), default="hamiltonian")
    parser.add_argument("--arm", action="append", default=[], help="all of the task's if unset")
    parser.add_argument("--steps", type=int, default=128)
    parser.add_argument("--workers", type=int, default=4, help="runs that share the device")
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY.PATH=VALUE")
    options = parser.parse_args()
    known = arms.arms(options.task)
    if unknown := set(options.arm) - set(known):
        parser.error(f"{options.task} has no arm {min(unknown)}; it has {', '.join(known)}")
    tuning = [
        [Trial(options.task, arm, lr, TUNING_SEED, options.steps, overrides=tuple(options.overrides)) for lr in RATES]
        for arm in options.arm or known
    ]
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        tuned = complete([trial for trials in tuning for trial in trials], options.results, pool)
        areas = {trial: fmean(point["score"] for point in result["evaluations"]) for trial, result in tuned.items()}
        best = [max(trials, key=areas.__getitem__) for trials in tuning]
        complete([trial._replace(seed=seed) for trial in best for seed in SEEDS], options.results, pool)


if __name__ == "__main__":
    main()
