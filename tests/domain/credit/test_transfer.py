"""A hinted success is also learnt without its hint."""

import pytest
from msgspec.structs import replace

from qgre.domain.frame import AlignedLossFrame, Normaliser
from tests.support.credit import assigner, scored

HINTS = {"hint_extractor": "generic", "hint_extractor_mapping": {"a": "gold"}, "hint_transfer": 0.4}
HALVES = {"a": ((0, 2),), "b": ((2, 3),)}


def credit_of(scores, hints=("a",), egrs=None, algorithm=None, **how):
    """Of the tokens a, b, c, d and a stop, after the hinted context (7, 8) or the plain one (9,)."""
    one = scored(scores, spans=HALVES, hints=dict.fromkeys(hints, "a hint"), **{"stop": True} | how)
    one = replace(one, rollout=replace(one.rollout, unhinted_context_ids=(9,) if hints else None))
    return assigner(egrs=HINTS | (egrs or {}), **(algorithm or {})).assign([one], 1).credits[0]


def frames_of(*credits):
    return AlignedLossFrame.of(credits, Normaliser("grpo", max_tokens=100))


def test_a_wholly_right_answer_is_transferred_with_its_reasoning_and_its_stop():
    assert credit_of({"a": 1, "b": 1}).transfer == (0.4,) * 5


def test_what_follows_a_right_answer_that_was_cut_off_is_not():
    assert credit_of({"a": 1, "b": 1}, stop=False).transfer == (0.4, 0.4, 0.4, 0)


def test_of_a_partly_right_answer_only_the_right_qualitys_tokens_are():
    assert credit_of({"a": 1, "b": 0}).transfer == (0.4, 0.4, 0, 0, 0)


@pytest.mark.parametrize(
    "how",
    [
        {"scores": {"a": 1, "b": 1}, "hints": ()},
        {"scores": {"a": 0, "b": 1}},
        {"scores": {"a": 0.7, "b": 1}, "egrs": {"reward_threshold": 0.8}},
        {"scores": {"a": 1, "b": 1}, "egrs": {"hint_transfer": 0}},
        {"scores": {"a": 1, "b": 1}, "error": "failed"},
        {"scores": {"a": 1, "b": 1}, "algorithm": {"min_completion_tokens": 6}},
        {"scores": {"a": 1, "b": 1}, "tokens": ["a", "b", "c", "\nHint: a hint"]},
    ],
    ids=["no hint", "the hinted quality failed", "under the threshold", "off", "no verdict", "too short", "an echo"],
)
def test_nothing_else_is_transferred(how):
    assert credit_of(**how).transfer is None


def test_advantage_scale_scales_it():
    assert credit_of({"a": 1, "b": 1}, algorithm={"advantage_scale": 2}).transfer == (0.8,) * 5


def test_its_frame_follows_the_plain_context_and_owes_nothing_to_the_sampler():
    credit = credit_of({"a": 1, "b": 0}, algorithm={"kl_coef": 0.1})
    hinted, plain = frames_of(credit)
    assert (hinted.input_ids, hinted.start) == ((7, 8, 0, 1, 2, 3), 1) and hinted.kl_weights
    assert plain == AlignedLossFrame((9, 0, 1, 2, 3), 0, (0, 1, 2, 3, 4), None, credit.transfer, weight=1 / 5)


def test_it_is_learnt_even_when_the_hinted_rollout_has_no_advantage_left():
    credit = credit_of({"a": 1, "b": 1}, algorithm={"spo": {"baseline_prior": 1}})
    assert not credit.trains and [frame.sampler_logprobs for frame in frames_of(credit)] == [None]


def test_its_frame_does_not_dilute_the_other_rollouts():
    frames = frames_of(credit_of({"a": 1, "b": 1}), credit_of({"a": 1, "b": 1}, hints=()))
    assert [frame.weight for frame in frames] == [1 / 10] * 3


def test_a_quality_that_was_left_out_does_not_veto_the_hinted_span_of_a_success():
    assert credit_of({"a": 1, "b": 1, "left out": 0}).transfer == (0.4, 0.4, 0, 0, 0)


def test_a_success_without_a_span_cannot_be_told_from_a_failure_without_one():
    assert credit_of({"somewhere": 1, "everywhere": 0}, hints=("somewhere",)).transfer is None


@pytest.mark.parametrize(("locked_credit", "rest"), [(2, 0), (0, 0.4)])
def test_in_an_early_phase_what_no_active_quality_owns_is_not_imitated(locked_credit, rest):
    algorithm = {"step_qualities": {1: ["a"], 2: ["b"]}, "locked_credit": locked_credit}
    credit = credit_of({"a": 1, "b": 0}, algorithm=algorithm, active=("a",), frontier=("a",))
    assert credit.transfer == (0.4, 0.4, rest, rest, rest)
