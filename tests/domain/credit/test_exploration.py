"""A span that is always wrong is kept uncertain."""

import pytest
from msgspec.structs import replace

from qgre.domain.credit.idle import PATIENCE
from tests.support.credit import Reader, assigner, episode, scored

SPANS = {"late": ((4, 6),), "early": ((0, 2),), "middle": ((2, 4),)}
STUCK_IN_THE_MIDDLE = {"late": 0, "early": 1, "middle": 0}


def costing(one, nats):
    """Each span of two tokens has that surprisal."""
    completion = replace(one.rollout.completion, logprobs=(-nats / 2,) * one.rollout.length)
    return replace(one, rollout=replace(one.rollout, completion=completion))


def answer(scores=STUCK_IN_THE_MIDDLE, nats=0.48, **how):
    return costing(scored(scores, "abcdef", **{"spans": SPANS, "stop": True} | how), nats)


def credit_of(bonus=2, **keys):
    return assigner(spo={"baseline": "family", "exploration_bonus": bonus, "family_column": "kind"}, **keys)


def alike(one):
    return [replace(one, rollout=replace(one.rollout, draw=replace(one.rollout.draw, group=n))) for n in range(4)]


def first_of(batch, **keys):
    return credit_of(**keys).assign(batch, 1).credits[0]


def test_only_the_first_wrong_span_is_loosened_and_its_rollout_is_trained_on():
    plain, loosened = (first_of(alike(answer()), bonus=bonus) for bonus in (0, 2))
    assert (plain.trains, plain.entropy_bonus) == (False, None)
    assert loosened.trains and loosened.advantages == plain.advantages
    assert loosened.entropy_bonus == pytest.approx((0, 0, 6, 6, 0, 0, 0))


@pytest.mark.parametrize(("nats", "bonus"), [(0, 198), (0.08, 38), (0.98, 2), (2, None), (50, None)])
def test_the_surer_the_span_the_larger_the_bonus(nats, bonus):
    bonuses = first_of(alike(answer(nats=nats))).entropy_bonus
    assert (bonuses and bonuses[2]) == pytest.approx(bonus)


def test_it_ends_in_a_family_once_that_succeeds_now_and_then():
    solved = STUCK_IN_THE_MIDDLE | {"middle": 1}
    batch = [
        answer(scores, prompt=f"{kind}{number}", metadata={"kind": kind})
        for kind, successes in (("stuck", 0), ("learning", 1))
        for number, scores in enumerate([STUCK_IN_THE_MIDDLE] * (4 - successes) + [solved] * successes)
    ]
    result = credit_of().assign(batch, 1)
    middles = [bool(each.entropy_bonus and each.entropy_bonus[2]) for each in result.credits]
    assert middles == [True] * 4 + [False] * 4
    # The one answer that got past the middle is stuck at its last span.
    assert result.credits[-1].entropy_bonus == pytest.approx((0, 0, 0, 0, 6, 6, 0))
    assert result.metrics["explored_fraction"] == 5 / 8


@pytest.mark.parametrize(
    ("one", "keys"),
    [
        (answer(dict.fromkeys(SPANS, 1)), {}),
        (answer(spans={}), {}),
        (answer({"early": 1, "middle": 0}, weights={"early": 1, "middle": -1}), {}),
        (answer(stop=False), {"mask_truncated": True}),
        (answer(), {"mode": "grpo"}),
    ],
    ids=["right", "no spans", "a fault avoided", "masked", "grpo"],
)
def test_it_leaves_alone(one, keys):
    assert first_of(alike(one), **keys).entropy_bonus is None


@pytest.mark.parametrize(
    ("scores", "spans", "loosened"),
    [
        ({"answer": 0}, {"answer": ((4, 6),)}, False),
        ({"answer": 0, "format": 1}, {"answer": ((4, 6),)}, False),
        ({"answer": 0, "early": 1}, {"answer": ((4, 6),), "early": ((0, 4),)}, True),
        ({"answer": 0}, {"answer": ((1, 2),)}, True),
    ],
    ids=["after reasoning", "beside a quality without a span", "after a right span", "before most of it"],
)
def test_an_answer_that_follows_reasoning_is_left_sure(scores, spans, loosened):
    one = answer(scores, spans=spans)
    logprobs = tuple(0.0 if any(a <= at < b for a, b in spans["answer"]) else -3.0 for at in range(7))
    one = replace(one, rollout=replace(one.rollout, completion=replace(one.rollout.completion, logprobs=logprobs)))
    assert (first_of(alike(one)).entropy_bonus is not None) == loosened


def test_it_adds_to_the_bonus_of_egrs_and_follows_the_advantages_scale():
    keys = {"egrs": {}, "reader": Reader(0.0), "spo_filter_threshold": 0, "advantage_scale": 0.5}
    egrs, both = (first_of(alike(answer()), bonus=bonus, **keys).entropy_bonus for bonus in (0, 2))
    assert egrs[2] > 0
    assert [ours - theirs for ours, theirs in zip(both, egrs, strict=True)] == pytest.approx([0, 0, 3, 3, 0, 0, 0])


def test_in_an_episode_the_bonus_falls_on_the_models_own_tokens():
    one = episode(("ab", 0), "XYZ", ("cd", 0), scores={"a": 1, "b": 0}, spans={"a": ((0, 2),), "b": ((5, 7),)})
    assert first_of(alike(costing(one, 0.48))).entropy_bonus == pytest.approx((0, 0, 0, 0, 0, 6, 6))


@pytest.mark.parametrize(("spans", "warnings"), [({}, 1), (SPANS, 0)])
def test_a_reward_without_spans_brings_a_warning(spans, warnings):
    credit, batch = credit_of(), [answer(spans=spans)]
    notices = [notice for step in range(1, PATIENCE + 2) for notice in credit.assign(batch, step).notices]
    assert sum("exploration_bonus" in notice.text for notice in notices) == warnings
