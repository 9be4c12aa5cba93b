"""Arms that may earn a place among the defaults. They are not in the product, and have no results yet."""

from benchmarks.learning.arm import Arm
from benchmarks.learning.candidates.branches import branch
from benchmarks.learning.candidates.entropy import hold_entropy
from benchmarks.learning.candidates.plugging import editing_credit

BRANCHES = {"branches": Arm({}, editing_credit(branch))}
HOLD_ENTROPY = {"hold-entropy": Arm({}, editing_credit(hold_entropy))}
