"""Finds the answer that a completion commits to.

math-verify's own search gives no offsets, and prefers an early "final answer" to a later correction.
"""

import re
from collections import deque

from qgre.domain.records import Span

LONGEST_ANSWER = 400
_MARKERS_TRIED = 50
_TAIL = 2000

_NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d++)(?:\.\d++)?(?:[eE][-+]?\d++)?|\.\d++"
_BRACES = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,99}+\}){0,99}+\}){0,99}+\}"
_LETTER = r"(?<![A-Za-z'’])[A-Za-z](?![A-Za-z'’])"
_BRACKETS = rf"[(\[](?:[-+*/^., \d{{}}π√]|\\[A-Za-z]++|{_LETTER}){{1,99}}+[)\]]"
_PIECE = rf"{_NUMBER}|\\[A-Za-z]++|\\?%|{_BRACES}|{_BRACKETS}|[π√∞°²³½⅓⅔¼¾]|sqrt|pi\b|{_LETTER}"
_TERM = rf"(?:(?<![\w-])[-−])?(?:\\?[$€£])?[-−]?(?:{_PIECE})++"
_OPERATOR = r"[ ]?(?:[-+−*/×÷^=<>≤≥]|[<>]=|\\(?:times|cdot|div|pm|cup|[lg]eq?)\b)[ ]?|\*\*|:(?=\d)|[ ](?=\d+/\d|\\)"
# A value is delimited LaTeX, or a run of bare mathematics. `$5 and $6` is money: it holds a word, and a digit follows.
_VALUE = re.compile(
    r"\$\$\s*+(?P<display>[^$]{1,400}?)\s*+\$\$"
    r"|\\[(\[]\s*+(?P<escaped>(?s:.){1,400}?)\s*+\\[)\]]"
    r"|(?<![\\\d])\$[ ]?(?P<inline>(?:\\text\{[^{}]{0,99}\}|\\[A-Za-z]++|\\.|(?![a-z]{3})[^$\n]){1,400}?)[ ]?\$(?!\d)"
    rf"|(?P<bare>{_TERM}(?:(?:{_OPERATOR}){_TERM})*+)"
)
_MARKER = re.compile(
    r"(?P<box>\\(?:boxed|fbox)\s?\{)"
    r"|(?:<answer>|####(?![ ]?\d+[.)][ ]+[A-Za-z*])|^A:"
    r"|(?i:\banswer\b[*_ ]{0,4}(?:(?:is|should be|must be|would be)\b:?|[:=]|$)))"
    r"(?:[\s*_`:,≈]|\b(?:actually|about|approximately|exactly|indeed|just|really|therefore|thus)\b){0,20}+",
    re.MULTILINE,
)
_BRACE = re.compile(r"\\.|[{}]")
_MATHEMATICAL = re.compile(r"[\d\\π∞½⅓⅔¼¾]")
_WORD_FOLLOWS = re.compile(r"[ ]+[A-Za-z]")
_DRESS = r"(?:[\s$*]|\\[()\[\] ,;]|\\q?quad|\\text\{|\})*+"
_JOINER = re.compile(
    rf"{_DRESS}(?:,|;|,?{_DRESS}and|(?:[a-z]+)?,?{_DRESS}or(?:[ ](?:maybe|perhaps|possibly))?){_DRESS}", re.IGNORECASE
)


def committed_answer(text: str) -> list[Span]:
    """The last marked answer, or else the last value; several spans if it is a list, as in `17 or 18`."""
    markers = deque(_MARKER.finditer(text), maxlen=_MARKERS_TRIED)
    for marker in reversed(markers):
        if marker["box"] and _box(text, marker):
            boxes = [box for each in markers if each["box"] and (box := _box(text, each))]
            return _inside_boxes(text, _last_list(text, boxes))
        if not marker["box"] and (stated := _stated(text, marker.end())):
            return stated
    end = len(text.rstrip())
    values = [match for match in _VALUE.finditer(text, max(end - _TAIL, 0), end) if _is_value(match)]
    listed = _last_list(text, [match.span() for match in values])
    if len(listed) > 1 and _starts_clause(text, listed[-2][1], values[-1]):
        listed = listed[-1:]
    return [_content(match) for match in values if match.span() in listed]


def _box(text: str, marker: re.Match[str]) -> Span | None:
    """The whole box, or None if it is empty. One that never closes runs on, and so equals nothing."""
    depth, limit = 1, min(marker.end() + 2 * LONGEST_ANSWER, len(text))
    for brace in _BRACE.finditer(text, marker.end(), limit):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return (marker.start(), brace.end()) if text[marker.end() : brace.start()].strip() else None
    return marker.start(), limit


def _inside_boxes(text: str, boxes: list[Span]) -> list[Span]:
    closed = all(text.count("{", start, end) <= text.count("}", start, end) for start, end in boxes)
    return [(text.index("{", start) + 1, end - 1) for start, end in boxes] if closed else boxes


def _stated(text: str, start: int) -> list[Span]:
    """The value that stands right at `start`, and any that are listed after it."""
    limit = start + 2 * LONGEST_ANSWER
    first = _VALUE.match(text, start, limit)
    if first is None or (not _is_value(first) and _WORD_FOLLOWS.match(text, first.end())):  # "The answer is a number"
        return []
    listed = [first]
    for match in _VALUE.finditer(text, first.end(), limit):
        gap = listed[-1].end()
        if not _JOINER.fullmatch(text, gap, match.start()) or not _is_value(match) or _starts_clause(text, gap, match):
            break
        listed.append(match)
    return [_content(match) for match in listed]


def _starts_clause(text: str, gap: int, value: re.Match[str]) -> bool:
    """As 9 does in "18, and 9 eggs are left", and does not in "18 or 9 eggs"."""
    if "or" in text[gap : value.start()] or text.startswith((" or ", " and "), value.end()):
        return False
    return bool(_WORD_FOLLOWS.match(text, value.end()))


def _last_list(text: str, spans: list[Span]) -> list[Span]:
    first = len(spans) - 1
    while first > 0 and _JOINER.fullmatch(text, spans[first - 1][1], spans[first][0]):
        first -= 1
    return spans[first:]


def _is_value(match: re.Match[str]) -> bool:
    return match["bare"] is None or bool(_MATHEMATICAL.search(match["bare"]))


def _content(match: re.Match[str]) -> Span:
    """Without its delimiters; and of a sum such as `9 * 2 = 18`, only the result."""
    start, end = match.span(match.lastgroup or 0)
    working = re.match(r"[-+−*/×÷^=().,$\d ]*= ?(?=.)", match.string[start:end])
    return (start + working.end() if working else start), end
