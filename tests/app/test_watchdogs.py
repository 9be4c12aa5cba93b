from random import Random

import pytest

from qgre.domain.errors import QgreError
from qgre.domain.records import Grade
from qgre.domain.reports import UpdateReport
from tests.support.fakes import FakeModel, FakeRun, prompts, read_marks

TRACEBACK = 'Traceback (most recent call last):\n  File "mine.py", line 3, in reward\nValueError: no answer'


def failing(share, since=0):
    """Fails on the model's answers only, so that the dry call lets it through."""
    rng = Random(0)

    def judge(answer):
        fails = set(answer.text) <= set("Yn") and answer.done_steps >= since and rng.random() < share
        return Grade(error=TRACEBACK) if fails else read_marks(answer)

    return judge


class NeverSynced(FakeModel):
    def sync(self, dropout=0.0, seed=0):
        self.syncs.append((dropout, seed))
        self.served = {}


class NonFinite(FakeModel):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def update(self, frames, step, lr):
        return UpdateReport("non_finite") if step in self.steps else super().update(frames, step, lr)


@pytest.mark.parametrize(("share", "since", "total", "last"), [(1, 0, 100, 3), (1, 0, 1, 1), (0.97, 20, 100, 28)])
def test_nearly_all_rewards_failing_stops_the_run_with_their_traceback(tmp_path, share, since, total, last):
    run = FakeRun(tmp_path)
    with pytest.raises(QgreError, match="The reward failed") as stopped:
        run.train(judge=failing(share, since), training={"total_steps": total})
    assert str(stopped.value).endswith(TRACEBACK) and run.log.steps[-1].step == last
    assert [checkpoint.step for checkpoint in run.checkpoints.saved] == ([last] if since else [])


def test_some_rewards_failing_are_told_once_and_left_out(tmp_path):
    run = FakeRun(tmp_path)
    assert run.train(judge=failing(0.5), training={"total_steps": 200}).outcome == "finished"
    assert sum("ValueError: no answer" in text for text in run.metrics.texts("warning")) == 1
    assert not any(c.trains for report in run.log.steps for c in report.credit if c.scored.grade.error)


def test_one_step_of_failures_does_not_stop_a_run(tmp_path):
    def judge(answer):
        return Grade(error="judge unreachable") if answer.done_steps == 2 else read_marks(answer)

    assert FakeRun(tmp_path).train(judge=judge, data={"train_batch_size": 64}).outcome == "finished"


@pytest.mark.parametrize(
    ("keys", "causes"),
    [
        ({}, []),
        ({"judge": lambda answer: Grade(0.5, {"q": 0.5})}, ["constant"]),
        ({"judge": lambda answer: Grade(0.5, {"q": 0.5}), "training": {"total_steps": 1}}, ["constant"]),
        ({"generation": {"max_tokens": 5}}, ["truncated at generation.max_tokens (5)"]),
    ],
)
def test_a_run_that_cannot_learn_is_told_why_once(tmp_path, keys, causes):
    run = FakeRun(tmp_path)
    run.train(**keys)
    assert all(cause in text for cause, text in zip(causes, run.metrics.texts("warning"), strict=True))
    assert [notice.text for report in run.log.steps for notice in report.notices] == run.metrics.texts("warning")


def test_rising_to_full_marks_is_a_milestone_but_starting_there_is_suspect(tmp_path):
    rising, constant = FakeRun(tmp_path / "a"), FakeRun(tmp_path / "b")
    rising.train(fake=FakeModel(pace=0.4), training={"total_steps": 10})
    assert rising.metrics.texts("milestone") == ["The last 8 completions all got full marks."]
    assert rising.metrics.texts("warning") == []
    constant.train(judge=lambda answer: Grade(1.0, {"q": 1.0}))
    assert "constant" in constant.metrics.texts("warning")[0]


@pytest.mark.parametrize(("steps", "warnings"), [(16, 0), (17, 1)])
def test_a_reward_that_has_varied_is_called_constant_only_after_a_long_streak(tmp_path, steps, warnings):
    def judge(answer):
        score = 0.0 if answer.done_steps else int(answer.prompt.id[-1]) / 10
        return Grade(score, {"q": score})

    run = FakeRun(tmp_path, prompts(4))
    run.train(judge=judge, training={"total_steps": steps})
    assert len(run.metrics.texts("warning")) == warnings


def test_non_finite_updates_stop_the_run_only_when_several_come_in_a_row(tmp_path):
    run = FakeRun(tmp_path)
    with pytest.raises(QgreError, match="non-finite"):
        run.train(fake=NonFinite({1, 2, 4, 5, 7, 8, 9}), training={"total_steps": 20})
    assert run.log.steps[-1].step == 9


def test_a_stale_sampler_stops_the_run(tmp_path):
    run = FakeRun(tmp_path)
    with pytest.raises(QgreError, match="sampler is stale"):
        run.train(fake=NeverSynced(pace=0.1), training={"total_steps": 50})
    assert run.log.steps[-1].step < 10


@pytest.mark.parametrize("generation", [{"lora_dropout_rate": 0.3}, {"repetition_penalty": 1.2}])
def test_a_gap_that_the_sampling_options_explain_does_not(tmp_path, generation):
    run = FakeRun(tmp_path)
    run.train(fake=NeverSynced(pace=0.1), generation=generation, training={"total_steps": 7})
    assert min(report.metrics["logprob_gap"] for report in run.log.steps[-3:]) > 0.3
