"""Rows from other generators, and the tolerance."""

import math
import subprocess
import sys

import pytest

from qgre.adapters.tasks.hamiltonian.hints import extract
from qgre.adapters.tasks.hamiltonian.reward import reward
from qgre.domain.errors import UserError
from tests.support.hamiltonian import SPRING, plain, row

NAMED = "T = p^2/2m = p^2/10\nV = 1/2 kx^2"


@pytest.mark.parametrize("constants", [{"m": 5, "k": 8, "g": None}, '{"m": "5", "k": "16/2"}', [("m", 5), ("k", 8.0)]])
def test_constants_are_substituted(constants):
    scores = reward(NAMED, SPRING | {"constants": constants}).scores
    assert (scores["q_kinetic"], scores["q_potential"]) == (1, 1)


@pytest.mark.parametrize("column", [{}, *({"constants": value} for value in (None, "", "null", "{}", math.nan))])
def test_without_constants_only_numeric_links_count(column):
    bare = {key: value for key, value in SPRING.items() if key != "constants"}
    scores = reward(NAMED, bare | column).scores
    assert (scores["q_kinetic"], scores["q_potential"]) == (1, 0)


@pytest.mark.parametrize(
    "problem",
    [
        row("x", "p**2/(2*mass)", "k_1*x**2/2", "p/mass", "-k_1*x"),
        row("q", "p_q**2/2", "E*I*gamma*N*q", "p_q", "-E*I*gamma*N", E=2, I=3, gamma=5, N=7),
        row("x", "sqrt(p**2 + 1) - 1", "Abs(x)**3", "p/sqrt(p**2 + 1)", "-3*x*Abs(x)"),
        row("r", "p**2/2", "4/r**12 - 4/r**6 + log(r)", "p", "48/r**13 - 24/r**7 - 1/r"),
        row("x", "p**2/1.8e-30", "1.6e-19*x", "p/9e-31", "-1.6e-19"),
        row("x", "p**2/2", "(1 - exp(-2*(x - 30)))**2", "p", "-4*(1 - exp(-2*(x - 30)))*exp(-2*(x - 30))"),
        row(["theta1", "theta2"], "p_theta1**2 + p_theta2**2", 0, ["2*p_theta1", "2*p_theta2"], [0, 0]),
        row("x, y, z", "(p_x**2 + p_y**2 + p_z**2)/2", "z", "p_x; p_y; p_z", "0; 0; -1"),
        row("height", "p**2/2", "3*height", "p", -3),
        row("Q", "p**2/(2*L)", "Q**2/(2*C)", "p/L", "-Q/C", L=2, C=0.1),
    ],
    ids=lambda problem: problem["H_expr"],
)
def test_a_row_from_elsewhere_accepts_its_gold_and_not_double_of_it(problem):
    assert reward(plain(problem), problem).reward == 1
    assert reward(f"H = 2*({problem['H_expr']})", problem).reward == 0


@pytest.mark.parametrize(
    ("gold", "answer"),
    [
        ("1000*x**2 + 0.001*x**4", "1000*x**2"),
        ("0.001*x**2 + 1000*x**4", "0.0011*x**2 + 1000*x**4"),
        ("5000*x**2 - 0.1*x", "5000*x**2 + 0.1*x"),
        ("5000*x**2 - 0.1*x*cos(200*t)", "5000*x**2 - 0.1*x*cos(201*t)"),
        ("x**2*exp(0.001*t)", "x**2"),
        ("1e9 + x", "1e9 + 2*x"),
    ],
)
def test_a_large_term_does_not_hide_a_wrong_small_one(gold, answer):
    problem = row("x", "p**2", gold, "2*p", "0")
    assert reward(f"V = {gold}\nH = p^2 + V", problem).reward == 2 / 6
    assert reward(f"V = {answer}\nH = p^2 + V", problem).reward == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"H_expr": None}, "lacks H_expr"),
        ({"dpdt": "1; 2"}, "`dpdt` holds 2 expressions for 1"),
        ({"V_expr": "4*x**"}, "`V_expr`.*cannot read"),
        ({"V_expr": "besselj(0, x)"}, "`V_expr`.*cannot read"),
        ({"V_expr": "erf(x)"}, "`V_expr`.*cannot read"),
        ({"H_expr": "p/0"}, "no finite real value"),
        ({"constants": "m=5"}, "`constants`.*JSON object"),
        ({"coordinates": "x, x"}, "distinct names"),
    ],
)
def test_a_broken_row_is_the_users_error_and_names_its_column(change, message):
    with pytest.raises(UserError, match=message):
        reward("T = 1", SPRING | change)


def test_hints_are_lines_of_the_answer():
    problem = row("r, theta", "p_r**2", "6*r**2/2 - 2*9.8*r", "2*p_r; 0", "-6*r + 2*9.8; 0")
    assert extract("q_potential", problem) == "V = 6*r^2/2 - 2*9.8*r"
    assert extract("q_dpdt", problem) == "dp_r/dt = -6*r + 2*9.8\ndp_theta/dt = 0"
    assert extract("q_dpdt", SPRING) == "dp/dt = -8*x"
    assert extract("q_consistency", problem) is None
    assert extract("q_dqdt", {}) is None


def test_the_reward_loads_without_sympy():
    script = "import sys, qgre.adapters.tasks.hamiltonian.reward; sys.exit('sympy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
