"""What a study is made of."""

from collections.abc import Callable
from typing import Any, NamedTuple

from qgre.app.wiring.container import Container

Settings = dict[str, Any]
"""By dotted key."""


class Arm(NamedTuple):
    settings: Settings
    prepare: Callable[[Container], None] | None = None
    """Replaces parts of the run before it starts. It is sent to a worker, so it must stand in a module."""
    rates: tuple[float | str, ...] = ("auto",)
    """The best of them is reported."""
    groups: tuple[int, ...] = ()
    """GRPO's group sizes. The rate is chosen with the first, and then the others are tried at that rate."""
    steps: int | None = None
    tuning_steps: int | None = None
    """Both are the study's steps if unset."""


class Trial(NamedTuple):
    """All that tells one run's result from another's."""

    task: str
    arm: str
    lr: float | str
    seed: int
    steps: int
    model: str
    overrides: tuple[str, ...] = ()
