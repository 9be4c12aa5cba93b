"""Scalars stay text until a key's type says what they are, so `5e-6` can be a number, `off` a word and `007` an id."""

import math
import re
from typing import Any

_NUMBER = re.compile(r"[-+]?(\d[\d_]*(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d{0,99})(?P<real>(\.\d+)?([eE][-+]?\d+)?)", re.ASCII)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Bare(str):
    """A scalar written without quotes."""

    __slots__ = ()


def is_null(value: Any) -> bool:
    return value is None or value == "" or (isinstance(value, Bare) and value.lower() in ("~", "null", "none"))


def as_bool(value: Any) -> bool | None:
    if isinstance(value, str):
        return _BOOLEANS.get(value.strip().lower())
    return value if isinstance(value, bool) else None


def as_float(value: Any) -> float | None:
    """None unless it is a finite number."""
    if isinstance(value, str):
        value = value.strip()
        if not _NUMBER.fullmatch(value):
            return None
    elif isinstance(value, bool) or not isinstance(value, int | float):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_int(value: Any) -> int | None:
    """None unless it is a whole number of 64 bits; `1e3` and `100.0` are."""
    number = as_float(value)
    if number is None or not number.is_integer():
        return None
    try:
        whole = int(value)  # not through the float, which would round a long seed
    except ValueError:
        whole = int(number)
    return whole if abs(whole) < 2**63 else None


def untyped(value: Any) -> Any:
    """A value under a key that takes anything, read by how it looks."""
    if isinstance(value, dict):
        return {key: untyped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [untyped(item) for item in value]
    if not isinstance(value, Bare):
        return value
    if value.lower() in ("", "~", "null"):
        return None
    if (number := _JSON_NUMBER.fullmatch(value)) and as_float(value) is not None:
        return float(value) if number["real"] else int(value)
    return _BOOLEANS.get(value.lower(), str(value))


def needs_quotes(text: str) -> bool:
    """Written bare, it would not be read back as this text."""
    return is_null(Bare(text)) or untyped(Bare(text)) != text or not text.isprintable()
