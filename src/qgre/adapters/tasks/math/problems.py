"""A small set of word problems in three tiers, of one, two and three operations."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

SYSTEM_PROMPT = 'Solve the problem in a few short steps. End with "The answer is" and the number.'

_NAMES = ("Ana", "Ben", "Chen", "Dara", "Eli", "Femi", "Gus", "Hana", "Ivan", "Jo", "Kofi", "Lena")
_THINGS = ("apples", "books", "cards", "coins", "marbles", "pencils", "shells", "stamps")
# Each story's tier, text and answer, in three numbers with a > b.
_STORIES: tuple[tuple[str, str, Callable[[int, int, int], int]], ...] = (
    ("easy", "{who} has {a} {things} and finds {b} more.", lambda a, b, c: a + b),
    ("easy", "{who} has {a} {things} and gives away {b}.", lambda a, b, c: a - b),
    ("easy", "{who} has {b} boxes with {a} {things} in each.", lambda a, b, c: a * b),
    ("medium", "{who} has {a} {things}, loses {b}, and then buys {c}.", lambda a, b, c: a - b + c),
    ("medium", "{who} has {b} bags of {c} {things} and is given {a} more {things}.", lambda a, b, c: b * c + a),
    (
        "medium",
        "{who} splits {ac} {things} into {c} equal piles, keeps only one, and loses {b}.",
        lambda a, b, c: a - b,
    ),
    (
        "hard",
        "{who} buys {c} packs of {a} {things}, gives {b} from each pack to a friend, and then finds {b} {things}.",
        lambda a, b, c: c * (a - b) + b,
    ),
    (
        "hard",
        "{who} has {a} {things}. A friend has {c} times as many, and gives all but {b} of them to {who}.",
        lambda a, b, c: a + a * c - b,
    ),
)
_PER_STORY = 100
_HELD_OUT = 12


def _rows(part: slice) -> list[dict[str, Any]]:
    """No two problems of a story share `a` and `b`, so a held-out one is never a trained one under another name."""
    rng = random.Random(0)
    pairs = [(a, b) for a in range(3, 21) for b in range(2, min(a, 10))]
    rows = []
    for tier, story, solve in _STORIES:
        told = [_row(tier, story, solve, a, b, rng) for a, b in rng.sample(pairs, _PER_STORY)]
        rows += told[part]
    return rows


def _row(
    tier: str, story: str, solve: Callable[[int, int, int], int], a: int, b: int, rng: random.Random
) -> dict[str, Any]:
    c = rng.randint(2, 9)
    text = f"{story} How many {{things}} does {{who}} have now?"
    return {
        "prompt": text.format(who=rng.choice(_NAMES), things=rng.choice(_THINGS), a=a, b=b, c=c, ac=a * c),
        "system_prompt": SYSTEM_PROMPT,
        "answer": str(solve(a, b, c)),
        "difficulty": tier,
    }


SPLITS = {"train": partial(_rows, slice(_HELD_OUT, None)), "heldout": partial(_rows, slice(_HELD_OUT))}
