"""A study's tables, and its curves with the range over seeds.

python -m benchmarks.learning.summary results.jsonl [--plot curves.png]
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.learning.study import SEEDS, Result, read_results
from benchmarks.learning.trial import Trial


class Curve(NamedTuple):
    completions: list[int]
    scores: np.ndarray
    """[seeds, evaluations]"""
    last: dict[str, float]
    """The mean over seeds of each measure of the last evaluation: qualities, families, `perfect` and `tokens`."""
    seconds: float

    def reaches(self, score: float) -> int | None:
        return next((at for at, mean in zip(self.completions, self.scores.mean(0), strict=True) if mean >= score), None)


def read_curves(path: Path) -> dict[Trial, Curve]:
    seeds = defaultdict(list)
    for trial, result in sorted(read_results(path).items()):
        if trial.seed in SEEDS:
            seeds[trial._replace(seed=0)].append(result)
    if len({(trial.task, trial.model) for trial in seeds}) != 1:
        raise SystemExit(f"{path} must hold the reported seeds of one task and one model.")
    return {trial: _curve(results) for trial, results in seeds.items()}


def _curve(results: list[Result]) -> Curve:
    runs = [result["evaluations"] for result in results]
    return Curve(
        [point["completions"] for point in runs[0]],
        np.array([[point["score"] for point in run] for run in runs]),
        {name: fmean(run[-1][name] for run in runs) for name in runs[0][-1] if name not in ("completions", "score")},
        fmean(result["seconds"] for result in results),
    )


def print_table(curves: dict[Trial, Curve]) -> None:
    bar = max((curve.scores.mean(0).max() for trial, curve in curves.items() if trial.arm == "grpo"), default=np.inf)
    print("| Arm | Rate | Seeds | Last score (range) | Seconds | Completions to GRPO's best |\n" + "|---" * 6 + "|")
    for trial, curve in curves.items():
        last, reached = curve.scores[:, -1], curve.reaches(bar)
        print(
            f"| {trial.arm} | {trial.lr:g} | {len(last)} | {last.mean():.2f} ({last.min():.2f} to {last.max():.2f}) "
            f"| {curve.seconds:.0f} | {'never' if reached is None else f'{reached:,}'} |"
        )


def print_measures(curves: dict[Trial, Curve]) -> None:
    print(f"| At the end | {' | '.join(trial.arm for trial in curves)} |\n" + "|---" * (len(curves) + 1) + "|")
    for name in next(iter(curves.values())).last:
        print(f"| {name} | {' | '.join(f'{curve.last[name]:.2f}' for curve in curves.values())} |")


def plot(curves: dict[Trial, Curve], path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel="Completions", ylabel="Held-out score", ylim=(0, 1))
    for trial, curve in curves.items():
        axes.plot(curve.completions, curve.scores.mean(0), label=trial.arm)
        axes.fill_between(curve.completions, curve.scores.min(0), curve.scores.max(0), alpha=0.15)
    axes.legend()
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    print_table(found := read_curves(options.results))
    print()
    print_measures(found)
    if options.plot:
        plot(found, options.plot)
