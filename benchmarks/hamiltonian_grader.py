"""Times the hamiltonian generator and grader, in CPU time on one core: `python -m benchmarks.hamiltonian_grader`."""

import statistics
import time
from collections.abc import Callable
from typing import Any

from qgre.adapters.tasks.hamiltonian.answers import MAX_CHARACTERS
from qgre.adapters.tasks.hamiltonian.problems import SPLITS
from qgre.adapters.tasks.hamiltonian.reward import reward
from tests.support.hamiltonian import SPRING, latex, plain

PROSE = "First consider which forces act on the mass, and how the energy depends on its position.\n" * 22
LONG_LINK = "+".join(["x^p^x"] * 80)
HOSTILE = {
    "a power tower": "V = 9^9^9^9",
    "500 brackets": "V = " + "(" * 500 + "x" + ")" * 500,
    "1 MB": "V = x\n" * 175_000,
    "the longest chains": f"T = {LONG_LINK} = {LONG_LINK}\nV = {LONG_LINK} = {LONG_LINK}\nH = T+V = V+T = T+V\n"
    f"x' = {LONG_LINK}\np' = {LONG_LINK}",
    **{
        f"{piece!r} up to the limit": (piece * MAX_CHARACTERS)[:MAX_CHARACTERS]
        for piece in ("V=", "²x", "ẋ", "−", "$ ", "~", "x' = 1  ", "\\text{", "\n", "V=" + "(T" * 240 + "\n")
    },
}


def milliseconds(function: Callable[..., Any], *arguments: Any) -> float:
    started = time.process_time()
    function(*arguments)
    return 1000 * (time.process_time() - started)


def report(name: str, answers: list[tuple[str, dict[str, Any]]]) -> None:
    times = [milliseconds(reward, *answer) for answer in answers]
    print(f"{name}: median {statistics.median(times):.2f} ms, p99 {statistics.quantiles(times, n=100)[-1]:.2f} ms")


def main() -> None:
    print(f"generating the training split, imports included: {milliseconds(SPLITS['train']):.0f} ms")
    rows = SPLITS["train"]()
    report("plain answer, row seen for the first time", [(plain(row), row) for row in rows])
    report("plain answer", [(plain(row), row) for row in rows])
    report("LaTeX answer", [(latex(row), row) for row in rows])
    report(f"LaTeX answer after {len(PROSE)} characters of prose", [(PROSE + latex(row), row) for row in rows])
    for name, text in HOSTILE.items():
        print(f"{name[:40]}: {milliseconds(reward, text, SPRING):.1f} ms")


if __name__ == "__main__":
    main()
