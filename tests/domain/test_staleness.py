import pytest

from qgre.domain.staleness import Progress, choose, has_long_tail


def groups(text):
    """Each is its age, and then `+` if it has ended."""
    return [Progress(int(word[0]), word.endswith("+")) for word in text.split()]


@pytest.mark.parametrize(
    ("text", "bound", "expected"),
    [
        ("0+ 0 0", 1, None),
        ("0 0+ 0+", 1, [1, 2]),
        ("1+ 0+ 0+", 1, [0, 1]),
        ("1 0+ 0+", 1, None),
        ("1 0+ 0+", 2, [1, 2]),
        ("1 1 1 0+ 0+", 2, None),
        ("1 1 1+ 0+ 0+", 2, [2, 3]),
    ],
)
def test_a_step_waits_for_the_groups_that_could_not_be_trained_on_later(text, bound, expected):
    assert choose(groups(text), 2, bound) == expected


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [([150] * 7 + [512], True), ([2] * 7 + [60], False), ([256] * 8, False), ([3000] * 7 + [4096], False)],
)
def test_a_tail_is_long_both_in_tokens_and_beside_the_mean(lengths, expected):
    assert has_long_tail(lengths) == expected
