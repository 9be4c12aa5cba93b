"""Reads a metadata column that the config names."""

from collections.abc import Mapping
from typing import Any


def column(metadata: Mapping[str, Any], name: str) -> Any:
    """The value under a plain name or a dotted path; None if the row has none."""
    if name in metadata:
        return metadata[name]
    head, _, rest = name.partition(".")
    inner = metadata.get(head)
    return column(inner, rest) if isinstance(inner, Mapping) else None
