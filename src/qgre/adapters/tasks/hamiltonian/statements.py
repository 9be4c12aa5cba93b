"""Finds what a completion states about each quantity: a head such as `V(x) =`, then a chain of equal expressions."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from qgre.adapters.tasks.hamiltonian.gold import Gold
from qgre.adapters.tasks.hamiltonian.notation import BREAK, FRACTION, LETTER, UNKNOWN, normalise
from qgre.adapters.tasks.hamiltonian.rewriting import TooLargeError
from qgre.adapters.tasks.hamiltonian.tokens import Token

MAX_HEADS = 10_000
MAX_LINKS = 16
MAX_CHAIN_TOKENS = 1000
MAX_STATEMENTS = 16
"""How far back, for each quantity, definitions such as `dx/dt = ∂H/∂p` are passed over."""

_SYNONYMS = {
    **dict.fromkeys(("K", "KE", "Ek", "EK", "Ekin", "Ttotal", "kinetic", "kinetic energy"), "T"),
    **dict.fromkeys(("U", "PE", "Ep", "Epot", "Vtotal", "Veff", "potential", "potential energy"), "V"),
    **dict.fromkeys(("Htotal", "hamiltonian"), "H"),
}
_VARIABLE = rf"[{LETTER}][\w']{{0,8}}"
_HEAD = re.compile(
    rf"(?<![\w'])(?:(?P<label>(?i:(?:kinetic|potential)(?:[ _]energy)?|hamiltonian))|\((?P<bracketed>[TVH])\)"
    rf"|(?P<name>[TVHKU]|[KP]E|[ETVH]_\w{{1,5}}|[{LETTER}]\w{{0,11}}'))"
    rf"(?: ?\( ?{_VARIABLE}(?: ?[,;] {{0,2}}{_VARIABLE}){{0,8}} ?\))?"
    rf"(?: {{0,3}}(?P<equals>=)|[ {BREAK}]{{0,4}}(?:[:|]|is\b:?|equals\b)[\s{BREAK}]{{0,8}})"
)
_OPENING = re.compile(r"(?:^|[\n:;,.¦])[ #>]*(?:[-+*]+ |\(?\w{1,3}\)|\d{1,2} ?-|[Ss]tep \d) *$|(?:^|\n) *\* *$")
_ANOTHER_T = re.compile(rf"(?i:period|tension)(?: is)?[ :,{BREAK}]*$")
_LAST_WORD = re.compile(r"([A-Za-z]{2,})\)? (?:- +)?$")
_OPERATOR = re.compile(rf"[-+*/^_∂{FRACTION}{UNKNOWN}]$")
_OPERAND = re.compile(rf"[{LETTER}0-9)\]}}']$")
_LINK = re.compile(rf" *(?:=|,? ?or\b[ {BREAK}]*)")
_AT_A_POINT = re.compile(rf"[ {BREAK}]*(?:at|when)\b(?! all| every| any)")


class Statement(NamedTuple):
    span: tuple[int, int]
    links: tuple[list[Token], ...]
    """Empty when the statement is past a limit."""
    aside: bool = False
    """It gives a value at one point, as `V = 0 at y = 0` does, or says that H is conserved."""


class _Head(NamedTuple):
    key: str
    start: int
    end: int
    direct: bool
    """It is the quantity's own symbol and an equals sign, rather than a synonym or a label."""


class Statements:
    def __init__(self, completion: str, gold: Gold) -> None:
        self._gold = gold
        self._rewritten = normalise(completion)
        self._text = self._rewritten.text
        self._heads: dict[str, list[_Head]] = {}
        self._stops: list[int] = []
        """Where a statement starts right after another's last term, with no punctuation between."""
        self._find_heads()

    def latest_first(self, key: str, *, direct: bool) -> Iterator[Statement]:
        heads = [head for head in self._heads.get(key, ()) if head.direct == direct]
        return map(self._read, reversed(heads[-MAX_STATEMENTS:]))

    def _find_heads(self) -> None:
        previous = None
        for count, match in enumerate(_HEAD.finditer(self._text)):
            if count == MAX_HEADS:
                raise TooLargeError
            head = self._head(match)
            if head is None:
                continue
            before = self._text[max(head.start - 24, 0) : head.start]
            if head.key == "T" and _ANOTHER_T.search(before):
                continue
            if not (match["label"] and not _OPERATOR.search(before.rstrip())) and not self._opens(before):
                if not self._follows(previous, head, before):
                    continue
                self._stops.append(head.start)
            self._heads.setdefault(head.key, []).append(head)
            previous = head

    def _head(self, match: re.Match[str]) -> _Head | None:
        name = match["label"].lower().replace("_", " ") if match["label"] else match["bracketed"] or match["name"]
        name = name.replace("_", "")
        key = name if name in ("T", "V", "H") else None
        if name.endswith("'"):
            key = self._gold.vocabulary.aliases.get(name[:-1])
        if key:
            return _Head(key, match.start(), match.end(), direct=bool(match["equals"]))
        if name in _SYNONYMS and name not in self._gold.scope:
            return _Head(_SYNONYMS[name], match.start(), match.end(), direct=False)
        return None

    def _opens(self, before: str) -> bool:
        """A head is not the tail of an expression, as the V of `L = T - V = ...` is."""
        last = before.rstrip(" ")[-1:]
        if not _OPERATOR.match(last) and not _OPERAND.match(last):
            return True
        word = _LAST_WORD.search(before)
        return bool(_OPENING.search(before)) or (word is not None and self._gold.lexer.is_prose(word[1]))

    def _follows(self, previous: _Head | None, head: _Head, before: str) -> bool:
        """In `T = p^2/10 V = 4x^2` the next quantity in order starts a statement; in `p = m x' = ...` none does."""
        if previous is None or not before.endswith(" ") or _OPERATOR.search(before.rstrip()):
            return False
        if head.start - previous.end > 400 or "\n" in self._text[previous.end : head.start]:
            return False
        step = self._order(head.key) - self._order(previous.key)
        return before.endswith("  ") or (head.key != previous.key and step in (0, 1))

    def _order(self, key: str) -> int:
        return "TVH".index(key) if key in ("T", "V", "H") else 3 + (key in self._gold.vocabulary.momenta)

    def _is_aside(self, only: Token, position: int) -> bool:
        return only.text in ("const", "constant", "E") or bool(_AT_A_POINT.match(self._text, position))

    def _read(self, head: _Head) -> Statement:
        stop = next((stop for stop in self._stops if stop >= head.end), len(self._text))
        links: list[list[Token]] = []
        position = end = head.end
        try:
            while len(links) < MAX_LINKS:
                tokens, position = self._gold.lexer.read(self._text, position, stop)
                links.append(tokens)
                if sum(map(len, links)) > MAX_CHAIN_TOKENS:
                    break
                end = tokens[-1].end if tokens else end
                if not (link := _LINK.match(self._text, position, stop)):
                    aside = len(links) == len(tokens) == 1 and self._is_aside(tokens[0], position)
                    return Statement(self._rewritten.origin(head.start, end), tuple(links), aside)
                position = link.end()
        except TooLargeError:
            pass
        line_end = self._text.find("\n", position)
        return Statement(self._rewritten.origin(head.start, line_end if line_end >= 0 else len(self._text)), ())
