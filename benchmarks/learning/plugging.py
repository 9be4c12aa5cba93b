"""Changes a run's credit in a way that no config key does."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from dependency_injector import providers

from qgre.app.wiring.container import Container
from qgre.domain.credit.assigner import CreditAssigner


def editing_credit(edit: Callable[[CreditAssigner], None]) -> Callable[[Container], None]:
    """An arm's `prepare`. The edit waits until the credit is built, because that loads the model."""
    return partial(_prepare, edit)


def _prepare(edit: Callable[[CreditAssigner], None], container: Container) -> None:
    build = cast(Any, container.credit).provides

    def edited() -> CreditAssigner:
        edit(credit := build(container))
        return credit

    container.credit.override(providers.Singleton(edited))
