"""Which prompts are trained on next, and which of their qualities count."""

from qgre.domain.curriculum.curriculum import Curriculum
from qgre.domain.curriculum.phases import PhaseRules
from qgre.domain.curriculum.roster import Roster
from qgre.domain.curriculum.stagnation import StagnationRules
from qgre.domain.curriculum.tiers import TierRules

__all__ = ["Curriculum", "PhaseRules", "Roster", "StagnationRules", "TierRules"]
