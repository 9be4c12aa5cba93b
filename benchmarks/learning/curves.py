"""Held-out scores against what was spent, over an arm's reported seeds."""

from collections.abc import Iterable, Sequence
from math import inf
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.learning.plan import Study, results_in, timings_of, trials_of
from benchmarks.runner import Result


class Curve(NamedTuple):
    results: list[Result]
    timing: Result | None = None
    """A short run that had the device to itself."""

    @property
    def completions(self) -> list[int]:
        longest = max((result["evaluations"] for result in self.results), key=len)
        return [point["completions"] for point in longest]

    def values(self, measure: str = "score") -> np.ndarray:
        """[seeds, evaluations]. A run that was stopped keeps its last value."""
        rows = [[point[measure] for point in result["evaluations"]] for result in self.results]
        return np.array([row + row[-1:] * (len(self.completions) - len(row)) for row in rows])

    def mean(self, measure: str = "score") -> np.ndarray:
        return self.values(measure).mean(0)

    @property
    def seconds(self) -> np.ndarray:
        """At the pace of `timing`; or else the first seed's, which mean little if it shared the device."""
        if self.timing is None:
            return self.values("seconds")[0]
        last = self.timing["evaluations"][-1]
        return np.array(self.completions) * last["seconds"] / last["completions"]

    def cell(self, measure: str = "score", completions: int | None = None, digits: int = 2) -> str:
        """The mean over seeds, and their range; at the last evaluation unless told."""
        values = self.values(measure)[:, -1 if completions is None else self.completions.index(completions)]
        mean, low, high = (f"{value:.{digits}f}" for value in (values.mean(), values.min(), values.max()))
        return mean if low == high else f"{mean} ({low}–{high})"

    def cost(self, score: float, unit: str = "completions") -> float:
        """Of reaching `score` to two digits, as the tables show it: a plateau's last thousandths are noise."""
        reached = np.flatnonzero(self.mean().round(2) >= np.round(score, 2))
        return getattr(self, unit)[reached[0]] if len(reached) else inf


Curves = dict[str, dict[str, Curve]]
"""By task and arm."""


def read_curves(study: Study, folder: Path) -> Curves:
    """Of the arms that have a reported run, over the seeds that are there."""
    results = results_in(folder, study.tasks)
    curves: Curves = {task: {} for task in study.tasks}
    for task, by_arm in curves.items():
        for name in study.arms:
            trials = trials_of(study, task, name, results)
            done = [results[trial] for trial in trials if trial in results and trial.seed in study.seeds]
            timings = timings_of(study, trials)
            if done and all(trial in results for trial in timings):
                by_arm[name] = Curve(done, *(results[trial] for trial in timings))
    return curves


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def plot(panels: dict[str, tuple[dict[str, Curve], str]], path: Path) -> None:
    """For each title, its curves and their measure: the mean over seeds, with their range shaded."""
    from matplotlib.figure import Figure

    columns, rows = min(len(panels), 2), (len(panels) + 1) // 2
    figure = Figure(figsize=(5.5 * columns, 3.75 * rows), layout="constrained")
    for index, (title, (curves, measure)) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, index, title=title, xlabel="Completions", ylabel=f"Held-out {measure}")
        for number, (arm, curve) in enumerate(curves.items()):
            values = curve.values(measure)
            [line] = axes.plot(curve.completions, values.mean(0), "--" if number >= 10 else "-", label=arm)
            axes.fill_between(curve.completions, values.min(0), values.max(0), alpha=0.15, color=line.get_color())
        axes.legend(ncols=1 + len(curves) // 7, fontsize="small")
    figure.savefig(path, dpi=100)
