"""Tokens to a tree, by recursive descent.

    sum     = product {("+" | "-") product}
    product = signed {"*" signed | "/" divisor | power}
    signed  = {"+" | "-"} power
    power   = atom ["^" signed]
    atom    = number | name | bracket | FRACTION atom atom | function ["^" atom] argument

Where a divisor or an argument without brackets ends depends on spacing, which is why no parser generator is used.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from qgre.adapters.tasks.hamiltonian.notation import FRACTION
from qgre.adapters.tasks.hamiltonian.rewriting import TooLargeError
from qgre.adapters.tasks.hamiltonian.tokens import Token

MAX_DEPTH = 40

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_END = Token("sign", "", 0, False)


class Call(NamedTuple):
    operation: str
    operands: tuple["Tree", ...]


Tree = float | str | Call


class UnreadableError(ValueError):
    """The tokens are no expression."""


def parse(tokens: Sequence[Token]) -> Tree:
    parser = _Parser(tokens)
    tree = parser.sum()
    parser.expect("")
    return tree


def substitute(tree: Tree, meanings: Mapping[str, Tree]) -> Tree:
    if isinstance(tree, Call):
        return Call(tree.operation, tuple(substitute(operand, meanings) for operand in tree.operands))
    return meanings.get(tree, tree) if isinstance(tree, str) else tree


def _call(operation: str, *operands: Tree) -> Call:
    return Call(operation, operands)


def _joined(operation: str, operands: list[Tree]) -> Tree:
    return operands[0] if len(operands) == 1 else Call(operation, tuple(operands))


def _is_number(tree: Tree) -> bool:
    return isinstance(tree, float) or (isinstance(tree, Call) and tree.operation == "neg" and _is_number(tree[1][0]))


class _Parser:
    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens = [_END, _END, *reversed(tokens)]
        self._depth = 0

    @property
    def _next(self) -> Token:
        return self._tokens[-1]

    def _accept(self, sign: str) -> bool:
        found = self._next.kind == "sign" and self._next.text == sign
        if found:
            self._tokens.pop()
        return found

    def expect(self, sign: str) -> None:
        if not self._accept(sign):
            raise UnreadableError

    def sum(self) -> Tree:
        terms = [self._product()]
        while self._next.text in ("+", "-"):
            terms.append(self._product())
        return _joined("+", terms)

    def _product(self) -> Tree:
        factors = [self._signed()]
        while True:
            if self._accept("*"):
                factors.append(self._signed())
            elif self._accept("/"):
                factors.append(_call("reciprocal", self._divisor(factors[-1])))
            elif self._next.kind != "sign" or self._next.text in (*_CLOSERS, FRACTION):
                factors.append(self._power())
            else:
                return _joined("*", factors)

    def _divisor(self, dividend: Tree) -> Tree:
        """`p^2/2m` and `p^2/2(3)` divide by both factors, but `1/2kx^2` starts with a half."""
        factors = [self._signed()]
        if _is_number(dividend) and _is_number(factors[0]):
            return factors[0]
        while self._next.glued and (self._at_symbol() or self._at_bracketed_number()):
            factors.append(self._power())
        return _joined("*", factors)

    def _at_symbol(self) -> bool:
        return self._next.kind == "name" and self._next.text != "e"

    def _at_bracketed_number(self) -> bool:
        return self._next.text == "(" and self._tokens[-2].kind == "number" and self._tokens[-3].text == ")"

    def _signed(self) -> Tree:
        negative = False
        while self._next.text in ("+", "-"):
            negative ^= self._tokens.pop().text == "-"
        return _call("neg", self._power()) if negative else self._power()

    def _power(self) -> Tree:
        self._descend()
        tree = self._atom()
        if self._accept("^"):
            tree = _call("^", tree, self._signed())
        self._depth -= 1
        return tree

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > 2 * MAX_DEPTH:  # a level of brackets passes through a power and an atom
            raise TooLargeError

    def _atom(self) -> Tree:
        if self._next is _END:
            raise UnreadableError
        self._descend()
        tree = self._opened_by(self._tokens.pop())
        self._depth -= 1
        return tree

    def _opened_by(self, token: Token) -> Tree:
        if token.kind == "number":
            return float(token.text)
        if token.kind in ("name", "word"):
            return token.text
        if token.kind == "function":
            exponent = self._atom() if self._accept("^") else None
            call = _call(token.text, self._argument())
            return call if exponent is None else _call("^", call, exponent)
        if token.text == FRACTION:
            return _call("*", self._atom(), _call("reciprocal", self._atom()))
        if token.text not in _CLOSERS:
            raise UnreadableError
        tree = self.sum()
        self.expect(_CLOSERS[token.text])
        return tree

    def _argument(self) -> Tree:
        """Without brackets, `cos 2t` and `cos ω t` take both factors, and `sin α x` only the first."""
        if self._next.text in _CLOSERS:
            return self._atom()
        factors = [self._signed()]
        while self._at_symbol() and (self._next.glued or self._next.text in ("t", "ω")):
            factors.append(self._power())
        return _joined("*", factors)
