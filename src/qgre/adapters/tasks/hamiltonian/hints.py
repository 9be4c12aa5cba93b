"""A hint is the gold line for a quality, written as the answer should be."""

from collections.abc import Mapping
from typing import Any

_ENERGIES = {"q_kinetic": "T", "q_potential": "V", "q_hamiltonian": "H"}
_EQUATIONS = {"q_dqdt": "dqdt", "q_dpdt": "dpdt"}


def extract(quality: str, metadata: Mapping[str, Any]) -> str | None:
    """One line for each component; None for consistency, which has no gold, and for a row that lacks the column."""
    if quality in _ENERGIES:
        heads, column = [_ENERGIES[quality]], f"{_ENERGIES[quality]}_expr"
    elif quality in _EQUATIONS:
        names = _parts(metadata.get("coordinates"), ",")
        if quality == "q_dpdt":
            names = ["p"] if len(names) == 1 else [f"p_{name}" for name in names]
        heads, column = [f"d{name}/dt" for name in names], _EQUATIONS[quality]
    else:
        return None
    formulas = _parts(metadata.get(column), ";")
    if not formulas or len(formulas) != len(heads):
        return None
    return "\n".join(f"{head} = {formula.replace('**', '^')}" for head, formula in zip(heads, formulas, strict=True))


def _parts(value: Any, separator: str) -> list[str]:
    if value is None or value == "":
        return []
    parts = value if isinstance(value, list | tuple) else str(value).split(separator)
    return [str(part).strip() for part in parts]
