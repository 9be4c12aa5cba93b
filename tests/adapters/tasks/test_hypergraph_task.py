import json
import re
import time

import pytest

from qgre.adapters.tasks.hypergraph.problems import SPLITS, SYSTEM_PROMPT
from qgre.adapters.tasks.hypergraph.reward import reward

QUALITIES = ("q_nodes", "q_edges", "q_incidences", "q_consistency")
MEMBERS = (("chess", "Ana"), ("chess", "Ben"), ("law", "Ben"), ("law", "Cy"))


def hif(nodes=("Ana", "Ben", "Cy"), edges=("chess", "law"), incidences=MEMBERS, **dump):
    return json.dumps(
        {
            "nodes": [{"node": node} for node in nodes],
            "edges": [{"edge": edge} for edge in edges],
            "incidences": [{"edge": edge, "node": node} for edge, node in incidences],
        },
        **dump,
    )


def scores(completion):
    result = reward(completion, {"hif": hif()})
    return pytest.approx(tuple(result.scores[quality] for quality in QUALITIES))


@pytest.mark.parametrize(
    "completion",
    [
        hif(),
        f"Here it is:\n```json\n{hif(indent=2, sort_keys=True)}\n```\nDone.",
        hif(nodes=("cy", "BEN", " Ana"), incidences=MEMBERS[::-1]),
        '{"network-type": "undirected", "metadata": {"name": "clubs"}, ' + hif()[1:],
        hif().replace('{"edge": "law"}', '{"edge": "law", "attrs": {"nodes": ["Ben"]}}'),
        f"{hif(nodes=['Tom'])} No, rather: {hif()}",
        f"{hif()}<think>{hif(nodes=['Tom'])}</think>",
    ],
)
def test_the_right_graph_scores_one_however_it_is_laid_out(completion):
    assert scores(completion) == (1, 1, 1, 1)


def test_each_quality_falls_for_its_own_mistake():
    assert scores(hif(nodes=("Ana", "Ben"))) == (2 / 3, 1, 1, 3 / 4)
    assert scores(hif(edges=("chess", "law", "art"))) == (1, 4 / 9, 1, 2 / 3)
    assert scores(hif(incidences=MEMBERS[:3])) == (1, 1, 3 / 4, 1)
    assert scores(hif(nodes=("Ana", "Ben", "Cy", "Cy"))) == (9 / 16, 1, 1, 1)


def test_broken_json_keeps_what_it_got_right():
    assert scores(hif()[:-1]) == (1, 1, 1, 0.5)
    assert scores(hif().replace('}], "edges"', '}, "edges"')) == (1, 1, 1, 0.5)
    assert scores(hif()[: hif().index('"law"}')]) == (1, 1 / 8, 0, 0)


@pytest.mark.parametrize(
    "completion",
    [
        "",
        "Ana, Ben, Cy, chess and law",
        hif((), (), ()),
        SYSTEM_PROMPT,
        hif(["Ana", "Ben", "Cy"] * 3, ["chess", "law"] * 3, MEMBERS * 3),
        hif(["Ana", "Ben", "Cy", *"defgh"], ["chess", "law", *"xyz"], [*MEMBERS, *zip("xyzxy", "defgh", strict=True)]),
        '{"nodes": ["Ana"], "edges": [{"edge": ["chess"]}], "incidences": [{"edge": "chess"}]}',
        f"<think>{hif()}",
        f"{hif()} or {hif(['Tom'], ['golf'], [('golf', 'Tom')])}",
    ],
)
def test_empty_copied_and_spammed_answers_earn_nothing(completion):
    assert scores(completion) == (0, 0, 0, 0)


def test_joining_everyone_to_everything_earns_less_than_half_an_honest_answer():
    everything = [(edge, node) for edge in ("chess", "law") for node in ("Ana", "Ben", "Cy")]
    assert scores(hif(incidences=everything)) == (1, 1, 4 / 9, 1)
    assert scores(hif(incidences=MEMBERS[1:3])) == (1, 1, 1 / 2, 1)


def test_spans_cover_each_array_right_or_wrong():
    completion = "∂🙂 " + hif(nodes=["Tom"])
    spans = reward(completion, {"hif": hif()}).scored_spans
    for key in ("nodes", "edges", "incidences"):
        ((start, end),) = spans[f"q_{key}"]
        assert json.loads(completion[start:end]) == json.loads(completion[3:])[key]
    assert spans["q_consistency"] == spans["q_nodes"] + spans["q_edges"] + spans["q_incidences"]


@pytest.mark.parametrize(
    ("head", "unit", "count"),
    [
        ('{"nodes": ', "[", 100_000),
        ('{"nodes": [', "9", 10_000),
        ('{"nodes": [', "1,", 9_000),
        ("", '"nodes": [', 19_000),
        ("", '"nodes": [{', 17_000),
        ("", '{"', 90_000),
        ("", hif(), 5_000),
    ],
    ids=["nesting", "digits", "items", "keys", "objects", "openings", "megabyte"],
)
def test_hostile_text_is_a_wrong_answer_in_under_a_second(head, unit, count):
    start = time.process_time()
    assert scores(head + unit * count) == (0, 0, 0, 0)
    assert time.process_time() - start < 1


def test_a_gold_may_be_an_object_that_lists_only_incidences():
    assert reward(hif(), {"hif": {"incidences": json.loads(hif())["incidences"]}}).reward == 1


def test_a_row_without_a_gold_is_an_error_that_names_the_column():
    with pytest.raises(ValueError, match="column `hif`"):
        reward(hif(), {})


def test_every_generated_gold_is_what_its_text_says():
    for row in SPLITS["train"]() + SPLITS["heldout"]():
        people, members = {}, []
        for sentence in re.findall(r"(\w[^.:]*?)(?: too)?\.", row["prompt"]):
            subject, _, pursuit = sentence.rpartition(" ")
            names = re.findall(r"[A-Z]\w+", subject)
            people |= dict.fromkeys(names)
            members += [] if " not " in sentence else [(pursuit, name) for name in names]
        assert reward(hif(people, dict(members), members), row).reward == 1
        assert reward(SYSTEM_PROMPT, row).reward == 0


def test_the_splits_cover_every_tier_and_share_no_graph():
    def graphs(rows):
        return {frozenset(map(str, json.loads(row["hif"])["incidences"])) for row in rows}

    train, heldout = SPLITS["train"](), SPLITS["heldout"]()
    assert (len(graphs(train)), len(graphs(heldout))) == (900, 96)
    assert not graphs(train) & graphs(heldout)
    assert {row["difficulty"] for row in heldout} == {"easy", "medium", "hard"}
    assert train == SPLITS["train"]()
