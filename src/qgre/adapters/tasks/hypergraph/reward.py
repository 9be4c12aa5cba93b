"""Scores a completion's nodes, edges and incidences against the gold, and against each other."""

import json
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from qgre.adapters.tasks.hypergraph.reading import FIELDS, Entry, Listing, entry_of, is_one_document, read_listings
from qgre.adapters.tasks.thinking import without_thinking
from qgre.types import RewardResult

_SPAM = 2
"""An array with more than this many times the gold's entries earns nothing."""
_BROKEN_JSON = 0.5


def reward(completion: str, metadata: Mapping[str, Any]) -> RewardResult:
    gold = _gold(metadata)
    text = without_thinking(completion)
    listings = read_listings(text)
    scores = {f"q_{key}": _agreement(listings[key].entries, gold[key]) if key in listings else 0.0 for key in FIELDS}
    # Else the worked example, or any graph with no bearing on the text, would be paid for agreeing with itself.
    scores["q_consistency"] = _consistency(text, listings) if all(scores.values()) else 0.0
    spans = {f"q_{key}": [listing.span] for key, listing in listings.items()}
    if listings:
        spans["q_consistency"] = sorted(listing.span for listing in listings.values())
    return RewardResult(fmean(scores.values()), scores, spans)


def _agreement(entries: Sequence[Entry | None], gold: set[Entry]) -> float:
    """Recall times precision squared: a wrong or repeated entry costs more than a missing one, so padding loses."""
    if not entries or len(entries) > _SPAM * len(gold):
        return 0.0
    right = len(gold.intersection(entries))
    return right / len(gold) * (right / len(entries)) ** 2


def _consistency(text: str, listings: dict[str, Listing]) -> float:
    """The share of incidences whose ends are both declared, times the share of edges that have a member."""
    nodes, edges, incidences = (listings[key].entries for key in FIELDS)
    sound = {entry for entry in incidences if entry and entry[:1] in edges and entry[1:] in nodes}
    score = len(sound) / len(incidences) * len({edge for edge, _ in sound}) / len(edges)
    return score if is_one_document(text, listings) else score * _BROKEN_JSON


def _gold(metadata: Mapping[str, Any]) -> dict[str, set[Entry]]:
    """HIF may leave out the nodes and edges that its incidences imply."""
    document = metadata.get("hif")
    document = json.loads(document) if isinstance(document, str) else document
    if not isinstance(document, Mapping) or not document.get("incidences"):
        raise ValueError("The hypergraph reward needs the column `hif`: a HIF object with incidences, or its text.")
    gold = {}
    for key, fields in FIELDS.items():
        gold[key] = {entry_of(item, fields) for item in [*(document.get(key) or ()), *document["incidences"]]}
        if None in gold[key]:
            raise ValueError(f"In the column `hif`, each of the {key} needs {' and '.join(fields)}.")
    return gold
