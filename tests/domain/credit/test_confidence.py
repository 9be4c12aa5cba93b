"""A wrong answer is punished the more, the surer the model was of it."""

from math import exp, log
from random import Random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from qgre.domain.records import BARE, Grade, Scored
from tests.support.credit import assigner, rollout, scored

PLAIN = {"baseline": "family", "rarity_boost": 1}


def with_chance(one, chance):
    completion = one.completion
    return replace(one, completion=replace(completion, logprobs=(log(chance) / one.length,) * one.length))


def answer(reward, chance, prompt="p"):
    return Scored(with_chance(rollout(stop=True, prompt=prompt), chance), Grade(reward, {BARE: reward}, bare=(BARE,)))


def credit_of(penalty, **spo):
    return assigner(spo=PLAIN | spo | {"confidence_penalty": penalty}, reward_aggregation="auto", reward_range="auto")


def advantages(batch, penalty):
    return [each.advantages[0] for each in credit_of(penalty).assign(batch, 1).credits]


def shifts(batch):
    return [ours - plain for ours, plain in zip(advantages(batch, 2), advantages(batch, 0), strict=True)]


@pytest.mark.parametrize(("wrong", "right"), [(0, 1), (-3, 4)])
def test_a_wrong_answer_loses_twice_its_probability_and_the_batch_nothing(wrong, right):
    batch = [answer(wrong, 0.9), answer(wrong, 0.1), answer(right, 0.9), answer(right, 0.1)]
    assert shifts(batch) == pytest.approx([0.5 - 1.8, 0.5 - 0.2, 0.5, 0.5])


@pytest.mark.parametrize(
    "batch",
    [
        [answer(0, 0.9), answer(0, 0.1)],
        [answer(0, 1e-30), answer(0, 1e-12), answer(1, 0.5)],
        [
            replace(each, rollout=with_chance(each.rollout, chance))
            for score, chance in ((0, 0.9), (1, 0.1))
            for each in [scored({"a": score, "b": 0}, spans={"a": ((0, 2),), "b": ((2, 4),)})]
        ],
    ],
    ids=["equal rewards", "long answers", "spans"],
)
def test_it_leaves_alone(batch):
    assert shifts(batch) == pytest.approx([0] * len(batch), abs=1e-9)


@given(st.lists(st.tuples(st.sampled_from([0, 0.1, 0.5, 1]), st.floats(0.001, 1)), min_size=2, max_size=8))
def test_no_answer_falls_behind_a_worse_one(answers):
    found = list(zip(answers, advantages([answer(*each) for each in answers], 2), strict=True))
    assert all(more >= less for (better, _), more in found for (worse, _), less in found if better > worse)


@pytest.mark.parametrize(("penalty", "survives"), [(0, False), (2, True)])
def test_an_answer_that_is_right_a_little_less_often_is_still_tried(penalty, survives):
    credit, rng, logit = credit_of(penalty, rehearsal_steps=0), Random(0), 0.0
    for step in range(1, 301):
        chance = 1 / (1 + exp(-logit))
        drawn = [rng.random() < chance for _ in range(32)]
        batch = [
            answer(float(first == (rng.random() < 0.35)), chance if first else 1 - chance, f"{step} {row}")
            for row, first in enumerate(drawn)
        ]
        credits = credit.assign(batch, step).credits
        logit += fmean(each.advantages[0] * (first - chance) for each, first in zip(credits, drawn, strict=True))
    assert (chance > 0.05) == survives
