"""Whether carried rollouts learn as much from a completion as fresh ones, on GSM8K."""

import numpy as np

from benchmarks.learning.arm import Arm
from benchmarks.learning.curves import Curve, Curves
from benchmarks.learning.plan import Study
from benchmarks.learning.verdicts import Check

TASK = "gsm8k-tuning"


def no_worse(curves: Curves, arm: str) -> list[Check]:
    """Every arm trains on as many completions. The on-policy arm must have learnt, or a draw would show nothing."""
    on_policy = curves[TASK]["on-policy"]
    ours, theirs, untrained = _later_half(curves[TASK][arm]), _later_half(on_policy), on_policy.mean()[0]
    error = np.sqrt((ours.var(ddof=1) + theirs.var(ddof=1)) / len(ours)) if len(ours) > 1 else 0.0
    return [
        Check(theirs.mean() > untrained + 2 * error, f"on policy, {untrained:.3f} rises to {theirs.mean():.3f}"),
        Check(ours.mean() >= theirs.mean() - error, f"carried has {ours.mean():.3f} (standard error {error:.3f})"),
    ]


def _later_half(curve: Curve) -> np.ndarray:
    """Each seed's mean score."""
    scores = curve.values()
    return scores[:, scores.shape[1] // 2 :].mean(1)


STUDY = Study(
    (TASK,),
    {"on-policy": Arm({"generation.max_staleness": 0})},
    {"carried": Arm({"generation.max_staleness": 3})},
    no_worse,
    model="HuggingFaceTB/SmolLM2-1.7B-Instruct",
    steps=40,
    evaluate_every=20,
    settings={"data.eval_limit": 512, "model.memory_limit_gib": 24, "training.reward_workers": 2},
)
