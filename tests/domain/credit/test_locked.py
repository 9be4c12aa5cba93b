"""In an early phase, the rest of an answer is credited by the qualities that are still locked."""

import pytest

from tests.support.credit import assigner, scored

PHASES = {1: ["a"], 2: ["b", "c"]}
EARLY = {"active": ("a",), "frontier": ("a",)}


def tokens(batch, **algorithm):
    credit = assigner(step_qualities=PHASES, frontier_amplification=0, **algorithm)
    return [each.advantages for each in credit.assign(batch, 1).credits]


def answers(*locked, spans=None, **how):
    """All get `a`, in their first two tokens, right."""
    spans = {"a": ((0, 2),)} if spans is None else spans
    return [
        scored({"a": 1, "b": b, "c": c}, spans=spans, stop=True, prompt=str(row), **EARLY | how)
        for row, (b, c) in enumerate(locked)
    ]


def test_an_answer_that_gives_up_after_the_active_quality_is_pushed_down_there():
    whole, cut_short = tokens(answers((1, 1), (0, 0)))
    assert whole == (0.5, 0.5, 1, 1, 1) and cut_short == (0.5, 0.5, -1, -1, -1)


def test_a_locked_quality_that_all_fail_pushes_nothing():
    assert [each[2:] for each in tokens(answers((1, 0), (0, 0)))] == [(0.5,) * 3, (-0.5,) * 3]


def test_its_units_do_not_matter():
    assert tokens(answers((4, 0.25), (-3, 0.125))) == tokens(answers((1, 1), (0, 0)))


def test_the_weight_and_the_scale_multiply_it():
    assert tokens(answers((1, 1), (0, 0)), locked_credit=1, advantage_scale=0.5)[0][2:] == (0.25,) * 3


@pytest.mark.parametrize(
    ("batch", "algorithm"),
    [
        (answers((1, 1), (0, 0)), {"locked_credit": 0}),
        (answers((1, 1), (0, 0), spans={}), {}),
        (answers((1, 1), (0, 0)), {"credit": "sequence"}),
    ],
    ids=["off", "no spans", "sequence credit"],
)
def test_otherwise_every_token_has_the_active_quality_s_advantage(batch, algorithm):
    assert tokens(batch, **algorithm) == [(0.5,) * 5] * 2
