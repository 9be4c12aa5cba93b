"""A hint reaches the model, and does not come back as its answer."""

import pytest

from qgre.domain.hinting import conversation, own_words
from qgre.domain.records import Draw, Message, Prompt
from tests.support.credit import rollout

HINTS = {"v": "V = 4*(x)", "first": "dx/dt = p", "both": "dx/dt = p\ndy/dt = q"}


def test_hints_join_the_last_user_message():
    turns = (Message("system", "s"), Message("user", "a"), Message("assistant", "b"), Message("user", "c"))
    hinted = conversation(Draw(Prompt("id", turns, {}), hints={"x": "1", "y": "2"}))
    assert hinted == (*turns[:3], Message("user", "c\n\nHint: 1\nHint: 2"))


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("V = 1\nHint: V = 4*(x)\nH = 2", "V = 1\n               \nH = 2"),
        ("V = 1. Hint: V = 4x", "V = 1.             "),
        ("Hint: dx/dt = p\ndy/dt = q\nT = 1", "               \n         \nT = 1"),
        ("Hint:\nV = 4*(x)", "     \n         "),
        ("Hint: a\nHint: b\nc", "       \n       \nc"),
        ("V = 4*(x)", "V = 4*(x)"),
    ],
    ids=["exact", "reworded", "of two lines", "on the next line", "twice", "used in the answer"],
)
def test_an_echo_is_blanked_and_every_offset_stays(written, read):
    assert own_words(rollout(written, hints=HINTS)) == read


def test_a_model_that_got_no_hint_may_write_one():
    assert own_words(rollout("Hint: try 42")) == "Hint: try 42"
