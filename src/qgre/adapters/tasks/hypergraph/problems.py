"""Texts about who does what. People are nodes, and each pursuit is an edge that joins all who share it."""

import json
import random
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

Groups = dict[str, list[str]]

# The worked example's words are in neither list, so copying it earns nothing.
_PEOPLE = (
    *("Adam", "Alice", "Anna", "Ben", "Carl", "Clara", "David", "Emma", "Eric", "Eva"),
    *("Frank", "Grace", "Henry", "Jack", "Julia", "Kate", "Laura", "Leo", "Lucy", "Maria"),
    *("Mark", "Nina", "Omar", "Paul", "Peter", "Rosa", "Sam", "Sara", "Victor", "Zoe"),
)
_VERBS = {
    pursuit: verb
    for verb, pursuits in {
        "play": ("chess", "tennis", "soccer", "hockey", "piano", "guitar"),
        "study": ("law", "art", "history", "physics", "music", "biology"),
        "speak": ("French", "Spanish", "German", "Greek"),
        "grow": ("rice", "corn", "beans", "roses"),
    }.items()
    for pursuit in pursuits
}
_THIRD_PERSON = {"play": "plays", "study": "studies", "speak": "speaks", "grow": "grows"}


class _Tier(NamedTuple):
    people: int
    sizes: tuple[int, ...]
    """How many people each edge joins."""
    twists: bool = False
    """One membership is told apart from its group, and someone in no edge is named in a denial."""


_TIERS = {
    "easy": (_Tier(2, (2,)), _Tier(3, (3,))),
    "medium": (_Tier(3, (2, 2)), _Tier(4, (3, 2)), _Tier(4, (2, 2))),
    "hard": (_Tier(4, (3, 2), twists=True), _Tier(5, (3, 2, 2), twists=True)),
}
_PER_TIER = 332
_HELD_OUT = 32


def _hif(people: Sequence[str], groups: Groups) -> str:
    return json.dumps(
        {
            "nodes": [{"node": person} for person in people],
            "edges": [{"edge": pursuit} for pursuit in groups],
            "incidences": [{"edge": pursuit, "node": person} for pursuit in groups for person in groups[pursuit]],
        }
    )


SYSTEM_PROMPT = (
    "Write the text as a hypergraph in JSON. Each person is a node. Each thing they do is an edge.\n\n"
    "Text: Tom and Mia play golf.\n"
    f"JSON: {_hif(['Tom', 'Mia'], {'golf': ['Tom', 'Mia']})}"
)


def _rows(part: slice) -> list[dict[str, Any]]:
    """No graph occurs twice, in whatever order or words, so the splits share none."""
    rng = random.Random(0)
    rows = []
    for difficulty, shapes in _TIERS.items():
        distinct: dict[frozenset[tuple[str, str]], dict[str, Any]] = {}
        while len(distinct) < _PER_TIER:
            shape = rng.choice(shapes)
            groups = _draw_groups(shape, rng)
            graph = frozenset((pursuit, person) for pursuit in groups for person in groups[pursuit])
            distinct.setdefault(graph, _row(groups, shape, rng) | {"difficulty": difficulty})
        rows += list(distinct.values())[part]
    return rows


def _draw_groups(shape: _Tier, rng: random.Random) -> Groups:
    people = rng.sample(_PEOPLE, shape.people)
    pursuits = rng.sample(list(_VERBS), len(shape.sizes))
    while True:
        groups = {pursuit: rng.sample(people, size) for pursuit, size in zip(pursuits, shape.sizes, strict=True)}
        if len(_members(groups)) == shape.people:
            return groups


def _row(groups: Groups, shape: _Tier, rng: random.Random) -> dict[str, Any]:
    people = _members(groups)
    sentences = [_sentence(members, pursuit) for pursuit, members in groups.items()]
    if shape.twists:
        pursuit, (*others, latecomer) = next(iter(groups.items()))
        outsider, denied = rng.choice([person for person in _PEOPLE if person not in people]), rng.choice(list(groups))
        sentences[0] = _sentence(others, pursuit)
        endings = [
            f"{latecomer} {_THIRD_PERSON[_VERBS[pursuit]]} {pursuit} too.",
            f"{outsider} does not {_VERBS[denied]} {denied}.",
        ]
        sentences += rng.sample(endings, len(endings))
        people.append(outsider)
    return {
        "prompt": f"Text: {' '.join(sentences)}\nJSON:",
        "system_prompt": SYSTEM_PROMPT,
        "hif": _hif(people, groups),
    }


def _members(groups: Groups) -> list[str]:
    return list(dict.fromkeys(person for members in groups.values() for person in members))


def _sentence(people: Sequence[str], pursuit: str) -> str:
    return f"{', '.join(people[:-1])} and {people[-1]} {_VERBS[pursuit]} {pursuit}."


SPLITS = {"train": partial(_rows, slice(_HELD_OUT, None)), "heldout": partial(_rows, slice(_HELD_OUT))}
