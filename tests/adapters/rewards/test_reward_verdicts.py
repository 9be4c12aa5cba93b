import dataclasses
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qgre import RewardResult, spans_of
from qgre.adapters.rewards.messages import Function
from qgre.adapters.rewards.verdicts import grades_of
from qgre.domain.records import Grade
from tests.support.rewards import answer


def grade(value):
    return grades_of(value, [answer("0123456789")], Function("judge", 1.0, batched=False))[0]


@pytest.mark.parametrize(
    ("value", "number"),
    [
        (1, 1),
        (-2.5, -2.5),
        (True, 1),
        (np.bool_(False), 0),
        (np.float32(0.5), 0.5),
        (np.int64(3), 3),
        (np.array(0.25), 0.25),
        (Fraction(1, 4), 0.25),
        (Decimal("0.5"), 0.5),
        (RewardResult(0.5, phase=3), 0.5),
        ({"reward": 2}, 2),
    ],
)
def test_a_bare_number_is_the_quality_reward(value, number):
    assert grade(value) == Grade(number, {"reward": number})
    assert type(grade(value).reward) is float


def test_a_dict_of_scores_is_rewarded_with_its_mean_unless_it_says_otherwise():
    assert grade({"a": True, "b": np.float64(0.5)}) == Grade(0.75, {"a": 1, "b": 0.5})
    assert grade({"reward": 3, "a": 1}) == Grade(3, {"a": 1})
    assert grade({"scores": {"a": 1}, "scored_spans": {"a": [(1, 2)]}}) == Grade(1, {"a": 1}, {"a": ((1, 2),)})


def test_rounding_past_the_range_is_forgiven():
    assert grade({"a": 1 + 1e-9}).scores == {"a": 1}


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (float("nan"), "nan for the reward"),
        (float("-inf"), "-inf"),
        (1e300, "within"),
        (10**400, "must be a number"),
        ("1.0", "'1.0' for the reward, which must be a number"),
        ([1.0], "must be a number"),
        (1j, "must be a number"),
        ({}, "no scores"),
        ({"a": None}, "None for a"),
        ({"a": 1.5}, "1.5 for a, which must lie in [0, 1]"),
        ({1: 1.0}, "each quality's name"),
        (RewardResult(1.0, {"a": float("nan")}), "nan for a"),
        (RewardResult(None, {"a": 1}), "None for the reward"),
        (RewardResult(1.0, [1.0]), "as scores"),
    ],
)
def test_rubbish_is_an_error_and_not_a_zero(value, said):
    assert grade(value).error.startswith("judge returned")
    assert said in grade(value).error
    assert grade(value).scores == {}


@pytest.mark.parametrize(
    ("given_spans", "kept", "bad"),
    [
        ({"start": 2, "end": 4, "score": 1.0}, ((2, 4),), 0),
        ([(6, 8), [2, 4]], ((2, 4), (6, 8)), 0),
        ([{"start": 2, "end": 4}, {"start": 4, "end": 5}], ((2, 4), (4, 5)), 0),
        ((2, 4), ((2, 4),), 0),
        (np.array([[2, 4]]), ((2, 4),), 0),
        ([], None, 0),
        ([(-3, 2), (8, 99)], ((0, 2), (8, 10)), 2),
        ([(4, 2), (3, 3), (20, 30), (1, 2)], ((1, 2),), 3),
        ([(1, 5), (3, 7), (4, 5)], ((1, 7),), 2),
        ([(1.5, 3), ("1", "3"), (1, 2, 3), (0, float("inf")), {"start": 1}], None, 5),
        (np.array(3), None, 1),
        (None, None, 1),
    ],
)
def test_spans_are_kept_clamped_or_dropped_and_counted(given_spans, kept, bad):
    result = grade(RewardResult(1, {"a": 1}, {"a": given_spans}))
    assert (result.error, result.spans.get("a"), result.bad_spans) == (None, kept, bad)


def test_spans_of_a_quality_without_a_score_are_counted():
    assert grade(RewardResult(1, {"a": 1}, {"b": [(1, 2)]})) == Grade(1, {"a": 1}, bad_spans=1)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(-5, 15), st.integers(-5, 15))))
def test_cleaned_spans_are_disjoint_and_cover_the_same_characters(spans):
    cleaned = grade(RewardResult(1, {"a": 1}, {"a": spans})).spans.get("a", ())
    assert all(left[1] <= right[0] for left, right in pairwise(cleaned))
    assert {at for span in cleaned for at in range(*span)} == {at for span in spans for at in range(*span)} & {
        *range(10)
    }


def test_a_result_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        RewardResult(1.0).reward = 0.0


def test_spans_of_finds_matches_groups_and_the_last():
    text = "∂ x = 3, no, X = 42, x = "
    assert spans_of(r"x = \d+", text) == [(2, 7)]
    assert spans_of(r"(?i)x = (?P<value>\d+)?", text, group="value") == [(6, 7), (17, 19)]
    assert spans_of(r"\d*", text, last=True) == [(17, 19)]
    assert spans_of("y", text, last=True) == []
