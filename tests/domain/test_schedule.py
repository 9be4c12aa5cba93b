import pytest

from qgre.domain.schedule import DropoutAnneal, LearningRate
from qgre.domain.seeds import Seeds


@pytest.mark.parametrize(
    ("decay", "rates"),
    [
        ("constant", [1, 2, 2, 2, 2, 2]),
        ("linear", [1, 2, 2, 1.5, 1, 0.5]),
        ("cosine", [1, 2, 2, 1.70711, 1, 0.29289]),
    ],
)
def test_the_rate_warms_up_then_decays_and_is_never_zero(decay, rates):
    assert [LearningRate(2.0, 2, 6, decay).at(step) for step in range(1, 7)] == pytest.approx(rates, abs=1e-5)


@pytest.mark.parametrize(("warmup", "total", "last"), [(0, 1, 1.0), (3, 3, 1.0), (10, 2, 0.2)])
def test_a_run_may_be_no_longer_than_its_warm_up(warmup, total, last):
    assert LearningRate(1.0, warmup, total, "cosine").at(total) == pytest.approx(last)


def test_dropout_falls_linearly_to_zero():
    assert [DropoutAnneal(0.2, 4).at(step) for step in range(1, 7)] == pytest.approx([0.2, 0.15, 0.1, 0.05, 0, 0])


def test_dropout_without_an_anneal_stays():
    assert DropoutAnneal(0.2, 0).at(1000) == 0.2


def test_each_seed_step_and_purpose_has_a_number_of_its_own():
    numbers = [Seeds(seed).number(step, use) for seed in (0, 1, 11) for step in (1, 11) for use in ("draw", "sample")]
    assert len(set(numbers)) == 12 and all(0 <= number < 2**31 for number in numbers)
