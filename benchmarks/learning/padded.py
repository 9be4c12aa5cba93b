"""Whether length shaping removes idle sentences. Its runs have the defaults of config version 3."""

from benchmarks.learning.arm import Arm, Settings
from benchmarks.learning.plan import SMALLEST, Study
from qgre.adapters.config_file.defaults import EARLIER_DEFAULTS

_METHODS: dict[str, Settings] = {
    "grpo": {"reward": "benchmarks.learning.rewards:hamiltonian_scalar", "algorithm.mode": "grpo"},
    "defaults": {},
}
_SHAPINGS: dict[str, Settings] = {
    "": {},
    # The floor is above the best wrong answer's 5/6, as the manual advises.
    "+brevity_bonus": {"algorithm.length_shaping": "brevity_bonus", "algorithm.length_shaping_floor": 0.85},
    "+gr3": {"algorithm.length_shaping": "gr3"},
}
_ARMS = {
    name + suffix: Arm(settings | shaping, rates=(2.5e-4,))
    for name, settings in _METHODS.items()
    for suffix, shaping in _SHAPINGS.items()
}

STUDY = Study(("padded",), _ARMS, {}, model=SMALLEST, steps=32, settings=EARLIER_DEFAULTS[3])
