"""Chooses the statement that answers for a quantity, and reads its links."""

from collections.abc import Mapping
from typing import NamedTuple

from qgre.adapters.tasks.hamiltonian.gold import Gold
from qgre.adapters.tasks.hamiltonian.grammar import Tree, UnreadableError, parse, substitute
from qgre.adapters.tasks.hamiltonian.rewriting import TooLargeError
from qgre.adapters.tasks.hamiltonian.statements import Statement, Statements
from qgre.adapters.tasks.hamiltonian.tokens import Token

MAX_CHARACTERS = 200_000

_ABSTRACT = {"T", "V", "H", "U", "∂", "energy", "kinetic", "potential", "hamiltonian", "velocity", "force", "rate"}
_SPELLINGS = {"T": "TK", "V": "VU"}
_MAX_BORROWINGS = 6
"""How often a chain may name T or V, since each is evaluated anew."""


class Answer(NamedTuple):
    span: tuple[int, int]
    links: tuple[Tree, ...] = ()
    """The links that can be evaluated and are in coordinates, momenta and time."""
    velocity_links: tuple[Tree, ...] = ()
    """Those that used velocities, which are replaced by their true values."""


def read_answers(completion: str, gold: Gold) -> dict[str, Answer]:
    """The answer for each quantity that the completion attempts; none if the whole of it is past a limit."""
    if len(completion) > MAX_CHARACTERS:
        return {}
    try:
        statements = Statements(completion, gold)
    except TooLargeError:
        return {}
    answers: dict[str, Answer] = {}
    for key in ("T", "V", "H", *gold.variables):
        if answer := _choose(statements, key, gold, dict(answers) if key == "H" else {}):
            answers[key] = answer
    return answers


def _choose(statements: Statements, key: str, gold: Gold, energies: Mapping[str, Answer]) -> Answer | None:
    """The last statement counts, even when it is unreadable; only those that commit to nothing are passed over."""
    passed_over: list[Answer] = []
    for direct in (True, False):
        for statement in statements.latest_first(key, direct=direct):
            answer = _answer(statement, key, gold, energies)
            if answer.links and not statement.aside:
                return answer
            if not statement.aside and (answer.velocity_links or direct) and not _defines(statement, gold):
                return answer
            if direct or answer.links:
                passed_over.append(answer)
    return passed_over[0] if passed_over else None


def _defines(statement: Statement, gold: Gold) -> bool:
    """Every link is empty, or says what the quantity is in any system: `∂H/∂p`, `v`, `the kinetic energy`."""

    def is_definition(link: list[Token]) -> bool:
        if len(link) == 1 and link[0].text in gold.velocities:
            return True
        return not link or any(
            (token.text.lower() if token.kind == "word" else token.text) in _ABSTRACT for token in link
        )

    return bool(statement.links) and all(map(is_definition, statement.links))


def _answer(statement: Statement, key: str, gold: Gold, energies: Mapping[str, Answer]) -> Answer:
    links: list[Tree] = []
    velocity_links: list[Tree] = []
    sums: list[tuple[Tree, set[str]]] = []
    borrowings = 0
    for tokens in statement.links:
        try:
            tree = parse(tokens)
        except UnreadableError:
            continue
        except TooLargeError:
            return Answer(statement.span)
        names = [token.text for token in tokens if token.kind in ("name", "word")]
        unbound = [name for name in names if name not in gold.scope]
        if not unbound:
            links.append(tree)
        elif gold.velocities.keys() >= set(unbound):
            if not (key == "H" and "L" in names):  # in `H = p x' - L` it is the Lagrangian, not a length
                velocity_links.append(substitute(tree, gold.rates()))
        elif energies and set(unbound) <= set("TKVU"):
            sums.append((tree, set(unbound)))
            borrowings += len(unbound)
    if sums and not links and borrowings <= _MAX_BORROWINGS:
        own = _own_energies(energies, gold)
        links = [substitute(tree, own) for tree, unbound in sums if unbound <= own.keys()]
    return Answer(statement.span, tuple(links), tuple(velocity_links))


def _own_energies(energies: Mapping[str, Answer], gold: Gold) -> dict[str, Tree]:
    """What `H = T + V` stands for. A chain of guesses stands for nothing."""
    return {
        name: energy.links[-1]
        for key, energy in energies.items()
        if energy.links and gold.agree(energy.links, gold.points)
        for name in _SPELLINGS[key]
    }
