"""Coverage-guided fuzzing of the hamiltonian grader. From the repository's root:

    pip install atheris
    python -m tests.fuzz.fuzz_hamiltonian -max_total_time=120

A finding is an exception, a verdict that breaks `check_verdict`, earlier text that spoils a final answer, or an input
that takes two seconds.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["qgre"]):
    from tests.adapters.hamiltonian.test_reading import RIGHT, WRONG
    from tests.support.hamiltonian import CASES, check_verdict, plain

SEEDS = [(case, case["completion"]) for case in CASES] + [(problem, text) for problem, _, text in RIGHT + WRONG]
PROBLEMS = list({problem["H_expr"]: problem for problem, _ in SEEDS}.values())


def grade(data):
    """The first byte picks the problem."""
    problem, text = PROBLEMS[sum(data[:1]) % len(PROBLEMS)], data[1:].decode("utf-8", "ignore")
    check_verdict(text, problem)
    assert check_verdict(f"{text}\nMy answer follows.\n{plain(problem)}", problem).reward == 1


if __name__ == "__main__":
    hamiltonians = [problem["H_expr"] for problem in PROBLEMS]
    with tempfile.TemporaryDirectory() as corpus:
        for number, (problem, text) in enumerate(SEEDS):
            Path(corpus, str(number)).write_bytes(bytes([hamiltonians.index(problem["H_expr"])]) + text.encode())
        atheris.Setup([sys.argv[0], corpus, "-timeout=2", "-max_len=600", *sys.argv[1:]], grade)
        atheris.Fuzz()
