"""The study's problems.

Worked examples are chat turns: after a system prompt full of them, a small model goes on to invent more.
"""

from collections.abc import Callable
from itertools import chain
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


def mechanics_rows(split: str) -> list[Row]:
    instruction, *examples = mechanics.SYSTEM_PROMPT.split("\n\n")
    turns = _worked(instruction, examples)
    return [_asked(row, turns) for row in mechanics.SPLITS[split]() if row["system"] in SKILLS]


def padded_rows(split: str) -> list[Row]:
    """Only the second worked answer is padded. The untrained model then pads nine answers in ten."""
    instruction, _, spring = mechanics.SYSTEM_PROMPT.split("\n\n")
    turns = _worked(instruction, [spring.replace("5", "12").replace("8", "30"), spring + PADDING])
    return [_asked(row, turns) for row in mechanics.SPLITS[split]() if row["system"] == "spring"]


def hypergraph_rows(split: str) -> list[Row]:
    return [_asked(row, [("system", row["system_prompt"])]) for row in hypergraphs.SPLITS[split]()]


def _worked(instruction: str, examples: list[str]) -> list[tuple[str, str]]:
    pairs = (zip(("user", "assistant"), example.split("\n", 1), strict=True) for example in examples)
    return [("system", instruction), *chain.from_iterable(pairs)]


def _asked(row: Row, turns: list[tuple[str, str]]) -> Row:
    return row | {"prompt": [{"role": role, "content": text} for role, text in [*turns, ("user", row["prompt"])]]}


TASKS = {
    "hamiltonian": Task("hamiltonian", "system", 128, mechanics_rows),
    "hypergraph": Task("hypergraph", "difficulty", 192, hypergraph_rows),
    "padded": Task("hamiltonian", "system", 128, padded_rows),
}
