"""Arms that may earn a place in the product. They have no reported results yet."""

from benchmarks.learning.arm import Arm
from benchmarks.learning.candidates.entropy import hold_entropy
from benchmarks.learning.plugging import editing_credit

HOLD_ENTROPY = {"hold-entropy": Arm({}, editing_credit(hold_entropy))}
