"""Reinforcement learning for language models on one GPU. Importing these names loads no torch."""

from qgre.types import RewardResult, spans_of

__all__ = ["RewardResult", "spans_of"]
