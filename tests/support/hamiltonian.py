"""Rows and printed answers for the tests, the fuzzer and the benchmark of the hamiltonian task."""

import json
import math
import re
from functools import cache
from pathlib import Path

from qgre.adapters.tasks.hamiltonian.hints import extract
from qgre.adapters.tasks.hamiltonian.reward import reward

QUALITIES = ("q_kinetic", "q_potential", "q_hamiltonian", "q_dqdt", "q_dpdt", "q_consistency")
CASES = [
    json.loads(line)
    for line in (Path(__file__).parents[1] / "adapters/hamiltonian/cases.jsonl").read_text("utf-8").splitlines()
]


def row(coordinates, kinetic, potential, dqdt, dpdt, **constants):
    return {
        "coordinates": coordinates,
        "T_expr": kinetic,
        "V_expr": potential,
        "H_expr": f"{kinetic} + {potential}",
        "dqdt": dqdt,
        "dpdt": dpdt,
        "constants": constants,
    }


SPRING = row("x", "p**2/10", "4*x**2", "p/5", "-8*x", m=5, k=8)


def plain(problem):
    return "\n".join(extract(quality, problem) for quality in QUALITIES[:5])


def unicode(problem):
    text = plain(problem).replace("*", "·").replace("-", "−").replace("theta", "θ").replace("phi", "φ")
    text = re.sub(r"\^([234])", lambda match: "²³⁴"[int(match[1]) - 2], text).replace("pi", "π")
    text = text.replace("x1", "x₁").replace("x2", "x₂")
    return re.sub(r"\bd(\w)(\S*)/dt", "\\1\u0307\\2", text)


def latex(problem):
    lines = (line.split(" = ") for line in plain(problem).splitlines())
    return "\n".join(f"$${_latex_head(head)} = {_latex(formula)}$$" for head, formula in lines)


@cache
def _latex(formula):
    import sympy

    return sympy.latex(sympy.sympify(formula))


def _latex_head(head):
    return head if head in "TVH" else rf"\frac{{d {_latex(head[1:-3])}}}{{dt}}"


def check_verdict(completion, problem):
    """What holds for any text at all."""
    result = reward(completion, problem)
    assert tuple(result.scores) == QUALITIES
    assert set(result.scores.values()) <= {0.0, 1.0}
    assert math.isclose(result.reward, sum(result.scores.values()) / 6)
    assert all(quality in result.scored_spans for quality, score in result.scores.items() if score)
    assert all(0 <= start < end <= len(completion) for spans in result.scored_spans.values() for start, end in spans)
    return result
