"""The study's tables, and its curves with the range over seeds.

python -m benchmarks.learning.summary FOLDER [--plot curves.png]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.learning.arms import COMPLETIONS_A_STEP, Arm, arms
from benchmarks.learning.study import SEEDS, Result, read_results
from benchmarks.learning.tasks import SKILLS, TASKS

COMMON_BUDGET = Arm({}).steps * COMPLETIONS_A_STEP
LONG_ARMS = ("grpo", "defaults", "recipe")
QUALITIES = ("q_kinetic", "q_potential", "q_hamiltonian", "q_dqdt", "q_dpdt", "q_consistency")


class Curve(NamedTuple):
    """One arm's reported seeds."""

    results: list[Result]

    @property
    def completions(self) -> list[int]:
        return [point["completions"] for point in self.results[0]["evaluations"]]

    def values(self, measure: str = "score") -> np.ndarray:
        """[seeds, evaluations]"""
        return np.array([[point[measure] for point in result["evaluations"]] for result in self.results])

    def cell(self, measure: str = "score", completions: int | None = None, digits: int = 2) -> str:
        """The mean over seeds, and their range; at the last evaluation unless told."""
        values = self.values(measure)[:, -1 if completions is None else self.completions.index(completions)]
        mean, low, high = (f"{value:.{digits}f}" for value in (values.mean(), values.min(), values.max()))
        return mean if low == high else f"{mean} ({low}–{high})"

    def reaches(self, score: float) -> str:
        """To two digits, as the tables show scores: a plateau's last thousandths are noise."""
        means = zip(self.completions, self.values().mean(0).round(2), strict=True)
        return next((f"{at:,}" for at, mean in means if mean >= round(score, 2)), "never")


Curves = dict[str, Curve]


def read_curves(folder: Path, task: str) -> Curves:
    reported = defaultdict(list)
    for trial, result in sorted(read_results(folder / f"{task}.jsonl").items()):
        if trial.seed in SEEDS:
            reported[trial.arm].append(result)
    if wrong := [arm for arm in arms(task) if tuple(result["seed"] for result in reported[arm]) != SEEDS]:
        raise SystemExit(f"{folder} must hold each of the seeds {SEEDS} once, but does not for {task}:{wrong[0]}.")
    return {arm: Curve(reported[arm]) for arm in arms(task)}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def ablation(curves: Curves) -> str:
    best = curves["grpo"].values().mean(0).max()
    header = "Arm", "Rate", f"Score at {COMMON_BUDGET:,}", f"Completions to {best:.2f}"
    return table(
        header,
        (
            (f"`{arm}`", f"{curve.results[0]['lr']:g}", curve.cell("score", COMMON_BUDGET), curve.reaches(best))
            for arm, curve in curves.items()
        ),
    )


def last(curves: Curves, measures: Iterable[str]) -> str:
    header = f"At {next(iter(curves.values())).completions[-1]:,}", *(f"`{arm}`" for arm in curves)
    return table(header, ((name, *(curve.cell(name) for curve in curves.values())) for name in measures))


def lengths(curves: Curves) -> str:
    rows = ((f"`{arm}`", curve.cell("tokens", digits=0), curve.cell()) for arm, curve in curves.items())
    return table(("Arm", "Tokens", "Score"), rows)


def tables(folder: Path) -> list[str]:
    mechanics, hypergraph, padded = (read_curves(folder, task) for task in TASKS)
    return [
        last({arm: mechanics[arm] for arm in LONG_ARMS}, ("score", "perfect", *QUALITIES, *SKILLS)),
        ablation(mechanics),
        last(hypergraph, ("score", "perfect", "q_nodes", "q_edges", "q_incidences", "q_consistency")),
        lengths(padded),
    ]


def plot(folder: Path, path: Path) -> None:
    mechanics, hypergraph, padded = (read_curves(folder, task) for task in TASKS)
    panels = {
        "Eight Hamiltonian families": ({arm: mechanics[arm] for arm in LONG_ARMS}, "score"),
        "The other arms": ({arm: curve for arm, curve in mechanics.items() if arm not in LONG_ARMS}, "score"),
        "Hypergraph": (hypergraph, "score"),
        "Padded answers": (padded, "tokens"),
    }
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    for index, (title, (curves, measure)) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(2, 2, index, title=title, xlabel="Completions", ylabel=f"Held-out {measure}")
        for arm, curve in curves.items():
            values = curve.values(measure)
            axes.plot(curve.completions, values.mean(0), label=arm)
            axes.fill_between(curve.completions, values.min(0), values.max(0), alpha=0.15)
        axes.legend(ncols=1 + len(curves) // 7, fontsize="small")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    print(*tables(options.folder), sep="\n\n")
    if options.plot:
        plot(options.folder, options.plot)
