"""A study's table, verdicts and curves."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.learning.curves import Curve, Curves, plot, read_curves, table
from benchmarks.learning.plan import Study

_HEADER = "Task", "Arm", "Rate", "Group", "Seeds", "Untrained", "Last", "Best", "Completions", "GPU seconds"


def summarise(name: str, study: Study, folder: Path) -> str:
    """Also draws the curves, as NAME.png in the folder."""
    curves = read_curves(study, folder)
    rows = [(task, arm, *_cells(curve, study.measure)) for task, arms in curves.items() for arm, curve in arms.items()]
    if panels := {task: (arms, study.measure) for task, arms in curves.items() if arms}:
        plot(panels, folder / f"{name}.png")
    title = f"## {name}: held-out {study.measure} of {Path(study.model).name}"
    return "\n".join([title, "", table(_HEADER, rows), "", *_verdicts(study, curves)])


def _cells(curve: Curve, measure: str) -> Iterator[str]:
    first = curve.results[0]
    groups = [each.partition("=")[2] for each in first["overrides"] if each.startswith("algorithm.grpo.n=")]
    yield from (str(first["lr"]), groups[-1] if groups else "", str(len(curve.results)))
    yield from (curve.cell(measure, 0), curve.cell(measure), f"{curve.mean(measure).max():.2f}")
    yield f"{curve.completions[-1]:,}"
    yield f"{curve.seconds[-1]:.1f}" if curve.timing or first.get("sharing") == 1 else ""


def _verdicts(study: Study, curves: Curves) -> Iterator[str]:
    for arm in study.contenders if study.verdict else ():
        if any(name not in arms for arms in curves.values() for name in (*study.baselines, arm)):
            yield f"{arm}: no verdict, since runs are missing"
            continue
        checks = study.verdict(curves, arm)
        yield f"{arm}: {'MET' if all(check.met for check in checks) else 'MISSED'}"
        yield from (f"  - {'yes' if check.met else 'no'}: {check.text}" for check in checks)
