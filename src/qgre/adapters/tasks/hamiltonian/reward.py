"""Scores T, V, H and Hamilton's equations against a row's gold answer, and the equations against the stated H."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qgre.adapters.tasks.hamiltonian.answers import Answer, read_answers
from qgre.adapters.tasks.hamiltonian.gold import Gold, gold_of
from qgre.adapters.tasks.hamiltonian.numeric import Target, fair_points
from qgre.types import RewardResult


def reward(completion: str, metadata: Mapping[str, Any]) -> RewardResult:
    """Each quality is 0 or 1, and the reward is their mean. Only a row without a readable gold raises."""
    with np.errstate(all="ignore"):
        gold = gold_of(metadata)
        answers = read_answers(completion, gold)
        keys = {
            "q_kinetic": ("T",),
            "q_potential": ("V",),
            "q_hamiltonian": ("H",),
            "q_dqdt": gold.vocabulary.coordinates,
            "q_dpdt": gold.vocabulary.momenta,
        }
        scores = {
            quality: float(all(key in answers and _is_right(key, answers[key], gold) for key in parts))
            for quality, parts in keys.items()
        }
        scores["q_consistency"] = float(_is_consistent(answers, gold))
    keys["q_consistency"] = gold.variables
    spans = {quality: sorted(answers[key].span for key in parts if key in answers) for quality, parts in keys.items()}
    attempted = {quality: found for quality, found in spans.items() if found}
    return RewardResult(sum(scores.values()) / len(scores), scores, attempted)


def _is_right(key: str, answer: Answer, gold: Gold) -> bool:
    links = (*answer.links, *answer.velocity_links)
    # Only T may be left in velocities: `dx/dt = v` would be right for every system.
    if not (links if key == "T" else answer.links):
        return False
    return gold.admits(key, links) and (key not in ("V", "H") or gold.agree(links, gold.points))


def _is_consistent(answers: Mapping[str, Answer], gold: Gold) -> bool:
    if not all(key in answers and answers[key].links for key in ("H", *gold.variables)):
        return False
    *earlier, hamiltonian = answers["H"].links
    points = fair_points(hamiltonian, gold.scope)
    slopes = gold.gradient(hamiltonian)
    count = len(gold.vocabulary.coordinates)
    by_coordinate, by_momentum = slopes[:count], slopes[count : 2 * count]
    if not all((points & (slope != 0)).any() for slope in by_momentum):
        return False
    if earlier and not (
        gold.agree(answers["H"].links, points)
        and all(Target.of(slopes, points).admits(gold.gradient(link)) for link in earlier)
    ):
        return False
    return all(
        Target.of(rate, points).admits(gold.values(link))
        for key, rate in zip(gold.variables, (*by_momentum, *-by_coordinate), strict=True)
        for link in answers[key].links
    )
