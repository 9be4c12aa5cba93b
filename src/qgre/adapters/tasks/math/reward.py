"""Whether a completion's last answer equals the gold."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from qgre.adapters.tasks.math.commitment import committed_answer
from qgre.adapters.tasks.math.equality import is_right
from qgre.adapters.tasks.thinking import without_thinking
from qgre.types import RewardResult

QUALITY = "q_correctness"


def reward(completion: str, metadata: Mapping[str, Any]) -> RewardResult:
    gold = gold_of(metadata)
    spans = committed_answer(without_thinking(completion))
    score = float(is_right([completion[start:end] for start, end in spans], gold))
    return RewardResult(score, {QUALITY: score}, {QUALITY: [(spans[0][0], spans[-1][1])]} if spans else {})


def gold_of(metadata: Mapping[str, Any]) -> str:
    nested = metadata.get("reward_model")
    columns = (
        metadata.get("ground_truth"),
        nested.get("ground_truth") if isinstance(nested, Mapping) else None,
        metadata.get("reward_model.ground_truth"),
        metadata.get("answer"),
    )
    for value in columns:
        if gold := _as_text(value).rpartition("####")[2].strip():
            return gold
    solution = _as_text(metadata.get("solution"))  # MATH as first published has only a worked solution.
    if "\\boxed" in solution and (spans := committed_answer(solution)):
        return ", ".join(solution[start:end] for start, end in spans)
    raise ValueError(
        "The math reward needs a gold answer in the column ground_truth, reward_model.ground_truth or answer. "
        f"This row has: {', '.join(key for key, value in metadata.items() if _as_text(value)) or 'no other columns'}."
    )


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        return "" if value != value else format(Decimal(str(value)), "f")
    if isinstance(value, list | tuple):
        return ", ".join(map(_as_text, value))
    return "" if value is None else str(value)
