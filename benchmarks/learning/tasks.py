"""The study's problems."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.learning.arm import Settings
from qgre.adapters.datasets import read_rows
from qgre.adapters.tasks.hamiltonian import hints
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
_LINES = ("q_kinetic", "q_potential", "q_hamiltonian", "q_dqdt", "q_dpdt")
_GSM8K_TUNING = 1000


class Task(NamedTuple):
    settings: Settings
    rows: Callable[[str], list[Row]] | None = None
    """Of the split `train` or `heldout`, unless the settings name the data."""
    tuning_rows: Callable[[], list[Row]] | None = None
    """Held out while settings are chosen, in place of `heldout`."""
    grader: str | None = None
    """Grades evaluations in full, whatever an arm trains on."""
    family_column: str = "tier"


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


def worded_rows(split: str) -> list[Row]:
    return mechanics.SPLITS[f"worded_{split}"]()


def wall_rows(split: str) -> list[Row]:
    """The six families without a worked example, for which the untrained 135M model samples no perfect answer."""
    rows = (row for row in mechanics_rows(split) if row["system"] not in ("freefall", "spring"))
    return [row | {"solution": "\n".join(str(hints.extract(line, row)) for line in _LINES)} for row in rows]


def gsm8k_rows(split: str) -> list[Row]:
    """From the Hub, or from the files that $GSM8K names, with `{}` for `train` or `test`.

    The split `tuning` is the end of the training file, and no run trains on it.
    """
    source = os.environ.get("GSM8K", "hf:openai/gsm8k:main:{}").format("test" if split == "heldout" else "train")
    request = "Let's think step by step, and put the final answer within \\boxed{}."
    rows = [{"prompt": f"{row['question']} {request}", "answer": row["answer"]} for row in read_rows(source)]
    return {"train": rows[:-_GSM8K_TUNING], "tuning": rows[-_GSM8K_TUNING:], "heldout": rows}[split]


def gsm8k_tuning_rows(split: str) -> list[Row]:
    """For studies that choose a default, and so must leave the test rows alone."""
    return gsm8k_rows("tuning" if split == "heldout" else split)


def _built_in(grader: str, family_column: str, max_tokens: int, rows: Callable[[str], list[Row]]) -> Task:
    settings = {"reward": grader, "generation.max_tokens": max_tokens, "algorithm.spo.family_column": family_column}
    return Task(settings, rows, None, grader, family_column)


def _gym(source: str, max_tokens: int = 12, heldout: int = 256) -> Task:
    return Task(
        {"data.train_files": [f"gym:{source}"], "data.eval_limit": heldout, "generation.max_tokens": max_tokens}
    )


TUNING = {
    "family_relationships": _gym("family_relationships"),
    "chain_sum": _gym("chain_sum:max_terms=3:max_digits=2"),
    "letter_counting": _gym("letter_counting:min_words=2:max_words=5"),
}
"""The defaults may be chosen on these."""
TEST = {
    "gcd": _gym("gcd:max_value=100"),
    "needle_haystack": _gym("needle_haystack:min_num_statements=4:max_num_statements=8"),
    "number_sequence": _gym("number_sequence"),
    "calendar_arithmetic": _gym("calendar_arithmetic"),
}
"""Named before any training on them: the untrained 360M model solves each now and then. Choose nothing on them."""

_GSM8K = {"reward": "math", "generation.max_tokens": 320}
_WORDED = _built_in("hamiltonian", "system", 128, worded_rows)
_WALL = _built_in("hamiltonian", "system", 128, wall_rows)
TASKS = {
    **TUNING,
    **TEST,
    "ladder": _gym("word_sequence_reversal:min_words=2..12:max_words=2..12", max_tokens=56, heldout=528),
    "short-ladder": _gym("word_sequence_reversal:min_words=2..8:max_words=2..8", max_tokens=40, heldout=512),
    "hamiltonian": _built_in("hamiltonian", "system", 128, mechanics_rows),
    "hypergraph": _built_in("hypergraph", "difficulty", 192, hypergraph_rows),
    "padded": _built_in("hamiltonian", "system", 128, padded_rows),
    "worded": _WORDED._replace(tuning_rows=lambda: mechanics_rows("heldout")),
    "wall": _WALL._replace(settings=_WALL.settings | {"reward": "benchmarks.learning.rewards:hamiltonian_perfect"}),
    "gsm8k": Task(_GSM8K, gsm8k_rows, lambda: gsm8k_rows("tuning")),
    "gsm8k-tuning": Task(_GSM8K, gsm8k_tuning_rows),
}
