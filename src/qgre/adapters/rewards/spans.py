"""Brings a reward's spans into one shape: sorted, disjoint, and inside the text."""

from collections.abc import Container, Iterable, Mapping
from numbers import Real
from typing import Any

from qgre.domain.records import Span


def clean_spans(given: Any, qualities: Container[str], text: str) -> tuple[dict[str, tuple[Span, ...]], int]:
    """Each quality's spans, and how many had to be clamped, merged or dropped."""
    if not isinstance(given, Mapping):
        return {}, int(given is not None)
    cleaned, bad = {}, 0
    for quality, value in given.items():
        offsets = [_offsets(span) if quality in qualities else None for span in _listed(value)]
        inside = [_clamped(span, len(text)) for span in offsets]
        bad += sum(span is None or span != original for span, original in zip(inside, offsets, strict=True))
        usable = sorted(span for span in inside if span is not None)
        if merged := _merged(usable):
            cleaned[str(quality)] = merged
            bad += len(usable) - len(merged)
    return cleaned, bad


def _listed(value: Any) -> list[Any]:
    """A lone dict or pair is one span."""
    try:
        items = [value] if isinstance(value, Mapping | str) else list(value)
    except TypeError:
        return [value]
    return [items] if items and isinstance(items[0], Real) else items


def _offsets(span: Any) -> Span | None:
    try:
        start, end = (span["start"], span["end"]) if isinstance(span, Mapping) else span
        return (int(start), int(end)) if (int(start), int(end)) == (start, end) else None
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def _clamped(span: Span | None, length: int) -> Span | None:
    if span is None:
        return None
    start, end = max(span[0], 0), min(span[1], length)
    return (start, end) if start < end else None


def _merged(spans: Iterable[Span]) -> tuple[Span, ...]:
    merged: list[Span] = []
    for start, end in spans:
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return tuple(merged)
