"""The study's problems."""

from collections.abc import Callable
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
    return mechanics.SPLITS[f"eight_{split}"]()


def padded_rows(split: str) -> list[Row]:
    """Only the second worked answer is padded. The untrained model then pads nine answers in ten."""
    instruction, _, spring = mechanics.SYSTEM_PROMPT.split("\n\n")
    examples = [spring.replace("5", "12").replace("8", "30"), spring + PADDING]
    springs = (row for row in mechanics.SPLITS[split]() if row["system"] == "spring")
    return [mechanics.after_examples(row, instruction, examples) for row in springs]


def hypergraph_rows(split: str) -> list[Row]:
    return [mechanics.after_examples(row, row["system_prompt"], ()) for row in hypergraphs.SPLITS[split]()]


TASKS = {
    "hamiltonian": Task("hamiltonian", "system", 128, mechanics_rows),
    "hypergraph": Task("hypergraph", "difficulty", 192, hypergraph_rows),
    "padded": Task("hamiltonian", "system", 128, padded_rows),
}
