"""The defaults that have changed. An older config keeps the earlier ones, and so does a run that began with them."""

from typing import Any

from qgre.adapters.config_file.coercion import is_null
from qgre.app.config import Config, value_of

_VERSION_3: dict[str, Any] = {
    "generation.max_staleness": 0,
    "algorithm.loss_type": "grpo",
    "algorithm.locked_credit": 0.0,
    "guidance.transfer": 0.0,
    "algorithm.spo.confidence_penalty": 0.0,
    "algorithm.spo.rehearsal_max_surprisal": 0.0,
}
_VERSION_2 = _VERSION_3 | {
    "model.lora_rank": 8,
    "model.lora_alpha": 16.0,
    "data.train_batch_size": 16,
    "training.lr": 5e-6,
    "training.warmup_steps": 10,
    "training.lr_scheduler": "cosine",
    "training.eval_freq": 0,
    "training.reward_concurrency": 8,  # it was one call a worker
    "algorithm.reward_aggregation": "normalize_then_sum",
    "algorithm.reward_range": (0.0, 1.0),
    "algorithm.spo.baseline_prior": 0.5,
    "algorithm.spo.aspiration_target": 0.8,
    "egrs.reward_threshold": 0.5,
    "data.prompt_template": "none",
    "data.eval_split": "id",
    "generation.skip_special_tokens": True,
}
_VERSION_1 = _VERSION_2 | {
    "algorithm.spo.baseline": "prompt",
    "algorithm.spo.aspiration_beta": 0.5,
    "algorithm.spo.rarity_boost": 1.0,
    "algorithm.spo.rehearsal_steps": 0,
    "egrs.exploration_weight": 0.1,
    "egrs.hint_transfer": 0.0,
}
EARLIER_DEFAULTS = {1: _VERSION_1, 2: _VERSION_2, 3: _VERSION_3}
"""For each older format, where its defaults differ from today's."""


def fill_earlier(tree: dict[str, Any], version: int, config: Config) -> None:
    """Gives a tree, which reads as `config` today, the defaults of its format."""
    defaults = dict(EARLIER_DEFAULTS.get(version, {}))
    if config.generation.servers:  # with them, `auto` means what it always has
        defaults.pop("generation.max_staleness", None)
    elif defaults and config.generation.max_staleness == "auto" and isinstance(tree.get("generation"), dict):
        tree["generation"].pop("max_staleness", None)
    fill(tree, defaults)


def earlier_defaults_in(config: Config) -> dict[str, Any]:
    tables = EARLIER_DEFAULTS.values()
    return {key: value for table in tables for key, value in table.items() if value_of(config, key) == value}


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
        if is_null(section.get(last), (*names, last)):
            filled[key] = section[last] = value
    return filled
