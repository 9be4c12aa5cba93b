from collections import Counter
from collections.abc import Sequence
from random import Random

import pytest

from qgre.domain.curriculum.priority import Pool, priority
from qgre.domain.records import Placement, Prompt


class Numbered(Sequence):
    """Prompts that are made when asked for, and counted."""

    def __init__(self, size):
        self.size, self.reads = size, 0

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.reads += 1
        return Prompt(str(index), (), {})


def ids(size, count, expected=lambda *_: 0.5, seed=0):
    return [int(prompt.id) for prompt, _ in Pool([(Numbered(size), Placement())]).sample(count, expected, Random(seed))]


@pytest.mark.parametrize(("value", "weight"), [(0, 0.05), (0.1, 0.35), (0.5, 0.55), (0.8, 0.45), (1, 0.05), (3, 0.05)])
def test_priority_peaks_at_even_odds(value, weight):
    assert priority(value) == pytest.approx(weight)


def test_draws_follow_priority_so_solved_prompts_are_not_favoured():
    values = [0.0, 0.1, 0.5, 1.0]
    counts = Counter(ids(4, 1, lambda prompt, _: values[int(prompt.id)], seed)[0] for seed in range(8000))
    assert [counts[index] / 8000 for index in range(4)] == pytest.approx([0.05, 0.35, 0.55, 0.05], abs=0.02)


@pytest.mark.parametrize(("size", "count"), [(100, 16), (17, 16), (16, 16), (3, 16), (1, 4)])
def test_no_prompt_comes_twice_before_all_have_come_once(size, count):
    drawn = ids(size, count)
    assert (len(drawn), len(set(drawn))) == (count, min(size, count))


def test_each_prompt_keeps_the_placement_of_its_own_list():
    pool = Pool([(Numbered(2), Placement("a")), (Numbered(1), Placement("b"))])
    picks = pool.sample(3, lambda *_: 0.5, Random(0))
    assert [(prompt.id, placement.skill) for prompt, placement in picks] == [("0", "a"), ("1", "a"), ("0", "b")]


@pytest.mark.parametrize("size", [10**3, 10**6, 10**9])
def test_the_work_of_a_draw_does_not_grow_with_the_set(size):
    prompts = Numbered(size)
    Pool([(prompts, Placement())]).sample(64, lambda *_: 1.0, Random(0))
    assert prompts.reads < 64 * 11 * 1.6
