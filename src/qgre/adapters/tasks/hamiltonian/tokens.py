"""The tokens of one expression, which ends where its line turns to prose."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from qgre.adapters.tasks.hamiltonian.notation import BREAK, FRACTION, FUNCTIONS, LETTER, UNIT, UNKNOWN
from qgre.adapters.tasks.hamiltonian.rewriting import TooLargeError

MAX_TOKENS = 500

_FUNCTIONS = FUNCTIONS.split()
_CONNECTIVES = {
    "and", "as", "at", "because", "but", "by", "for", "from", "hence", "if", "in", "is", "it", "on", "or", "since",
    "so", "that", "then", "therefore", "this", "thus", "to", "we", "when", "where", "which", "while", "with",
}  # fmt: skip
_WORDS = _CONNECTIVES | {"am", "an", "my", "why", "try", "mass", "max"}
_UNIT_POWER = r"(?:\^(?:-?\d|\(-?\d\)|\{-?\d\}))?"
_UNITS = (
    rf"(?:{UNIT}|kg|rad|Hz|N[ms]?|J|W|m(?=/s\b| s\^[({{]?-)|s(?=\^[({{]?-)){_UNIT_POWER}"
    rf"(?:(?:[*/]| ?[*/]? ?(?={UNIT}|m/s|s\^[({{]?-)| (?=m\b))(?:{UNIT}|kg|rad|m|s){_UNIT_POWER}){{0,4}}(?![\w'])"
)
_UNIT = re.compile(rf"[(\[] ?(?:{_UNITS}) ?[)\]]|{_UNITS}")
_TOKEN = re.compile(
    r" *(?:(?P<number>(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+|(?=\.[0-9]))"
    r"(?:\.[0-9]+|\.(?=[*/)]))?(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<word>[{LETTER}][{LETTER}0-9_']{{0,40}})|(?P<sign>[-+*/^()\[\]{{}}{FRACTION}{UNIT}])"
    rf"|(?P<unknown>[{UNKNOWN}∂_'%]|,(?=[0-9])))"
)
_BRACKETED = re.compile(r"[(\[](?:[^()\[\]\n]|\([^()\n]{0,80}\)){1,300}[)\]]")
_ARGUMENTS = re.compile(rf"\( ?[{LETTER}][\w']{{0,8}}(?:, ?[{LETTER}][\w']{{0,8}}){{0,8}} ?\)")
_FREE_WORD = re.compile(r"(?<![-+*/^] )(?<![\w+*/^-])[A-Za-z]{2,}+(?! ?[+*/^])")
_CAPTION = re.compile(r"  \(\d\d?\)| +\((?:[KP]E|[TVH]|T ?\+ ?V|-?∂[HV]/∂\w{1,4})\)(?! *[=+*/])")


class Token(NamedTuple):
    kind: Literal["number", "name", "function", "sign", "word"]
    text: str
    end: int
    glued: bool
    """No space stands before it, which is all that tells `p/2m` from `k/2 x`."""


class Lexer:
    """Knows one problem's symbols, and by them tells the product `mgx` from the word `and`."""

    def __init__(self, names: frozenset[str], moving: frozenset[str]) -> None:
        self._names = names
        self._moving = moving
        spellings = {"_?".join(map(re.escape, name)) + r"(?![_0-9'])": len(name) for name in names}
        spellings |= {function: len(function) for function in _FUNCTIONS}
        longest_first = sorted(spellings, key=lambda spelling: (-spellings[spelling], spelling))
        self._piece = re.compile("|".join(longest_first) + rf"|[0-9]+|[{LETTER}](?:_\w*|[0-9]+)?'*|.")

    def read(self, text: str, start: int, stop: int) -> tuple[list[Token], int]:
        """The tokens from `start` on, without units and bracketed remarks, and where they end."""
        tokens: list[Token] = []
        depth, position, among_units = 0, start, False
        for _ in range(MAX_TOKENS):
            match = _TOKEN.match(text, position, stop)
            if not match or self._ends(match, tokens, depth):
                return tokens, position
            if tokens and _is_operand(tokens[-1]):
                unit_end = self._unit(match, among_units=among_units)
                among_units |= bool(unit_end)
                if skipped := unit_end or self._remark(match):
                    position = skipped
                    continue
            depth += (match["sign"] in ("(", "[", "{")) - (match["sign"] in (")", "]", "}"))
            tokens.extend(self._tokens(match))
            position = self._past_arguments(text, tokens[-1])
            if len(tokens) > MAX_TOKENS:
                break
        raise TooLargeError

    def is_prose(self, word: str) -> bool:
        if word in self._names or word in _FUNCTIONS:
            return False
        if word.lower() in _WORDS:
            return True
        letters = word.replace("'", "")
        if not (letters.isascii() and letters.isalpha() and len(letters) > 1):
            return False
        if not (letters[1:].islower() or (letters.isupper() and len(letters) > 3)):
            return False
        return any(piece[0] in "aeiouAEIOU" and self._is_stray(piece) for piece in self._piece.findall(word))

    def _is_stray(self, piece: str) -> bool:
        return piece not in self._names and piece not in _FUNCTIONS

    def _is_word(self, match: re.Match[str]) -> bool:
        """Letters that touch a digit or carry a power are a product, whatever they spell."""
        before, after = match.string[match.start("word") - 1], match.string[match.end() : match.end() + 1]
        return not before.isdigit() and after != "^" and self.is_prose(match["word"])

    def _ends(self, match: re.Match[str], tokens: list[Token], depth: int) -> bool:
        if match["sign"] in (")", "]", "}"):
            return depth == 0
        if not tokens or not _is_operand(tokens[-1]):
            return False
        if match["sign"] == "-":  # a dash that opens a remark
            following = re.match(r" ([A-Za-z]{3,20}) [A-Za-z]", match.string[match.end() : match.end() + 24])
            return bool(following) and self.is_prose(following[1])
        if not match["word"] or not self._is_word(match) or _UNIT.match(match.string, match.start("word")):
            return False
        # A link in words or with an integral cannot be evaluated, but its chain may go on.
        in_words = tokens[-1].kind == "word" or any(token.text == UNKNOWN for token in tokens[:4])
        return not in_words or match["word"].lower() in _CONNECTIVES

    def _unit(self, match: re.Match[str], *, among_units: bool) -> int:
        """The end of the unit that starts here, or 0. A lone `m` is the mass, except in `(2 kg)(3 m)`."""
        start = match.start(match.lastindex or 0)
        if among_units and match[0] == " m" and match.string[start - 2].isdigit():
            return max(match.end(), self._unit(match, among_units=False))
        unit = _UNIT.match(match.string, start)
        return unit.end() if unit and unit[0].strip("()[] ") not in self._names else 0

    def _remark(self, match: re.Match[str]) -> int:
        """The end of the bracketed remark that starts here, after a space, or 0."""
        start = match.start(match.lastindex or 0)
        group = _BRACKETED.match(match.string, start)
        if not group or start == match.start():
            return 0
        is_remark = _CAPTION.match(match.string, match.start()) or "=" in group[0] or BREAK in group[0]
        return group.end() if is_remark or any(map(self.is_prose, _FREE_WORD.findall(_UNIT.sub("", group[0])))) else 0

    def _tokens(self, match: re.Match[str]) -> Iterator[Token]:
        glued = not match[0].startswith(" ")
        if match["number"]:
            yield Token("number", match["number"].replace(",", ""), match.end(), glued)
        elif match["sign"]:
            yield Token("sign", match["sign"], match.end(), glued)
        elif match["unknown"]:
            yield Token("name", match["unknown"], match.end(), glued)
        elif self._is_word(match):
            yield Token("word", match["word"], match.end(), glued)
        else:
            start = match.start("word")
            for piece in self._piece.finditer(match["word"]):
                name = piece[0].replace("_", "")
                kind = "function" if name in _FUNCTIONS else "number" if name.isdigit() else "name"
                yield Token(kind, name, start + piece.end(), glued or piece.start() > 0)

    def _past_arguments(self, text: str, token: Token) -> int:
        """`x(t)` and `V(x)` are no products."""
        arguments = _ARGUMENTS.match(text, token.end)
        if arguments and (token.text in ("T", "V", "H") or (token.text in self._moving and arguments[0] == "(t)")):
            return arguments.end()
        return token.end


def _is_operand(token: Token) -> bool:
    return token.kind in ("number", "name", "word") or token.text in (")", "]", "}")


@lru_cache(maxsize=256)
def lexer_for(names: frozenset[str], moving: frozenset[str]) -> Lexer:
    return Lexer(names, moving)
