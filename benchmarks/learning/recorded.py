"""The manual's tables and figure, from the runs in a folder such as results/.

python -m benchmarks.learning.recorded FOLDER [--plot curves.png]
"""

import argparse
from collections.abc import Callable, Iterator
from math import inf
from pathlib import Path

from benchmarks.learning import carried
from benchmarks.learning.curves import Curve, Curves, plot, read_curves, table
from benchmarks.learning.studies import STUDIES
from benchmarks.learning.verdicts import LADDER_TOP, SHORT_LADDER_TOP, best_of, rival_in

_ABLATION = {
    ("hamiltonian", "score"): {
        "spans:defaults": "The defaults",
        "spans:sequence": "No spans (`credit: sequence`)",
        "options:grpo": "GRPO",
        "options:hints": "Hints, at a rate of 5e-4",
        "tree:adaptive": "An adaptive skill tree",
        "tree:tree": "A gated skill tree",
        "options:tiers": "Gated tiers",
        "options:phases": "Phases",
        "options:phases-locked-0": "Phases, with `locked_credit: 0`",
        "options:critic": "The critic",
        "options:eric": "ERIC",
        "options:egrs": "EGRS",
        "options:kl": "KL of 0.01",
        "options:llds": "LLDS, with a lag of 2",
        "options:traces": "Traces of 0.3",
        "options:aspiration": "Aspiration of 0.5",
        "options:lora-dropout": "LoRA dropout of 0.05",
        "options:lora-pro": "LoRA-Pro",
        "options:everything": "`examples/everything`",
        "options:everything-locked-0": "The same, with `locked_credit: 0`",
        "options:original": "A config of the original QGRE",
        "options:original-locked-0": "The same, with `locked_credit: 0`",
        "options:original-v1": "The same, with `version: 1`",
    },
    ("hypergraph", "score"): {
        "spans:defaults": "The defaults",
        "spans:sequence": "No spans",
        "spans-360m:defaults": "The defaults, on 360M",
        "spans-360m:sequence": "No spans, on 360M",
        "spans-360m:exploration": "An exploration bonus of 2, on 360M",
    },
    ("ladder", LADDER_TOP): {"ladder:adaptive": "Adaptive tiers", "ladder:flat": "Even draws"},
    ("short-ladder", SHORT_LADDER_TOP): {
        "short-ladder:adaptive": "Adaptive tiers",
        "short-ladder:flat": "Even draws",
        "short-ladder:open": "All tiers open, drawn by priority",
        "short-ladder:tiers": "Gated tiers",
    },
    ("wall", "perfect"): {
        "guidance:defaults": "The defaults",
        "guidance:grpo": "GRPO",
        "guidance:guidance": "Guidance",
        "guidance:no-transfer": "Guidance, with `transfer: 0`",
        "guidance:supervised": "Supervised training",
    },
    ("worded", "perfect"): {"wordings:defaults": "The defaults", "wordings:exploration": "An exploration bonus of 2"},
}


def curves_of(folder: Path, study: str) -> Curves:
    curves = read_curves(STUDIES[study], folder)
    if empty := [task for task, arms in curves.items() if not arms]:
        raise SystemExit(f"{folder} lacks the runs of {study} on {empty[0]}.")
    return curves


def outside(curves: Curves) -> str:
    def row(task: str, arms: dict[str, Curve]) -> Iterator[str]:
        yield from (f"`{task}`", arms["defaults"].cell(completions=0))
        yield from (arms[name].cell() for name in ("grpo", "maxrl", "defaults"))
        best = best_of(rival_in(arms))
        yield f"{best:.2f}"
        for curve in (rival_in(arms), arms["defaults"]):
            cost = curve.cost(best)
            yield "never" if cost == inf else f"{cost:,}; {curve.cost(best, 'seconds'):.1f} s"

    header = "Task", "Untrained", "GRPO", "MaxRL", "Defaults", "The baselines' best", "It took them", "The defaults"
    return table(header, (list(row(task, arms)) for task, arms in curves.items()))


def gsm8k(arms: dict[str, Curve]) -> str:
    columns = {
        "GPU seconds": lambda curve: f"{curve.seconds[-1]:.0f}",
        "pass@16": lambda curve: "{untrained:.2f}, then {trained:.2f}".format_map(curve.results[0]["pass_at_k"]),
    }
    return _at_each_evaluation("Arm", arms, columns, digits=3)


def carrying(arms: dict[str, Curve]) -> str:
    return _at_each_evaluation("Rollouts", arms, {"Tokens at the end": lambda curve: curve.cell("tokens", digits=0)})


def _at_each_evaluation(
    title: str, arms: dict[str, Curve], last_columns: dict[str, Callable[[Curve], str]], digits: int = 2
) -> str:
    def row(name: str, curve: Curve) -> list[str]:
        scores = (curve.cell(completions=each, digits=digits) if each in curve.completions else "" for each in spent)
        return [name, *scores, *(cell(curve) for cell in last_columns.values())]

    spent = max((curve.completions for curve in arms.values()), key=len)
    header = title, "Untrained", *(f"After {each:,}" for each in spent[1:]), *last_columns
    return table(header, (row(name, curve) for name, curve in arms.items()))


def ablation(folder: Path) -> str:
    def rows() -> Iterator[list[str]]:
        for (task, measure), arms in _ABLATION.items():
            for place, (name, label) in enumerate(arms.items()):
                study, _, arm = name.partition(":")
                curve = curves_of(folder, study)[task][arm]
                last = curve.completions[-1]
                stops = (min(curve.completions, key=lambda at: abs(at - part * last)) for part in (0, 0.25, 0.5))
                means = (f"{curve.mean(measure)[curve.completions.index(at)]:.2f}" for at in stops)
                seeds = str(len(curve.results))
                yield ["" if place else f"`{task}`", label, seeds, f"{last:,}", *means, curve.cell(measure)]

    return table(("Task", "Arm", "Seeds", "Completions", "Untrained", "A quarter in", "Halfway", "At the end"), rows())


def lengths(arms: dict[str, Curve]) -> str:
    rows = ((f"`{arm}`", curve.cell("tokens", digits=0), curve.cell()) for arm, curve in arms.items())
    return table(("Arm", "Tokens", "Score"), rows)


def tables(folder: Path) -> list[str]:
    return [
        outside(curves_of(folder, "outside")),
        gsm8k(curves_of(folder, "gsm8k")["gsm8k"]),
        carrying(curves_of(folder, "carried")[carried.TASK]),
        ablation(folder),
        lengths(curves_of(folder, "padded")["padded"]),
    ]


def draw(folder: Path, path: Path) -> None:
    panels = {
        task: (arms, "score") for study in ("outside", "spans") for task, arms in curves_of(folder, study).items()
    }
    panels["ladder"] = curves_of(folder, "ladder")["ladder"], LADDER_TOP
    panels["wall"] = curves_of(folder, "guidance")["wall"], "perfect"
    plot(panels, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    print(*tables(options.folder), sep="\n\n")
    if options.plot:
        draw(options.folder, options.plot)
