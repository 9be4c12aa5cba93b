"""Reads HIF's three arrays from a completion, as far as each one goes, so that broken JSON keeps what it got right."""

import json
import re
from typing import Any, NamedTuple

from qgre.domain.records import Span

FIELDS = {"nodes": ("node",), "edges": ("edge",), "incidences": ("edge", "node")}
Entry = tuple[str, ...]

_TAIL = 20_000
_KEY = re.compile(r'"(nodes|edges|incidences)"\s*:\s*(?=\[)')
_GAP = re.compile(r"[\s,]*")
_OPENING = re.compile(r'\{\s*"')
_OPENINGS_TRIED = 8
_DECODER = json.JSONDecoder()


class Listing(NamedTuple):
    entries: list[Entry | None]
    """None for an item that is not what HIF asks for."""
    span: Span


def read_listings(text: str) -> dict[str, Listing]:
    """The last statement of each array."""
    listings = {}
    position = max(len(text.rstrip()) - _TAIL, 0)
    while key := _KEY.search(text, position):
        listings[key[1]] = listing = _listing(text, key.end(), FIELDS[key[1]])
        position = listing.span[1]
    return listings


def is_one_document(text: str, listings: dict[str, Listing]) -> bool:
    """Whether the arrays are members of one valid JSON object."""
    start = min(listing.span[0] for listing in listings.values())
    end = max(listing.span[1] for listing in listings.values())
    openings = [match.start() for match in _OPENING.finditer(text, max(start - _TAIL, 0), start)]
    decoded = (_decode(text, opening) for opening in reversed(openings[-_OPENINGS_TRIED:]))
    return any(stop >= end and value.keys() >= listings.keys() for value, stop in filter(None, decoded))


def entry_of(item: Any, fields: tuple[str, ...]) -> Entry | None:
    """HIF's identifiers are strings or integers; case and surrounding space are not held against them."""
    if not isinstance(item, dict) or not all(type(item.get(field)) in (str, int) for field in fields):
        return None
    return tuple(str(item[field]).strip().casefold() for field in fields)


def _listing(text: str, start: int, fields: tuple[str, ...]) -> Listing:
    entries: list[Entry | None] = []
    position = start + 1
    while True:
        gap = _GAP.match(text, position)
        ahead = gap.end() if gap else position
        if text.startswith("]", ahead):
            return Listing(entries, (start, ahead + 1))
        if (decoded := _decode(text, ahead)) is None:
            return Listing([*entries, None], (start, min(ahead + 1, len(text))))
        if _KEY.match(text, ahead):  # The array was left open, and the next one begins.
            return Listing(entries, (start, position))
        item, position = decoded
        entries.append(entry_of(item, fields))


def _decode(text: str, start: int) -> tuple[Any, int] | None:
    try:
        value, length = _DECODER.raw_decode(text[start : start + _TAIL])
    except (ValueError, RecursionError):
        return None
    return value, start + length
