"""The defaults that have changed. A version 1 config keeps the earlier ones, and so does a run that began with them."""

from typing import Any

from qgre.adapters.config_file.scalars import is_null
from qgre.app.config import Config, value_of

VERSION_1 = {
    "algorithm.spo.baseline": "prompt",
    "algorithm.spo.aspiration_beta": 0.5,
    "algorithm.spo.rarity_boost": 1.0,
    "algorithm.spo.rehearsal_steps": 0,
    "egrs.exploration_weight": 0.1,
    "egrs.hint_transfer": 0.0,
}


def earlier_defaults_in(config: Config) -> dict[str, Any]:
    return {key: value for key, value in VERSION_1.items() if value_of(config, key) == value}


def fill(tree: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """Sets the keys that a valid config leaves out, and returns those."""
    filled = {}
    for key, value in values.items():
        *names, last = key.split(".")
        section = tree
        for name in names:
            if is_null(section.get(name)):
                section[name] = {}
            section = section[name]
        if is_null(section.get(last)):
            filled[key] = section[last] = value
    return filled
