import pytest

from qgre.domain.estimates import estimate, interval, pass_at
from qgre.domain.records import Grade, Placement

RIGHT, WRONG, FAILED = Grade(1.0, {"q": 1.0}), Grade(0.0, {"q": 0.0}), Grade(error="boom")


def means(results, samples):
    return {(each.group, each.measure): (each.mean, each.prompts) for each in estimate(results, samples)}


@pytest.mark.parametrize(
    ("values", "bounds"),
    [([1] * 8 + [0] * 2, (0.4902, 0.9433)), ([0] * 10, (0, 0.2775)), ([2, 4, 6, 8], (2.4697, 7.5303))],
)
def test_intervals_are_wilsons_for_scores_and_normal_for_other_values(values, bounds):
    assert interval(values) == pytest.approx(bounds, abs=1e-4)


@pytest.mark.parametrize(
    ("k", "correct", "chance"), [(1, 1, 1 / 4), (2, 1, 1 / 2), (2, 2, 5 / 6), (4, 1, 1), (4, 0, 0)]
)
def test_pass_at_k_of_four_samples(k, correct, chance):
    assert pass_at(k, correct, 4) == pytest.approx(chance)


def test_prompts_count_in_all_in_their_skill_and_in_their_tier():
    found = means([(Placement("s", "easy"), [RIGHT]), (Placement(None, "easy"), [WRONG]), (Placement(), [WRONG])], 1)
    assert {group: value for (group, measure), value in found.items() if measure == "q"} == {
        "all": (1 / 3, 3),
        "skill:s": (1, 1),
        "tier:easy": (0.5, 2),
    }


def test_errors_are_left_out_rather_than_scored_zero():
    found = means([(Placement(), [RIGHT, WRONG, FAILED]), (Placement(), [FAILED] * 3)], 3)
    assert found == {("all", m): (v, 1) for m, v in {"reward": 0.5, "perfect": 0.5, "pass@2": 1, "q": 0.5}.items()}
