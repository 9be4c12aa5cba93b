"""The tables of the manual that come from this study, and then the runs that chose the rate.

python -m benchmarks.defaults.summary FOLDER
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.learning.curves import table
from benchmarks.runner import Result, read_results


def grouped(results: list[Result], key: Callable[[Result], Hashable]) -> dict[Any, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(sorted(groups.items()))


def scores(runs: list[Result]) -> str:
    """Each seed's last held-out score."""
    return ", ".join(f"{run['heldout'][-1]:.2f}" for run in sorted(runs, key=lambda run: run["seed"]))


def untrained(runs: list[Result]) -> str:
    return f"{fmean(run['heldout'][0] for run in runs):.2f}"


def by_command(results: list[Result]) -> str:
    rows = ((base, untrained(runs), scores(runs)) for base, runs in grouped(results, lambda run: run["base"]).items())
    return table(("Base", "Untrained", "After 4,096 completions, by seed"), rows)


def rates(results: list[Result]) -> str:
    rows = (
        (model.removesuffix("-Instruct"), f"{runs[0]['completions']:,}", untrained(runs), f"{lr:.3g}", scores(runs))
        for (model, lr), runs in grouped(results, lambda run: (run["model"], run["lr"])).items()
    )
    return table(("Model", "Completions", "Untrained", "Rate", "Trained, by seed"), rows)


def factors(results: list[Result]) -> str:
    def gain(runs: list[Result]) -> float:
        return fmean(run["heldout"][-1] - run["heldout"][0] for run in runs)

    rows = []
    for (model, data), runs in grouped(results, lambda run: (run["model"], run["data"])).items():
        arms = grouped(runs, lambda run: run["factor"])
        share = f"{gain(arms[1]) / max(map(gain, arms.values())):.0%}"
        rows.append((model.removesuffix("-Instruct"), f"`{data}`", untrained(runs), *map(scores, arms.values()), share))
    return table(
        ("Model", "Data", "Untrained", "Half the rate", "The default", "Twice", "Share of the best gain"), rows
    )


def gaps(results: list[Result]) -> str:
    def setting(run: Result, key: str) -> str:
        return next(each.partition("=")[2] for each in run["overrides"] if each.startswith(key))

    rows = (
        (
            run["data"],
            "NF4" if setting(run, "model.load_in_4bit") == "true" else "bf16",
            setting(run, "training.lr"),
            *(f"{gap:.3f}" for gap in (run["logged"], fmean(run["default"]), fmean(run["direct_copy"]))),
        )
        for run in sorted(results, key=lambda run: (run["data"], float(setting(run, "training.lr")), run["overrides"]))
    )
    return table(("Task", "Base", "Rate", "Logged", "`merge`", "`direct_copy`"), rows)


def tables(folder: Path) -> list[str]:
    makers = {"command": by_command, "fresh": factors, "gap": gaps}
    return [make(read_results(folder / f"{name}.jsonl")) for name, make in makers.items()]


if __name__ == "__main__":
    print(*tables(Path(sys.argv[1])), rates(read_results(Path(sys.argv[1], "tuning.jsonl"))), sep="\n\n")
