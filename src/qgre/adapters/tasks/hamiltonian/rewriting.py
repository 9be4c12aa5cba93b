"""Substitutions on a text that remember where each character came from."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import NamedTuple

MAX_EDITS = 50_000

Replacement = str | Callable[[re.Match[str]], str]


class TooLargeError(ValueError):
    """The text is past a limit of length or nesting."""


class Rule(NamedTuple):
    pattern: re.Pattern[str]
    replacement: Replacement
    """A function of the match, or a template in which `{1}` is the first group."""


def rule(pattern: str, replacement: Replacement) -> Rule:
    return Rule(re.compile(pattern), replacement)


class _Edit(NamedTuple):
    new_start: int
    new_end: int
    old_start: int
    old_end: int


class Rewritten:
    def __init__(self, source: str, rules: tuple[Rule, ...]) -> None:
        self.text = source
        self._passes: list[list[_Edit]] = []
        for pattern, replacement in rules:
            if pattern.search(self.text):
                self._apply(pattern, replacement)

    def origin(self, start: int, end: int) -> tuple[int, int]:
        """The characters of the source that became `text[start:end]`."""
        for edits in reversed(self._passes):
            if index := bisect_right(edits, start, key=lambda edit: edit.new_start):
                edit = edits[index - 1]
                start = edit.old_start if start < edit.new_end else edit.old_end + start - edit.new_end
            if index := bisect_left(edits, end, key=lambda edit: edit.new_start):
                edit = edits[index - 1]
                end = edit.old_end + max(end - edit.new_end, 0)
        return start, end

    def _apply(self, pattern: re.Pattern[str], replacement: Replacement) -> None:
        edits: list[_Edit] = []
        allowed = MAX_EDITS - sum(map(len, self._passes))
        growth = 0

        def replace(match: re.Match[str]) -> str:
            nonlocal growth
            if len(edits) == allowed:
                raise TooLargeError
            new = replacement.format("", *match.groups("")) if isinstance(replacement, str) else replacement(match)
            start, end = match.span()
            edits.append(_Edit(start + growth, start + growth + len(new), start, end))
            growth += len(new) - (end - start)
            return new

        self.text = pattern.sub(replace, self.text)
        self._passes.append(edits)
