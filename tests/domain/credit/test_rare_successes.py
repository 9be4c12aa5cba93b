"""What the model seldom gets right counts for more, and is trained on again."""

import pytest
from msgspec.structs import replace

from qgre.domain.frame import AlignedLossFrame, Normaliser
from qgre.domain.records import Lesson, Prefix, Replay
from tests.support.credit import advantages, assigner, restore, saved, scored

HALVES = {"a": ((0, 2),), "b": ((2, 4),)}


@pytest.mark.parametrize(("prior", "factor"), [(0, 10), (0.5, 1 / 0.55), (1, 1), (-3, 10), (4, 1)])
@pytest.mark.parametrize("score", [0, 1])
def test_the_boost_falls_from_its_value_to_1_as_the_baseline_rises(prior, factor, score):
    credit = assigner(spo={"rarity_boost": 10, "baseline_prior": prior})
    assert advantages(credit, [scored(score)]) == pytest.approx([factor * (score - prior)])


def test_for_a_fault_it_is_avoiding_it_that_is_rare():
    credit = assigner(spo={"rarity_boost": 10, "baseline_prior": 1})
    assert credit.assign([scored(0, weights={"q": -1})], 1).credits[0].advantages == pytest.approx((10,) * 4)


def rehearsing(steps=2, prior=0.1, **algorithm):
    return assigner(spo={"rehearsal_steps": steps, "baseline_prior": prior}, sequence_credit=0, **algorithm)


def replays_after(credit, first, steps=1):
    batches = [first, *[[scored(0, prompt="other")] * len(first)] * steps]
    return [credit.assign(batch, step).replays for step, batch in enumerate(batches, start=1)]


def test_a_surprise_returns_in_the_next_steps_without_its_punished_tokens():
    one = scored({"a": 1, "b": 0}, spans=HALVES, stop=True)
    replay = Replay((7, 8), (0, 1, 2, 3, 4), (0.9, 0.9, 0, 0, pytest.approx(0.4)))
    assert replays_after(rehearsing(), [one], steps=3) == [(), (replay,), (replay,), ()]


@pytest.mark.parametrize(
    ("config", "how"),
    [
        ({"prior": 0.2}, {}),
        ({}, {"scores": 0.9}),
        ({}, {"stop": False}),
        ({}, {"hints": {"q": "a hint"}}),
        ({}, {"error": "failed"}),
        ({}, {"scores": {"q": 1, "other": 0.5}, "weights": {"q": -0.1}}),
        ({"min_completion_tokens": 6}, {}),
        ({"steps": 0}, {}),
        ({"mode": "grpo"}, {}),
    ],
    ids=["expected", "partial", "cut off", "hinted", "no verdict", "a fault", "too short", "off", "grpo"],
)
def test_nothing_else_is_rehearsed(config, how):
    assert replays_after(rehearsing(**config), [scored(**{"scores": 1, "stop": True} | how)]) == [(), ()]


def test_only_the_newest_replays_fit_in_three_eighths_of_a_batch():
    batch = [scored(1, "x" * length, stop=True, prompt=str(length)) for length in range(1, 9)]
    assert [len(replay.token_ids) for replay in replays_after(rehearsing(), batch)[1]] == [7, 8, 9]


def test_replays_outlive_a_checkpoint():
    first, second = rehearsing(), rehearsing()
    first.assign([scored(1, stop=True)], 1)
    restore(second, saved(first))
    steady, resumed = (credit.assign([scored(0)], 2) for credit in (first, second))
    assert steady.replays == resumed.replays != () and resumed.metrics["rehearsed"] == 1


def test_a_buffer_that_an_earlier_release_saved_is_replayed():
    credit = rehearsing()
    stored = b'{"bookings":[[{"context_ids":[7],"token_ids":[1],"advantages":[0.9]},3]]}'
    restore(credit, saved(credit) | {"rehearsal": stored})
    assert credit.assign([scored(0)], 2).replays == (Lesson((7,), (1,), (0.9,)),)


@pytest.mark.parametrize(("loss_type", "own", "replays"), [("grpo", 1 / 4, 1 / 2), ("dapo", 1 / 4, 1 / 4)])
def test_a_replay_is_imitated_and_weighs_as_a_rollout_of_its_length_would(loss_type, own, replays):
    credits = assigner().assign([scored(1)], 1).credits
    sampled, imitated = AlignedLossFrame.of(credits, Normaliser(loss_type, 100), [Replay((9,), (5, 6), (1.0, 0.0))])
    assert sampled.weight == own
    assert imitated == AlignedLossFrame((9, 5), 0, (5, 6), None, (1.0, 0.0), weight=replays)


@pytest.mark.parametrize(("limit", "length", "rehearsed"), [(24, 23, 1), (24, 24, 0), (0, 200, 1)])
def test_a_success_of_many_free_choices_is_not_rehearsed(limit, length, rehearsed):
    credit = assigner(spo={"rehearsal_steps": 2, "baseline_prior": 0.1, "rehearsal_max_surprisal": limit})
    assert len(replays_after(credit, [scored(1, "a" * length, stop=True)])[1]) == rehearsed


def test_a_short_span_is_rehearsed_however_long_its_answer():
    one = scored({"a": 1, "b": 0}, "a" * 200, spans=HALVES, stop=True)
    assert len(replays_after(rehearsing(), [one])[1]) == 1


def among_failures(*costs, **how):
    """Successes that cost so many nats each."""
    wins = [scored(1, "a" * (cost - 1), stop=True, prompt=f"{cost}-{n}", **how) for n, cost in enumerate(costs)]
    return [*wins, *(scored(0, prompt=f"lost-{n}") for n in range(20 * len(costs)))]


def rehearsed_costs(*batches, limit=24, resume=False):
    """Of each batch's successes."""
    spo = {"baseline": "family", "rehearsal_steps": 1, "rehearsal_max_surprisal": limit}
    credit, costs = assigner(spo=spo), []
    for step, batch in enumerate([*batches, [scored(0)]], start=1):
        costs.append([len(replay.token_ids) for replay in credit.assign(batch, step).replays])
        if resume:
            state, credit = saved(credit), assigner(spo=spo)
            restore(credit, state)
    return costs[1:]


LONG = (90, 70, 60, 80, 120, 50, 100)


def test_the_likeliest_of_long_answers_is_not_picked_out_for_imitation():
    assert rehearsed_costs(among_failures(20, *LONG)) == [[]]
    assert rehearsed_costs(among_failures(20, *LONG), limit=0) == [[20, *LONG]]


def test_a_few_rambling_successes_do_not_stop_the_rehearsal_of_short_ones():
    assert rehearsed_costs(among_failures(*LONG[:3], 3, 4, 5, 6, 7)) == [[3, 4, 5, 6, 7]]


@pytest.mark.parametrize("resume", [False, True])
def test_rehearsal_returns_when_answers_have_become_short_but_not_when_they_have_only_narrowed(resume):
    batches = among_failures(20, *LONG), among_failures(*[20] * 16), among_failures(*[5] * 9)
    assert rehearsed_costs(*batches, resume=resume) == [[], [], [5] * 9]


def test_guided_successes_say_nothing_of_what_an_answer_costs():
    def guided(one):
        draw = replace(one.rollout.draw, prefix=Prefix((1,), 1))
        return replace(one, rollout=replace(one.rollout, draw=draw))

    assert rehearsed_costs([guided(one) for one in among_failures(20, *LONG)]) == [[20]]
