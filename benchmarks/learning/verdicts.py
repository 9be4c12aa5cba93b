"""Whether a contender meets a study's target. Each function takes the curves and the contender's name."""

from math import inf
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.learning.curves import Curve, Curves

LADDER_TOP, SHORT_LADDER_TOP = "min_words=12", "min_words=8"
COLLAPSE = "The run has collapsed"
_FLAT = 0.02
"""A share solved that counts as nothing."""


class Check(NamedTuple):
    met: bool
    text: str


def outside(curves: Curves, arm: str) -> list[Check]:
    rivals = {task: rival_in(arms) for task, arms in curves.items()}
    checks = []
    for unit, most in (("completions", 1 / 3), ("seconds", 1 / 2)):
        share = median(_share(curves[task][arm], rival, unit) for task, rival in rivals.items())
        text = f"the better baseline's best takes {share:.2f} of its {unit} in the median (at most {most:.2f})"
        checks.append(Check(share <= most, text))
    for task, rival in rivals.items():
        last, best = round(curves[task][arm].mean()[-1], 2), round(best_of(rival), 2)
        checks.append(Check(last >= best, f"ends at {last:.2f} on {task} (the better baseline's best is {best:.2f})"))
    return checks


def gsm8k(curves: Curves, arm: str) -> list[Check]:
    ours, grpo = curves["gsm8k"][arm], curves["gsm8k"]["grpo"]
    last, seconds, passes = ours.mean()[-1], ours.seconds[-1], ours.results[0]["pass_at_k"]
    equal = min(seconds, grpo.seconds[-1])
    mine, theirs = (np.interp(equal, curve.seconds, curve.mean()) for curve in (ours, grpo))
    return [
        Check(last >= 0.18 and seconds <= 1200, f"ends at {last:.3f} after {seconds:.0f} s (0.18 within 1,200 s)"),
        Check(mine > theirs, f"has {mine:.3f} after {equal:.0f} s (GRPO has {theirs:.3f})"),
        Check(passes["trained"] >= passes["untrained"], "pass@16 {trained} (untrained, {untrained})".format(**passes)),
    ]


def spans(curves: Curves, arm: str) -> list[Check]:
    shares = {task: _share(arms[arm], arms["sequence"]) for task, arms in curves.items()}
    return [
        Check(share <= 0.5, f"sequence credit's best on {task} takes {share:.2f} of its completions (at most 0.50)")
        for task, share in shares.items()
    ]


def ladder(curves: Curves, arm: str) -> list[Check]:
    ours, flat = (curves["ladder"][name].mean(LADDER_TOP) for name in (arm, "flat"))
    return [
        Check(ours[0] == 0, f"the untrained model solves {ours[0]:.2f} of the top tier (none)"),
        Check(ours[-1] >= max(2 * flat[-1], _FLAT), f"ends at {ours[-1]:.2f} there (twice flat's {flat[-1]:.2f})"),
    ]


def tree(curves: Curves, arm: str) -> list[Check]:
    share = _share(curves["hamiltonian"][arm], curves["hamiltonian"]["defaults"])
    return [Check(share <= 1, f"flat sampling's best takes {share:.2f} of its completions (at most 1)")]


def wordings(curves: Curves, arm: str) -> list[Check]:
    last = curves["worded"][arm].mean("perfect")[-1]
    return [Check(last >= 0.85, f"{last:.2f} of the answers to unseen wordings are perfect (at least 0.85)")]


def guidance(curves: Curves, arm: str) -> list[Check]:
    solved = {name: curve.mean("perfect") for name, curve in curves["wall"].items()}
    others, last = max(solved[name].max() for name in ("defaults", "grpo")), solved[arm][-1]
    return [
        Check(others <= _FLAT, f"without guidance at most {others:.2f} is solved (at most {_FLAT})"),
        Check(last >= 10 * _FLAT, f"ends at {last:.2f} (at least 0.2; supervised, {solved['supervised'][-1]:.2f})"),
    ]


def options(curves: Curves, arm: str) -> list[Check]:
    curve, defaults = curves["hamiltonian"][arm], curves["hamiltonian"]["defaults"].mean()[-1]
    first, last = curve.mean()[[0, -1]]
    stops = [result["stopped"] for result in curve.results if result["stopped"]]
    stops += [text for result in curve.results for text in result["warnings"] if text.startswith(COLLAPSE)]
    text = f"goes from {first:.2f} to {last:.2f} (it must rise; the defaults end at {defaults:.2f})"
    return [Check(last > first + _FLAT, text), *(Check(False, stop) for stop in stops)]


def rival_in(arms: dict[str, Curve]) -> Curve:
    return max(arms["grpo"], arms["maxrl"], key=best_of)


def best_of(curve: Curve) -> float:
    return curve.mean().max()


def _share(ours: Curve, rival: Curve, unit: str = "completions") -> float:
    """What reaching the rival's best costs, over what it costs the rival. One that never rose gives no win."""
    theirs = rival.cost(best_of(rival), unit)
    return ours.cost(best_of(rival), unit) / theirs if theirs else inf
