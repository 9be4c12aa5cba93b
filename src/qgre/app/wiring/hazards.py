"""Settings that are valid, and that older configs rely on, but with which runs have been seen to get worse."""

from qgre.app.config import Config
from qgre.app.wiring.techniques import LOCKS_PARTS
from qgre.domain.reports import Notice

_UNJUDGED_PARTS = (
    "This run has phases, and algorithm.locked_credit is 0, the default of configs up to version 3. "
    "The parts of an answer that only a later phase judges may decay. Set it to 2."
)


def hazards(config: Config) -> list[Notice]:
    unjudged = LOCKS_PARTS(config) is None and not config.algorithm.locked_credit
    return [Notice(_UNJUDGED_PARTS, "warning")] if unjudged else []
