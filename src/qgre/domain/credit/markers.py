"""The general-purpose text segmenters: `qwen3_xml`, `label` and `hif_json`."""

import re
from collections.abc import Iterator, Sequence

from qgre.domain.credit.segments import FORMAT, OTHER, Mark, Marker, step_label

_STEP_TAG = re.compile(r"<(/?)step_?0*(\d{1,6})[^<>]{0,200}>", re.IGNORECASE)
_JSON_TOKEN = re.compile(r'"((?:[^"\\\n]|\\.)*+)"?(\s*+:)?|[{}\[\],]')
_HIF_STEPS = {"nodes": 1, "edges": 2, "incidences": 3}


def step_tags(text: str) -> Iterator[Mark]:
    """`<stepN…>` and its closing tag are FORMAT; what stands between them is STEP_N."""
    for tag in _STEP_TAG.finditer(text):
        yield tag.start(), FORMAT
        yield tag.end(), OTHER if tag[1] else step_label(tag[2])


def by_patterns(patterns: Sequence[tuple[re.Pattern[str], str]], default: str) -> Marker:
    """Each match opens its region until the next match. Where two start together, the one listed first wins."""

    def marks(text: str) -> list[Mark]:
        opened = {0: default}
        for pattern, label in reversed(patterns):
            opened.update((match.start(), label) for match in pattern.finditer(text))
        return sorted(opened.items())

    return marks


def hif_keys(text: str) -> Iterator[Mark]:
    """Each top-level key of HIF with its value; the rest of the object is FORMAT. The JSON may be broken or cut off."""
    opening = text.find("{")
    while opening >= 0:
        yield opening, FORMAT
        depth, end = 0, len(text)
        for token in _JSON_TOKEN.finditer(text, opening):
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            if depth == 1 and token[2] and token[1] in _HIF_STEPS:
                yield token.start(), step_label(_HIF_STEPS[token[1]])
            elif depth == 0 or (depth == 1 and token[0] == ","):
                yield token.start(), FORMAT
            if depth == 0:
                end = token.end()
                break
        yield end, OTHER
        opening = text.find("{", end)
