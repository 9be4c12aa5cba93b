"""The systems that problems are drawn from: each one's geometry, its wordings and the values of its constants."""

from collections.abc import Sequence
from dataclasses import dataclass

from sympy import Symbol, cos, exp, sin, symbols

from qgre.adapters.tasks.hamiltonian.mechanics import Body, System, g, t, velocity

x, y, r, theta, phi, x1, x2 = symbols("x y r theta phi x1 x2")
m, m1, m2, k, k1, k2, a, b, c, length = symbols("m m1 m2 k k1 k2 a b c l")
B, D, E, F, Q, R, alpha, beta, gamma, omega = symbols("B D E F Q R alpha beta gamma omega")


@dataclass(frozen=True)
class Family:
    name: str
    tier: int
    system: System
    constants: dict[Symbol, Sequence[float]]
    """The values of each, in the order in which they lead a product. `alpha` is an angle in degrees."""
    wordings: tuple[str, ...]
    core: bool = False
    """The skill tree and the first lessons draw on it, so it has more problems."""


_SMALL = range(2, 10)
_MEDIUM = range(2, 21)
_WIDE = range(2, 100)
_EARTH = (9.8,)
_ALONG_X = (Body(m, east=x),)
_IN_A_PLANE = (Body(m, east=x, north=y),)
_POLAR = (Body(m, east=r * cos(theta), north=r * sin(theta)),)
_SPRING = k * x**2 / 2

FAMILIES = (
    Family(
        "freefall", 1,
        System((y,), (Body(m, up=y),)),
        {m: _WIDE, g: _EARTH},
        (
            "A ball of mass m = {m} kg falls freely with g = {g} m/s^2. y is its height.",
            "A stone of mass m = {m} kg is dropped. y is its height above the ground and g = {g} m/s^2.",
            "A body with m = {m} kg is in free fall, with g = {g} m/s^2. y points up.",
            "Gravity (g = {g} m/s^2) alone acts on a rock of mass m = {m} kg at height y.",
        ),
        core=True,
    ),
    Family(
        "spring", 1,
        System((x,), _ALONG_X, (_SPRING,)),
        {m: _SMALL, k: _MEDIUM},
        (
            "A block of mass m = {m} kg is on a horizontal spring with k = {k} N/m. x is the stretch.",
            "A cart of mass m = {m} kg on a level track is tied to a spring with k = {k} N/m. x is the stretch.",
            "A horizontal spring with k = {k} N/m holds a mass m = {m} kg. x is its displacement from rest.",
            "A mass m = {m} kg oscillates on a horizontal spring of stiffness k = {k} N/m, stretched by x.",
        ),
        core=True,
    ),
    Family(
        "free_particle", 1,
        System((x,), _ALONG_X),
        {m: _WIDE},
        (
            "A particle of mass m = {m} kg moves along x, and no force acts on it.",
            "A puck of mass m = {m} kg glides on level ice without friction. x is its position.",
        ),
        core=True,
    ),
    Family(
        "constant_force", 1,
        System((x,), _ALONG_X, (-F * x,)),
        {m: _SMALL, F: _MEDIUM},
        (
            "A cart of mass m = {m} kg on a level track is pushed toward larger x by a constant force F = {F} N.",
            "A constant force F = {F} N in the +x direction is the only force on a mass m = {m} kg.",
        ),
        core=True,
    ),
    Family(
        "gravity_spring", 2,
        System((x,), (Body(m, up=-x),), (_SPRING,)),
        {m: _SMALL, k: _MEDIUM, g: _EARTH},
        (
            "A mass m = {m} kg hangs from a spring with k = {k} N/m, with g = {g} m/s^2. "
            "x points down from the relaxed length.",
            "A weight of mass m = {m} kg bounces on a vertical spring with k = {k} N/m. "
            "x points down from the relaxed length and g = {g} m/s^2.",
        ),
        core=True,
    ),
    Family(
        "incline", 2,
        System((x,), (Body(m, east=x * cos(alpha), up=-x * sin(alpha)),)),
        {m: _MEDIUM, g: _EARTH, alpha: (15, 20, 25, 30, 35, 40, 45, 60)},
        (
            "A block of mass m = {m} kg slides without friction on a slope of alpha = {alpha} degrees to the "
            "horizontal, with g = {g} m/s^2. x points down the slope.",
        ),
        core=True,
    ),
    Family(
        "pendulum", 2,
        System((theta,), (Body(m, east=length * sin(theta), up=-length * cos(theta)),)),
        {m: _MEDIUM, g: _EARTH, length: _SMALL},
        (
            "A pendulum has a bob of mass m = {m} kg on a light rod of length l = {l} m, with g = {g} m/s^2. "
            "theta is the angle from straight down.",
        ),
        core=True,
    ),
    Family(
        "duffing", 2,
        System((x,), _ALONG_X, (_SPRING, beta * x**4 / 4)),
        {m: _SMALL, k: _MEDIUM, beta: _SMALL},
        (
            "A mass m = {m} kg on a stiffening spring feels the force -k*x - beta*x^3, "
            "with k = {k} N/m and beta = {beta} N/m^3.",
        ),
        core=True,
    ),
    Family(
        "electric_field", 2,
        System((x,), _ALONG_X, (-Q * E * x,)),
        {m: _SMALL, Q: _SMALL, E: _MEDIUM},
        ("A particle with m = {m} kg and charge Q = {Q} C moves along x in a field E = {E} N/C that points to +x.",),
    ),
    Family(
        "two_springs", 2,
        System((x,), _ALONG_X, (k1 * x**2 / 2, k2 * x**2 / 2)),
        {m: _SMALL, k1: _SMALL, k2: range(10, 100, 10)},
        (
            "A block of mass m = {m} kg slides between two walls, tied to them by springs with k1 = {k1} N/m and "
            "k2 = {k2} N/m. Both are relaxed at x = 0.",
        ),
    ),
    Family(
        "damped_spring", 3,
        System((x,), _ALONG_X, (_SPRING,), factor=exp(gamma * t)),
        {m: _SMALL, k: _MEDIUM, gamma: (0.1, 0.2, 0.3, 0.4, 0.5)},
        (
            "A mass m = {m} kg on a spring with k = {k} N/m is damped at the rate gamma = {gamma} /s. Use the "
            "Lagrangian exp(gamma*t)*(m*v^2/2 - k*x^2/2), where v = dx/dt; T and V include its factor.",
        ),
        core=True,
    ),
    Family(
        "driven_oscillator", 3,
        System((x,), _ALONG_X, (_SPRING, -F * x * cos(omega * t))),
        {m: _SMALL, k: _MEDIUM, F: _SMALL, omega: range(2, 6)},
        (
            "A mass m = {m} kg on a horizontal spring with k = {k} N/m is driven along its stretch x by the force "
            "F*cos(omega*t), with F = {F} N and omega = {omega} rad/s. V includes the drive.",
        ),
        core=True,
    ),
    Family(
        "double_well", 3,
        System((x,), _ALONG_X, (b * x**4 / 4, -a * x**2 / 2)),
        {m: _SMALL, a: _MEDIUM, b: _SMALL},
        ("A mass m = {m} kg feels only the force a*x - b*x^3, with a = {a} N/m and b = {b} N/m^3.",),
    ),
    Family(
        "morse", 3,
        System((x,), _ALONG_X, (D * (1 - exp(-a * x)) ** 2,)),
        {m: _SMALL, D: _MEDIUM, a: (0.5, 1.5, 2, 3)},
        (
            "A mass m = {m} kg moves along x in the Morse potential D*(1 - exp(-a*x))^2, "
            "with D = {D} J and a = {a} /m.",
        ),
    ),
    Family(
        "atwood", 3,
        System((x,), (Body(m1, up=-x), Body(m2, up=x))),
        {m1: range(10, 21), m2: _SMALL, g: _EARTH},
        (
            "Masses m1 = {m1} kg and m2 = {m2} kg hang from one string over a light pulley, with g = {g} m/s^2. "
            "x is how far m1 has descended.",
        ),
    ),
    Family(
        "projectile", 3,
        System((x, y), (Body(m, east=x, up=y),)),
        {m: _WIDE, g: _EARTH},
        ("A ball of mass m = {m} kg flies without drag, with g = {g} m/s^2. x is horizontal and y points up.",),
    ),
    Family(
        "2d_oscillator", 3,
        System((x, y), _IN_A_PLANE, (k1 * x**2 / 2, k2 * y**2 / 2)),
        {m: _SMALL, k1: _MEDIUM, k2: _MEDIUM},
        (
            "A mass m = {m} kg on a level plane feels the forces -k1*x along x and -k2*y along y, "
            "with k1 = {k1} N/m and k2 = {k2} N/m.",
        ),
    ),
    Family(
        "coupled_oscillators", 4,
        System((x1, x2), (Body(m, east=x1), Body(m, east=x2)), (k * x1**2 / 2, k * x2**2 / 2, c * (x1 - x2) ** 2 / 2)),
        {m: _SMALL, k: _MEDIUM, c: _SMALL},
        (
            "Two carts, each of mass m = {m} kg, are each tied to a wall by a spring with k = {k} N/m, and to each "
            "other by one with c = {c} N/m. x1 and x2 point right, and all springs are relaxed where both are 0.",
        ),
    ),
    Family(
        "central_force", 4,
        System((r, theta), _POLAR, (-k / r,)),
        {m: _SMALL, k: _MEDIUM},
        (
            "A mass m = {m} kg in a plane is pulled to the origin by the force k/r^2, with k = {k} N m^2. "
            "Use polar coordinates r and theta.",
        ),
    ),
    Family(
        "central_spring", 4,
        System((r, theta), _POLAR, (k * (r - length) ** 2 / 2,)),
        {m: _SMALL, k: _MEDIUM, length: range(1, 5)},
        (
            "A puck of mass m = {m} kg on a level table is tied to the origin by a spring with k = {k} N/m and "
            "relaxed length l = {l} m. Use polar coordinates r and theta.",
        ),
    ),
    Family(
        "parabolic_wire", 4,
        System((x,), (Body(m, east=x, up=a * x**2 / 2),)),
        {m: _MEDIUM, g: _EARTH, a: _SMALL},
        (
            "A bead of mass m = {m} kg slides without friction on a wire whose height is a*x^2/2, with a = {a} /m and "
            "g = {g} m/s^2. Use the horizontal position x.",
        ),
    ),
    Family(
        "legendre", 4,
        System((x,), stored=(c * x**2,), extra=a * velocity(x) ** 2 / 2 + b * x * velocity(x)),
        {a: _SMALL, b: _SMALL, c: _SMALL},
        (
            "A system has the Lagrangian a*v^2/2 + b*x*v - c*x^2, with v = dx/dt, a = {a}, b = {b} and c = {c}. "
            "V is minus the Lagrangian at v = 0, and T is the rest of H.",
        ),
    ),
    Family(
        "magnetic_field", 5,
        System((x, y), _IN_A_PLANE, extra=Q * B * x * velocity(y)),
        {m: _SMALL, Q: _SMALL, B: (0.1, 0.7, 1.1, 1.3)},
        (
            "A particle with m = {m} kg and charge Q = {Q} C moves in the x-y plane through a magnetic field "
            "B = {B} tesla along z. Use the vector potential (0, B*x, 0), and no scalar potential.",
        ),
    ),
    Family(
        "rotating_hoop", 5,
        System(
            (theta,),
            (Body(m, R * sin(theta) * cos(omega * t), R * sin(theta) * sin(omega * t), -R * cos(theta)),),
        ),
        {m: _SMALL, g: _EARTH, R: range(2, 6), omega: range(2, 6)},
        (
            "A bead of mass m = {m} kg slides on a hoop of radius R = {R} m that spins about its vertical diameter at "
            "omega = {omega} rad/s, with g = {g} m/s^2. theta is the angle from the bottom. Work in the hoop's "
            "frame: V includes the centrifugal term.",
        ),
    ),
    Family(
        "spherical_pendulum", 5,
        System(
            (theta, phi),
            (Body(m, length * sin(theta) * cos(phi), length * sin(theta) * sin(phi), -length * cos(theta)),),
        ),
        {m: _SMALL, g: _EARTH, length: _SMALL},
        (
            "A bob of mass m = {m} kg swings in any direction on a light rod of length l = {l} m, with "
            "g = {g} m/s^2. theta is the angle from straight down and phi the azimuth.",
        ),
    ),
)  # fmt: skip
