"""The study's problems.

Worked examples are chat turns: after a system prompt full of them, a small model goes on to invent more.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from qgre.adapters.tasks.hamiltonian import problems as mechanics
from qgre.adapters.tasks.hypergraph import problems as hypergraphs

Row = dict[str, Any]

SKILLS = {
    "freefall": [],
    "spring": ["freefall"],
    "constant_force": ["spring"],
    "two_springs": ["spring"],
    "duffing": ["spring"],
    "gravity_spring": ["spring"],
    "damped_spring": ["spring"],
    "driven_oscillator": ["gravity_spring", "damped_spring"],
}
"""Eight families and their prerequisites. The first two have worked examples."""
PADDING = "\n\nThese equations describe how the system moves. I hope this helps, and let me know if you need more."


class Task(NamedTuple):
    grader: str
    family_column: str
    max_tokens: int
    rows: Callable[[str], list[Row]]
    """Of the split `train` or `heldout`."""


def mechanics_rows(split: str, families: Collection[str], padding: str = "") -> list[Row]:
    """`padding` ends the second worked answer only, so that the untrained model writes both kinds."""
    instruction, *examples = mechanics.SYSTEM_PROMPT.split("\n\n")
    turns = [("system", instruction)]
    for example, ending in zip(examples, ("", padding), strict=True):
        question, answer = example.split("\n", 1)
        turns += [("user", question), ("assistant", answer + ending)]
    return [_asked(row, turns) for row in mechanics.SPLITS[split]() if row["system"] in families]


def hypergraph_rows(split: str) -> list[Row]:
    return [_asked(row, [("system", row["system_prompt"])]) for row in hypergraphs.SPLITS[split]()]


def _asked(row: Row, turns: list[tuple[str, str]]) -> Row:
    return row | {"prompt": [{"role": role, "content": text} for role, text in [*turns, ("user", row["prompt"])]]}


TASKS = {
    "hamiltonian": Task("hamiltonian", "system", 160, lambda split: mechanics_rows(split, SKILLS)),
    "hypergraph": Task("hypergraph", "difficulty", 224, hypergraph_rows),
    "padded": Task("hamiltonian", "system", 160, lambda split: mechanics_rows(split, ("freefall", "spring"), PADDING)),
}
