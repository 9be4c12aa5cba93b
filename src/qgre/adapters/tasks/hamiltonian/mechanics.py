"""From where a system's masses are to its Hamiltonian, by a Legendre transform in sympy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy

Expression = Any
"""A sympy expression, or a whole number that stands for one."""

t, g = sympy.symbols("t g")


def velocity(coordinate: sympy.Symbol) -> Expression:
    return sympy.Symbol(f"v_{coordinate}")


@dataclass(frozen=True)
class Body:
    """A point mass and its Cartesian position, as a function of the coordinates and the time."""

    mass: Expression
    east: Expression = 0
    north: Expression = 0
    up: Expression = 0


@dataclass(frozen=True)
class System:
    coordinates: tuple[sympy.Symbol, ...]
    bodies: tuple[Body, ...] = ()
    """Gravity acts on those that can rise."""
    stored: tuple[Expression, ...] = ()
    """The terms of the potential energy, apart from gravity."""
    extra: Expression = 0
    """Further terms of the Lagrangian, at most quadratic in the velocities."""
    factor: Expression = 1
    """Multiplies the whole Lagrangian."""


def derive(system: System, constants: Sequence[sympy.Symbol]) -> dict[str, str]:
    """The gold columns, with `{name}` where a constant's value goes.

    With L = v·Mv/2 + A·v - V, the momenta are p = Mv + A and H = (p - A)·M⁻¹(p - A)/2 + V. The first part is T.
    """
    coordinates = system.coordinates
    momenta = [sympy.Symbol(f"p_{q}" if len(coordinates) > 1 else "p") for q in coordinates]
    velocities = [velocity(q) for q in coordinates]
    at_rest = dict.fromkeys(velocities, sympy.S.Zero)
    motion = _kinetic_energy(system) + system.extra
    conjugates = [motion.diff(v) for v in velocities]
    if any(first.diff(v) != 0 for index, first in enumerate(conjugates) for v in velocities[index + 1 :]):
        raise ValueError("A family's mass matrix must be diagonal.")
    kinetic = [
        (p - system.factor * conjugate.xreplace(at_rest)) ** 2 / conjugate.diff(v) / system.factor / 2
        for p, v, conjugate in zip(momenta, velocities, conjugates, strict=True)
    ]
    weights = [body.mass * g * body.up for body in system.bodies]
    potential = [system.factor * term for term in (*system.stored, *weights, -motion.xreplace(at_rest))]
    terms = kinetic + potential

    def show(parts: Sequence[Expression]) -> str:
        return _template(parts, {constant: sympy.Symbol(f"A{index}") for index, constant in enumerate(constants)})

    return {
        "coordinates": ", ".join(map(str, coordinates)),
        "T_expr": show(kinetic),
        "V_expr": show(potential),
        "H_expr": show(terms),
        "dqdt": "; ".join(show([_tidy(term.diff(p)) for term in kinetic]) for p in momenta),
        "dpdt": "; ".join(show([_tidy(-term.diff(q)) for term in terms]) for q in coordinates),
    }


def _kinetic_energy(system: System) -> Expression:
    total: Expression = sympy.S.Zero
    for body in system.bodies:
        for position in map(sympy.S.One.__mul__, (body.east, body.north, body.up)):
            rate = position.diff(t) + sum(position.diff(q) * velocity(q) for q in system.coordinates)
            total += body.mass * rate**2 / 2
    total = total.expand()
    squares = {cosine**2: 1 - sympy.sin(cosine.args[0]) ** 2 for cosine in total.atoms(sympy.cos)}
    return total.xreplace(squares).expand()


def _tidy(term: Expression) -> Expression:
    """Differentiating a squared sum leaves `(2*x - 2*y)/2`."""
    return sympy.factor_terms(term) if term.has(sympy.Add) else term


def _template(terms: Sequence[Expression], slots: Mapping[sympy.Symbol, sympy.Symbol]) -> str:
    """Terms keep their order, and constants lead each product in theirs, because sympy prints factors by name."""
    text = " + ".join(str(term.xreplace(slots)) for term in terms if term != 0).replace("+ -", "- ") or "0"
    for constant, slot in slots.items():
        text = text.replace(slot.name, f"{{{constant}}}")
    return text
