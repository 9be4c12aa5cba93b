"""Compares an answer with the gold through math-verify, within bounds that no answer can break."""

import logging
import math
import re
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate
from typing import Any, NoReturn

import sympy
from math_verify import LatexExtractionConfig, parse, verify

from qgre.adapters.tasks.math.commitment import LONGEST_ANSWER

_DEEPEST = 8
_MOST_DIGITS = 10_000
_CPU_SECONDS = 0.6
_LATEX = [LatexExtractionConfig()]
_SPELLINGS = (
    (r"(?<!\\)\$|\\\$|[€£]|^\\[(\[]|\\[)\]]$", ""),
    (r"\s+", " "),
    (r"(?<=\d)(?:\{,\}|,\\!|\\,)(?=\d{3})", ""),
    (r"^ ?-?\d{1,3}(?:,\d{3})+(?:\.\d+)? ?$", lambda match: match[0].replace(",", "")),
    (r"(?<![\w.])\d+(?:\.\d+)?[eE][-+]?\d{1,2}(?![\w.])", lambda match: format(Decimal(match[0]), "f")),
    (r"(?<![\w.])(\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
    (r"(?:√|(?<!\\)sqrt)(?:\(([^()]*)\)|(\d+))", r"\\sqrt{\1\2}"),
    (r"π|(?<![\\A-Za-z])pi\b", r"\\pi "),
    (r"\*\*", "^"),
    (r"\\text\{ ?(?:or|and) ([^{}]*\d[^{}]*)\}", r", \1"),  # Trailing text is dropped as a unit; a second guess is not.
    (r"^(-?[\d.]+) (?!hundred|thousand|[mb]illion|percent)[a-z]{3,}(?: [a-z]+)*$", r"\1"),
)
_SYMBOLS = str.maketrans(
    {"−": "-", "×": r"\times ", "÷": "/", "∞": r"\infty ", "≤": r"\le ", "≥": r"\ge ", "°": "", "²": "^2", "³": "^3"}
    | {"½": r"\frac{1}{2}", "⅓": r"\frac{1}{3}", "⅔": r"\frac{2}{3}", "¼": r"\frac{1}{4}", "¾": r"\frac{3}{4}"}
)
_EAGER = re.compile(r"binom|choose|[Gg]amma|gcd|lcm|floor|ceil|max|min|mod")
_LARGE = re.compile(r"\d{5}|[\^!]")
_LONG_EXPONENT = re.compile(r"\d[eE][-+]?\d{3}")
_MAY_VANISH = re.compile(r"\\[A-Za-z]+|[^\deE^+-]")
# An answer must carry these out, not name them. math-verify would, and so take ∂H/∂p for 0.
_OPERATIONS = (sympy.Derivative, sympy.Integral, sympy.Sum, sympy.Product, sympy.Limit)

# Its own timeout counts whole seconds of wall time, so ours replaces it; it would warn of that in every worker.
for _module in ("parser", "grader"):
    logging.getLogger(f"math_verify.{_module}").setLevel(logging.ERROR)


class _OutOfTime(BaseException):
    """Not an Exception, which sympy and math-verify would swallow."""


def is_right(parts: Sequence[str], gold: str) -> bool:
    """A list is right if it is the gold's list, or if each part is the gold, as in `1/2 or 0.5`."""
    if not parts:
        return False
    if _as_latex(", ".join(parts)) == _as_latex(gold):
        return True
    expected = _parsed_gold(gold)
    try:
        with _cpu_limit(_CPU_SECONDS):
            if _equals(", ".join(parts), expected):
                return True
            return len(parts) > 1 and all(_equals(part, expected) for part in parts)
    except (_OutOfTime, RecursionError, MemoryError):
        return False


def _equals(answer: str, expected: list[Any]) -> bool:
    if not _is_safe_to_parse(answer):
        return False
    parsed = _parsed(answer)
    trees = [each for each in parsed if not isinstance(each, str)]
    if any(tree.has(*_OPERATIONS) or _digits(tree) > _MOST_DIGITS for tree in trees):
        return False
    return verify(expected, parsed, timeout_seconds=None)


def _is_safe_to_parse(answer: str) -> bool:
    """The parser works out some functions and exponents at once, partly in C, which no timer interrupts."""
    depth = max(accumulate((character in "([{") - (character in ")]}") for character in answer), default=0)
    explodes = _LONG_EXPONENT.search(_MAY_VANISH.sub("", answer)) or (_EAGER.search(answer) and _LARGE.search(answer))
    return len(answer) <= LONGEST_ANSWER and depth <= _DEEPEST and not explodes


@lru_cache(maxsize=4096)
def _parsed_gold(gold: str) -> list[Any]:
    return _parsed(gold)


def _parsed(text: str) -> list[Any]:
    return parse(f"${_as_latex(text)}$", _LATEX, extraction_mode="first_match", parsing_timeout=0)


def _as_latex(text: str) -> str:
    text = text[: 2 * LONGEST_ANSWER].strip().translate(_SYMBOLS)
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    return text.strip()


def _digits(tree: Any) -> float:
    """A rough upper bound on the digits of an expression's value, found without working it out."""
    if isinstance(tree, sympy.Rational):
        return math.log10(max(abs(tree.p), tree.q, 2))
    sizes = [_digits(child) for child in (tree if isinstance(tree, sympy.MatrixBase) else tree.args)]
    if isinstance(tree, sympy.Pow):
        return sizes[0] * 10 ** min(sizes[1], 9)
    if isinstance(tree, sympy.factorial | sympy.gamma | sympy.binomial | sympy.exp):
        return sizes[0] * 10 ** min(sizes[0], 9)
    return sum(sizes) or 0.5


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    """CPU time, so that a busy machine changes no verdict. Only the main thread has signals; workers call from it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGPROF, _expire)
    signal.setitimer(signal.ITIMER_PROF, seconds, 0.05)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def _expire(*_: Any) -> NoReturn:
    raise _OutOfTime


# The first comparison builds the parser's tables and imports much of sympy. No answer should pay for that.
verify(_parsed(r"\frac{x + 1}{2}, (1, 2]"), _parsed(r"2\sqrt{3}x^2 - \pi, [0.5, 1)"), timeout_seconds=None)
verify(_parsed(r"\frac{x + 1}{2}"), _parsed(r"y = \sin(x)^2"), timeout_seconds=None)
