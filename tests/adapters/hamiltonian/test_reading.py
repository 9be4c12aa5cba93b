"""What the grader makes of the ways in which models write."""

import pytest

from qgre.adapters.tasks.hamiltonian.reward import reward
from tests.support.hamiltonian import CASES, SPRING, check_verdict, plain, row

FALL = row("y", "p**2/6", "29.4*y", "p/3", "-29.4", m=3, g=9.8)
FREE = row("x", "p**2/8", "0", "p/4", "0", m=4)
SLOPE = row("s", "p**2/4", "-9.8*s", "p/2", "9.8", m=2, g=9.8, alpha="pi/6")
PENDULUM = row("theta", "p**2/36", "-58.8*cos(theta)", "p/18", "-58.8*sin(theta)", m=2, L=3, g=9.8)
DRIVEN = row("x", "p**2/4", "3*x**2 - 5*x*cos(3*t)", "p/2", "-6*x + 5*cos(3*t)", m=2, k=6, F0=5, omega=3)
DAMPED = row("x", "p**2*exp(-t/3)/6", "2*x**2*exp(t/3)", "p*exp(-t/3)/3", "-4*x*exp(t/3)", m=3, k=4, gamma=1 / 3)
FIELD = row("x", "p**2/14", "-6*x", "p/7", "6", q=2, E=3, I=7, M=7, m=1)
ORBIT = row(
    "r, theta", "p_r**2/4 + p_theta**2/(4*r**2)", "-3/r", "p_r/2; p_theta/(2*r**2)",
    "p_theta**2/(2*r**3) - 3/r**2; 0", m=2, k=3,
)  # fmt: skip
PAIR = row("x1,x2", "(p_x1**2 + p_x2**2)/4", "3*(x1 - x2)**2", "p_x1/2; p_x2/2", "6*(x2 - x1); 6*(x1 - x2)", m=2, k=6)


def cases(*groups):
    return [(problem, quality, text) for problem, quality, *texts in groups for text in texts]


RIGHT = cases(
    (
        SPRING, "q_kinetic",
        "T = p^2/(2m) = p^2/(2*5) = 0.1p^2", "T = p^2/2(5)", "T = (1/2m)p^2", "T=p**2/(2*m)", "T = p ** 2 / 10",
        "T = ½mv²", "T = 1/2mv^2", "T = 0.5 * 5 * (dx/dt)^2", r"T = \frac12 m \dot x^2", "T = 2.5 ẋ²", "T = 2.5x'^2",
        r"T = \tfrac{1}{2}m\left(\frac{dx}{dt}\right)^{2}", "T = p_x^2/10", "T = 1e-1*p**2", "T = .1 p<sup>2</sup>",
        "Kinetic energy (T) = p^2/10", "KE = p^2/10", "KINETIC: p²/10", "The kinetic energy is $p^2/10$.",
        "**T** = p^2/10", "*T* = p^2/10", "**T = p**2/10**", "`T = p**2/10`", "1) T = p^2/10", "| T | p^2/10 |",
        r"\boxed{T = \dfrac{p^{2}}{10}}", r"T = \boxed{\frac{p^2}{10}}\,\text{J}", "𝑇 = 𝑝²/10", "T ≈ 0.1 p^2 ✓",
        "T = p^2/(2m)\n  = p^2/10", "T =\n$$\np^2/10\n$$", "$T = p^2/2m$ = $p^2/10$", "T = p^2/10 or 0.1p^2",
        "T = p^2/(2 * 5 kg)", "T = p^2/10, where T = kinetic energy", "T = kinetic energy = p^2/10",
        "T = p^2/(2m) (with m = 5) = p^2/10", "T = Rational(1, 10)*p**2  # joules", "动能 T = p^2/10。",
        r"\\(T = \\frac{p^2}{10}\\)", '{"answer": "T = p^2/10"}', "T = p^2/10\r\nV = 1", r"T = {p^2 \over 10}",
        "__T__ = pow(p, 2)/10", "T = p^2/2 m", "T = p^2/10 (KE)", "T = p^2/10  (2)", "T = p^2/10 (the p^2 term)",
        "T = p^2/10\nThe period is T = 2π√(m/k).",
    ),
    (
        SPRING, "q_potential",
        "V = 1/2kx^2", "V = k/2 x^2", "V = (1/2)(8)(x^2)", "V = ½ × 8 × x²", "V(q) = 4q^2", "V = 4x(t)^2",
        "U(x) = 4x^2", "V = 4x^2 + 7", "V = 4x^2 + C", "V = 4x^2 + 1e300", "V = 4x^2 + constant", "V = 4x^2 [J]",
        "V = 4x^2 (J)", "V = 4x^2 - the energy in the spring", "V = 4x^2 — elastic", "V = 4x^2. So that is all.",
        "V = 4|x|^2", "V = 4x^2, with V = 0 at x = 0", "V = 4x^2\nV(0) = 0", "V = 4x^2\nL = T - V = p^2/10 - 4x^2",
        "V = 4x^2\ndV/dx = 8x", "V = 4x^2\nV_{grav} = 0", r"V = \int_0^x 8u\,du = 4x^2", "V = 4x^2 where k = 8",
        r"V = \frac{1}{2}(8\,\text{N/m})x^2", "V = 0.5 * 8 N/m * x^2", "V = 4x^2\nFinally, V =", "V = 4x^2\n- H = 1",
        "<think>V = 8x^2</think>V = 4x^2", "Potential - V = 4x^2", "V = 4.007x^2", r"V = 4x^2 \quad (2)",
        "V = 4x^2\nThe potential is zero at rest, and V is a parabola.", "V = 4x^2 (a parabola)",
    ),
    (
        SPRING, "q_hamiltonian",
        "T = p^2/10\nV = 4x^2\nH = T + V", "V = 4x^2\nH = p^2/10 + V(x)", "T = mv^2/2 = p^2/10\nV = 4x^2\nH = T + V",
        "H = p^2/10 + 4x^2\nSince H = T + V is conserved, we are done.", r"\mathcal{H}(x, p) = p^2/10 + 4x^2",
        "H = 2.5v^2 + 4x^2 = p^2/10 + 4x^2", r"H = p\dot{x} - L = p^2/10 + 4x^2", "H = p^2/10 +\n    4x^2",
        "H = p^2/10 (kinetic) + 4x^2 (potential)", "H = $p^2/10$ + $4x^2$", "E = H = (p^2 + 40x^2)/10",
        "\\begin{aligned} H &= T + V \\\\\n &= \\frac{p^2}{10} \\\\ &\\quad + 4x^2 \\end{aligned}",
        r"H = \underbrace{p^2/10}_{T} + \underbrace{4x^2}_{\text{spring}}", "H = p^2/10 + 4x^2\n\ndH/dt = 0",
        "H = p^2/10 + 4x^2\n=========", "H = p^2/10 + 4x^2\nso H = constant", "K = p^2/10\nU = 4x^2\nH = K + U",
    ),
    (
        SPRING, "q_dqdt",
        "x' = p/5", "ẋ = p/5", "x_dot = p/m", "xdot = 0.2*p", "dx_dt = p/5", "q̇ = p/5", "x'(t) = p(t)/5",
        "v = dx/dt = p/5", "dx/dt = v = p/5", r"\frac{\mathrm{d}x}{\mathrm{d}t} = p/5", r"\frac{d}{dt} x = p/5",
        "dx / dt = p / 5", "p = m dx/dt => dx/dt = p/5", "dx/dt = p/5\np = 5 dx/dt = 5v",
        "dx/dt = p/5\nby dx/dt = ∂H/∂p",
        r"\dot{x} = \frac{\partial}{\partial p}\left(\frac{p^2}{10} + 4x^2\right) = \frac{p}{5}",
        "dx/dt = dH/dp = p/5", r"dx/dt = p/5 \ \mathrm{m\,s^{-1}}", "dx/dt = p/5 (m/s)",
        "dx/dt = p/5\nd^2x/dt^2 = -1.6x", "dx/dt: p/5", "dxdt = p/5", "dx/dt = p/5 (from ∂H/∂p)",
        "dx/dt = p/5 (∂H/∂p)",
    ),
    (
        SPRING, "q_dpdt",
        r"\dot{p}_x = -8x", r"\dot{p_x} = -8x", "ṗ = −8x", "ṗₓ = -8x", "p' = -kx", "F = dp/dt = -8x",
        "dp/dt = F = -8x", "dp/dt = -dV/dx = -(8x)", r"dp/dt = -8x\,\text{kg}\cdot\text{m/s}^2",
        "dp/dt = -8x kg·m/s²", "dp/dt = - 8 x newtons", "dx/dt = p/5 dp/dt = -8x", "dx/dt = p/5 and dp/dt = -8x",
        r"\dot x = p/5, \qquad \dot p = -8x", "dp/dt = -8x\nm x'' = -8x", "dp/dt = -8x (Hooke's law)",
        "dp/dt = -8x<|im_end|>",
    ),
    (
        FALL, "q_potential",
        "V = mgy", "V = mgh = 29.4y", "V = (3 kg)(9.8 m/s^2) y", "V = 3 kg × 9.8 m/s² × y = 29.4y J", "V = 3(9.81)y",
        "V = mass * g * height = 29.4 y", "V = 29.4y (taking V = 0 at the ground)", "V = mg(y - 10)",
    ),
    (FREE, "q_potential", "V = 0", "V = 0 J", "V = 0 at all points", "V = 12", "V(x) = 0 (no force)"),
    (FREE, "q_hamiltonian", "H = T = p^2/8", "T = p^2/8\nV = 0\nH = T + V"),
    (FREE, "q_dpdt", "dp/dt = -0", "dp/dt = 3*9.8 - 29.4"),
    (
        SLOPE, "q_potential",
        "V = -mgs sin(alpha)", "V = -2*9.8*s*sin(30°)", r"V = -mgs\sin 30^\circ", r"V = -mgs \sin(30^{\circ})",
        "V = -19.6 sin(30) s", "V = -mg sin α s", "V = -19.6*s*np.sin(np.pi/6)", "V = -19.6 s sin(30 degrees)",
    ),
    (
        PENDULUM, "q_potential",
        "V = (2 kg)(9.8 m/s²)(3 m)(1 - cos θ) = 58.8(1 - cos θ)", "V = -mgLcosθ",
        r"V = mgL\left[1 - \cos\theta\right]", "V = 117.6 sin^2(theta/2)",
    ),
    (SLOPE, "q_dqdt", "ds/dt = p/2 m/s"),
    (
        PENDULUM, "q_kinetic",
        "T = p^2/2mL^2", r"T = \frac{1}{2}mL^2\dot\theta^2", "T = 9ω²", "T = 9 θ̇²", "T = 9*theta_dot**2",
    ),
    (
        PENDULUM, "q_dpdt",
        r"\dot{p}_{\theta} = -mgL\sin\theta", "dp_theta/dt = -58.8*sin(q)", "ṗ_θ = -58.8 sin θ N·m",
    ),
    (DRIVEN, "q_dpdt", r"\dot p = -kx + F_0\cos\omega t", "dp/dt = 5cos 3t - 6x", "dp/dt = F₀cos(ωt) − kx"),
    (DAMPED, "q_kinetic", r"T = e^{-\gamma t}\frac{p^2}{2m}", "T = p^2/6e^(-t/3)", "T = p^2/(6*exp(0.3333*t))"),
    (FIELD, "q_hamiltonian", "H = p^2/2I - qEx", "H = p^2/2M - 6x"),
    (ORBIT, "q_kinetic", "T = 1/2 m (ṙ² + r²θ̇²)", r"T = \frac{p_r^2}{2m} + \frac{p_{\theta}^{2}}{2mr^2}"),
    (ORBIT, "q_dqdt", "dr/dt = p_r/m, dθ/dt = p_θ/mr²", "r' = pr/2\ntheta' = ptheta/(2r^2)"),
    (
        PAIR, "q_dpdt",
        r"\dot{p}_1 = -k(x_1 - x_2) \\ \dot{p}_2 = k(x_1 - x_2)", r"\dot{p}_{x_1} = 6(x2-x1); ṗ₂ = 6(q1-q2)",
    ),
)  # fmt: skip

WRONG = cases(
    (
        SPRING, "q_kinetic",
        "T = p^2/10 + 1", "T = P^2/10", "T = p^2/2*5", "T = T", "T = H - V", "t = p^2/10", "T = p^2/10 + x/1000",
    ),
    (
        SPRING, "q_potential",
        "V = 4x^2 or 3x^2", "V = 3x^2 or 4x^2", "V = ±4x^2", "V = 4x^2 ± x", "V = 4x^2 +", "V = (4x^2",
        "V = 4x^2 * ", "V = 4x^2 y", "V = 4x^2 + mgh", "V = 4x^2 + gravity", "V = 4x^2 + t", "V = 4x^2 + v",
        "V = 4x|x|", "V = 4.01x^2", "V = 1e30 + x", "V = 1e300 + 3x^2", "V = 4x^2 + 1/0", "V = 4x^2 + 0/0",
        "V = 4x^2 + sqrt(-1)", "V = 4x^2 + 1e999", "V = 4x^2\nV = nan", "V = 4x^2\nV = \\frac{4",
        "V = 9^9^9^9 = 4x^2", "V = 4x^2 + 1 = 4x^2 + 2", "V = Cx^2", "V = 3x^2\nU = 4x^2",
        "V = 3x^2 (or maybe 4x^2)", "T + V = 4x^2", "2V = 4x^2", "V = 4x^2\n= 3x^2", "V = 4x2",
        "V = 4x^2 + 0*__import__('os')", "V = 4x^2 (1 + x)", "V = 4x^2 (2 * height)",
    ),
    (
        SPRING, "q_hamiltonian",
        "H = T + V", "T = p^2/5\nV = 4x^2\nH = T + V", "T = mv^2/2\nV = 4x^2\nH = T + V", "H = H", "H = pv/2 + 4x^2",
        "T = p^2/10\nV = 4x^2\nH = T - V", "H = 5v^2 + 4x^2 = p^2/10 + 4x^2", "T = H - V\nV = H - T\nH = T + V",
        "T = p^2/5 = p^2/10\nV = 4x^2\nH = T + V", "H = p^2/10 + 4x^2\nT = p^2/5\nV = x\nH = T + V",
    ),
    (
        SPRING, "q_dqdt",
        "dx/dt = v", "dx/dt = ẋ", "dx/dt = dx/dt", "m dx/dt = p/5", "dy/dt = p/5", "dx/dt = p/5 + 1", "x = p/5",
    ),
    (SPRING, "q_potential", "V = 4x^2 plus 3x", "V = 4x^2 times 2"),
    (SPRING, "q_dpdt", "-dp/dt = -8x", "dp/dt = -∂H/∂x", "dp/dt = -8", "dp/dx = -8x"),
    (FALL, "q_potential", "V = mgh", "V = 29.4|y|", "V = 29.4y\nV = mgh", "V = Mgy"),
    (FREE, "q_potential", "V = 1e-12 x", "V = 0/0", "V = 5 = 0", "V = unknown", "V = 0,5x"),
    (FREE, "q_dpdt", "dp/dt = 1e-12", "dp/dt = ", r"dp/dt = -\frac{\partial H}{\partial x}"),
    (PENDULUM, "q_potential", "V = 29.4 θ²", "V = 58.8 cos θ", "V = 58.8(θ^2/2 - θ^4/24)"),
    (DAMPED, "q_potential", "V = 2x^2", "V = 2x^2 exp(0.33t)"),
    (FIELD, "q_kinetic", "T = p^2/2m"),
    (ORBIT, "q_dqdt", "dr/dt = p_r/2", "dr/dt = p/2\ndθ/dt = p/(2r^2)"),
    (
        SPRING, "q_consistency",
        "H = 4x^2\ndx/dt = 0\ndp/dt = -8x", "H = p - p\ndx/dt = 0\ndp/dt = 0", "H = 1e-30 p^2\ndx/dt = 0\ndp/dt = 0",
        "H = p^2\ndx/dt = ∂H/∂p\ndp/dt = -∂H/∂x", "H = p^2 + 1/0\ndx/dt = 2p\ndp/dt = 0", "H = p^2\ndx/dt = 2p",
        "H = p/0\ndx/dt = 1/0\ndp/dt = 0", "H = p sqrt(-1 - x^2)\ndx/dt = 1\ndp/dt = 1",
        "H = p^2/10\ndx/dt = v\ndp/dt = 0", "H = 1e9 p^2 + x^2\ndx/dt = 2e9 p\ndp/dt = 0",
    ),
)  # fmt: skip


@pytest.mark.parametrize("case", CASES, ids=[case["case"] for case in CASES])
def test_labelled_cases_get_their_scores(case):
    assert check_verdict(case["completion"], case).scores == case["expected"]


@pytest.mark.parametrize(("problem", "quality", "text"), RIGHT, ids=[case[2] for case in RIGHT])
def test_a_right_answer_scores_however_it_is_written(problem, quality, text):
    assert check_verdict(text, problem).scores[quality] == 1


@pytest.mark.parametrize(("problem", "quality", "text"), WRONG, ids=[case[2] for case in WRONG])
def test_a_wrong_hedged_or_empty_answer_scores_nothing(problem, quality, text):
    assert check_verdict(text, problem).scores[quality] == 0


@pytest.mark.parametrize("separator", ["\n", "\n\n", ", ", "; ", " ", " and ", " | ", " \\\\ ", "\n- ", "\n* ", "$ $"])
def test_statements_may_be_separated_in_any_way(separator):
    assert reward(plain(SPRING).replace("\n", separator), SPRING).reward == 1


def quoted(text, problem=SPRING):
    spans = reward(text, problem).scored_spans
    return {quality: [text[start:end] for start, end in found] for quality, found in spans.items()}


def test_spans_cover_each_whole_last_statement_right_or_wrong():
    text = (
        "🙂 T = p^2\nSo **T = p²/10** joules.\n$$V = \\frac{1}{2} k x^{2}\n = 3x^2$$\n"
        "\\(\\dot{x} = ∂H/∂p = p/5\\), then \\frac{dp}{dt} = -\\left(8x\\right)."
    )
    equations = ["\\dot{x} = ∂H/∂p = p/5", "\\frac{dp}{dt} = -\\left(8x\\right)"]
    assert quoted(text) == {
        "q_kinetic": ["T = p²/10"],
        "q_potential": ["V = \\frac{1}{2} k x^{2}\n = 3x^2"],
        "q_dqdt": equations[:1],
        "q_dpdt": equations[1:],
        "q_consistency": equations,
    }


def test_each_component_has_a_span_and_so_has_an_unreadable_attempt():
    spans = quoted("V = -3/(r\ndθ/dt = 1\ndr/dt = 2", ORBIT)
    assert spans["q_potential"] == ["V = -3/(r"]
    assert spans["q_dqdt"] == ["dθ/dt = 1", "dr/dt = 2"]
