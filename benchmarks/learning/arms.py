"""The methods and options that are compared. All but `everything` spend 64 completions a step."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.learning.arm import Arm, Settings
from benchmarks.learning.plugging import editing_credit
from benchmarks.learning.supervised import imitate_solutions
from benchmarks.learning.tasks import SKILLS
from qgre.adapters.config_file.defaults import EARLIER_DEFAULTS
from qgre.domain.credit.assigner import CreditAssigner

_ROOT = Path(__file__).parents[2]


def _draw_evenly(credit: CreditAssigner) -> None:
    """Prompts are drawn by their expected scores, which is a curriculum of its own even with every tier open."""
    credit.expectation = lambda: lambda prompt, placement: 0.5


DEFAULTS = Arm({})
GRPO = Arm({"algorithm.mode": "grpo", "algorithm.credit": "sequence"}, rates=(1e-4, 2.5e-4, 5e-4), groups=(8, 4, 16))
MAXRL = GRPO._replace(settings=GRPO.settings | {"algorithm.scale_rewards": "mean"})
SEQUENCE = Arm({"algorithm.credit": "sequence"})
OPEN = Arm({"data.tier_order": []})
FLAT = OPEN._replace(prepare=editing_credit(_draw_evenly))
SUPERVISED = Arm({}, imitate_solutions)
TREE: Settings = {
    "tutorial.enabled": True,
    "tutorial.skill_tree": {
        skill: {"match_metadata": {"system": skill}, "prerequisites": needs, "review_probability": 0.4}
        for skill, needs in SKILLS.items()
    },
}


def settings_in(path: str, *kept: str) -> Settings:
    """Those of a config file whose keys start with one of `kept`."""

    def by_key(tree: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for section, keys in tree.items():
            yield from ((f"{section}.{key}", keys[key]) for key in (keys if isinstance(keys, dict) else ()))

    return {key: value for key, value in by_key(yaml.safe_load((_ROOT / path).read_text())) if key.startswith(kept)}


_METHOD = ("algorithm", "vprm", "egrs", "lora_pro", "tutorial")
_PHASES = {1: ["q_kinetic", "q_potential"], 2: ["q_hamiltonian"], 3: ["q_dqdt", "q_dpdt", "q_consistency"]}
# The original's method and sampling, at our rate: its 5e-6 needed thousands of steps.
_ORIGINAL = settings_in(
    "tests/adapters/config/original-style.yaml",
    *(*_METHOD, "generation.temperature", "generation.top_", "generation.repetition"),
)
_VERSION_1 = {key: value for key, value in EARLIER_DEFAULTS[1].items() if key.startswith(_METHOD)}

OPTIONS = {
    "phases": Arm({"algorithm.step_qualities": _PHASES}),
    "tiers": Arm({"data.difficulty_column": "difficulty", "data.tier_order": ["tier1", "tier2", "tier3"]}),
    "critic": Arm({"vprm.enabled": True}),
    "eric": Arm({"algorithm.attention_constrained_advantage": True}),
    "egrs": Arm({"egrs.enabled": True}),
    "hints": Arm({"egrs.enabled": True, "egrs.hint_extractor": "hamiltonian"}, rates=(5e-4,), steps=64),
    "kl": Arm({"algorithm.kl_coef": 0.01}),
    "llds": Arm({"algorithm.llds_lag": 2}),
    "traces": Arm({"algorithm.lambda_return": 0.3}),
    "aspiration": Arm({"algorithm.spo.aspiration_beta": 0.5}),
    "lora-dropout": Arm({"generation.lora_dropout_rate": 0.05}),
    "lora-pro": Arm({"lora_pro.enabled": True}),
    "everything": Arm(
        settings_in(
            "examples/everything/config.yaml",
            *(*_METHOD, "generation", "data.train_batch_size", "data.difficulty", "data.tier"),
            *("training.lr", "training.updates", "training.gradient", "training.mastery"),
        ),
        steps=200,
    ),
    "original": Arm(_ORIGINAL),
    "original-v1": Arm(_VERSION_1 | _ORIGINAL),
}
"""Each of the original QGRE's techniques alone, and configs that switch on many."""
OPTIONS |= {
    f"{name}-locked-0": OPTIONS[name]._replace(settings=OPTIONS[name].settings | {"algorithm.locked_credit": 0})
    for name in ("phases", "everything", "original")
}
