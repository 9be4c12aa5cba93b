"""An option that is on changes the gradient, or the user is told why it cannot."""

from collections.abc import Iterator

from qgre.app.config import Config, ModelConfig, value_of
from qgre.app.wiring.needs import full_key
from qgre.app.wiring.techniques import TECHNIQUES

_DEFAULTS = Config(model=ModelConfig(path="-"))
_EARLIER = {
    "reward_range": (0, 1),
    "baseline_prior": 0.5,
    "aspiration_target": 0.8,
    "reward_threshold": 0.5,
    "rehearsal_max_surprisal": 0,
    "transfer": 0,
}
"""Older configs hold these, though their users changed nothing."""


def inert_options(config: Config, *, defaults: bool = True) -> list[str]:
    """One line for each, starting with its key. Without `defaults`, only what the user changed is told."""
    reasons: dict[str, str] = {}
    for keys, need, switch in TECHNIQUES:
        for index, key in enumerate(_spelt_out(keys)):
            default, value = value_of(_DEFAULTS, key), value_of(config, key)
            changed = key == "reward" or value not in (default, _EARLIER.get(key.rpartition(".")[2], default))
            is_set = switch(config) is None and (defaults or changed) if switch and index == 0 else changed
            if is_set and (reason := need(config)):
                reasons.setdefault(key, reason)
    return [f"{key} has no effect: {reason}." for key, reason in reasons.items()]


def _spelt_out(keys: str) -> Iterator[str]:
    for key in map(full_key, keys.split()):
        if key.endswith(".*"):
            yield from (key.replace("*", name) for name in value_of(_DEFAULTS, key[:-2]).__struct_fields__)
        else:
            yield key
