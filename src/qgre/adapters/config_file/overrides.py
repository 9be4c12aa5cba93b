"""`--set key.path=value`."""

from typing import Any

from qgre.adapters.config_file.document import MAX_DEPTH, Document
from qgre.adapters.config_file.keys import ALIASES
from qgre.adapters.config_file.scalars import Bare, is_null
from qgre.domain.errors import UserError


def apply_override(document: Document, override: str) -> None:
    label = f"--set {override[:80]}"
    key, equals, text = override.partition("=")
    path = tuple(part.strip() for part in key.split("."))
    if not equals or not all(path) or len(path) > MAX_DEPTH:
        raise UserError(f"{label}: write it as key.path=value, such as training.lr=1e-5.")
    path = ALIASES.get(path, path)
    section = document.tree
    for depth, name in enumerate(path[:-1], start=1):
        if is_null(section.get(name)):
            section[name] = {}
            document.overrides[path[:depth]] = label
        section = section[name]
        if not isinstance(section, dict):
            raise UserError(f"{label}: {'.'.join(path[:depth])} is not a section. Set its whole value.")
    section[path[-1]] = _value(text.strip(), label)
    document.overrides[path] = label


def _value(text: str, label: str) -> Any:
    """Only what opens with a bracket or a quote is YAML, so a `#` or a `: ` in a sentence stays as it is."""
    return Document(label).parse(text) if text.startswith(("[", "{", '"', "'")) else Bare(text)
