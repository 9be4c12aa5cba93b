"""Checkpoints, resuming, and the ways in which a run stops early."""

import re
import signal
import threading

import pytest
from msgspec.structs import replace

from qgre.app.training.identity import Identity
from qgre.domain.errors import QgreError, UserError
from tests.support.fakes import FakeModel, FakeRun, prompts, read_marks

EVERYTHING = {
    "data": {"difficulty_column": "level", "tier_order": ["easy", "hard"], "tier_advance_quality_phase": 1},
    "generation": {"lora_dropout_rate": 0.1},
    "algorithm": {
        "step_qualities": {1: ["q_kinetic"], 2: ["q_potential"]},
        "length_shaping": "gr3",
        "kl_coef": 0.1,
        "attention_constrained_advantage": True,
    },
    "vprm": {"enabled": True},
    "egrs": {"enabled": True, "hint_extractor": "generic", "hint_extractor_mapping": {"q_kinetic": "level"}},
    "tutorial": {
        "enabled": True,
        "skill_tree": {
            "a": {"match_metadata": {"system": "a"}, "mastery_window": 2},
            "b": {"match_metadata": {"system": "b"}, "prerequisites": ["a"]},
        },
    },
}


class Killed(BaseException):
    pass


def at_step(step, act):
    return lambda report: act() if report.step == step else None


def kill():
    raise Killed


def send(number):
    return lambda: signal.raise_signal(number)


def without_warnings(log):
    """A warning that is given once is given once in each process."""
    return log.evaluations, [
        replace(report, notices=[notice for notice in report.notices if notice.level != "warning"])
        for report in log.steps
    ]


def full_run(folder):
    return FakeRun(folder, prompts(3, "a", "b", "c", level="easy") + prompts(3, "d", level="hard"), prompts(2, "held"))


def train_everything(run, **keys):
    training = {"total_steps": 10, "quality_window_size": 4, "eval_freq": 5, "save_freq": 4}
    return run.train(fake=FakeModel(0.4, 0.15), training=training, **EVERYTHING, **keys)


@pytest.mark.parametrize(("step", "act"), [(5, send(signal.SIGTERM)), (7, kill), (2, kill), (10, kill)])
def test_ten_steps_equal_some_a_stop_and_the_rest(tmp_path, step, act):
    whole, split = full_run(tmp_path / "whole"), full_run(tmp_path / "split")
    train_everything(whole)
    try:
        assert train_everything(split, on_step=at_step(step, act)).steps == step
    except Killed:
        assert split.log.steps[-1].step == step
    train_everything(split)
    assert "Skill b is unlocked." in whole.metrics.texts()
    assert without_warnings(split.log) == without_warnings(whole.log)
    assert split.checkpoints.latest() == whole.checkpoints.latest()


@pytest.mark.parametrize(("frequency", "steps"), [(2, [2, 4, 5]), (5, [5]), (0, [5])])
def test_a_checkpoint_follows_a_flush_of_the_log(tmp_path, frequency, steps):
    run = FakeRun(tmp_path)
    run.train(training={"save_freq": frequency})
    saves = [run.journal[index - 2 : index + 1] for index, entry in enumerate(run.journal) if entry[0] == "save"]
    assert saves == [[("append", step), ("flush",), ("save", step)] for step in steps]


def test_a_drawn_seed_is_recorded_and_reused(tmp_path):
    run = FakeRun(tmp_path)
    for steps in (2, 4):
        run.train(training={"seed": -1, "total_steps": steps})
    [seed] = {Identity.recorded(checkpoint).seed for checkpoint in run.checkpoints.saved}
    assert seed >= 0 and f"seed: {seed}\n" in (tmp_path / "config.resolved.yaml").read_text()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"path": "other"}, "model.path was fake and is now other"),
        ({"lora_rank": 4}, "model.lora_rank was 16 and is now 4"),
        ({"modules_to_save": ["lm_head"]}, "model.modules_to_save was"),
    ],
)
def test_an_incompatible_model_is_refused_before_it_loads(tmp_path, model, message):
    run = FakeRun(tmp_path)
    run.train()
    with pytest.raises(UserError, match=message):
        run.train(model=model, training={"total_steps": 9})
    assert run.loads == 1


def test_a_local_model_is_known_by_its_weights_and_not_its_path(tmp_path):
    for name, weights in {"here": b"same", "moved": b"same", "other": b"diff"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_bytes(weights)
    run = FakeRun(tmp_path / "run")
    run.train(model={"path": str(tmp_path / "here")})
    assert run.train(model={"path": str(tmp_path / "moved")}, training={"total_steps": 6}).steps == 6
    with pytest.raises(UserError, match="incompatible"):
        run.train(model={"path": str(tmp_path / "other")})


def test_features_may_be_switched_on_and_off_between_runs(tmp_path):
    run = full_run(tmp_path)
    run.train(training={"total_steps": 2})
    train_everything(run)
    assert any(re.match("Not in the checkpoint, .*critic.*hints", text) for text in run.metrics.texts())
    run.train(training={"total_steps": 12})
    assert any(re.match("No longer in use: critic.*hints", text) for text in run.metrics.texts())
    assert [report.step for report in run.log.steps] == list(range(1, 13))


def test_held_out_data_added_on_resume_is_still_compared_with_the_untrained_model(tmp_path):
    run = FakeRun(tmp_path)
    run.train()
    run.dataset.heldout = prompts(2)
    result = run.train(training={"total_steps": 6})
    assert (result.before["reward"], result.after["reward"]) == (0, 1)


def test_a_finished_run_says_so_without_loading_weights(tmp_path):
    run = FakeRun(tmp_path, heldout=prompts(2))
    first = run.train()
    assert run.train() == first and run.loads == 1
    assert "already finished, at step 5" in run.metrics.texts()[-1]


def test_a_finished_run_names_the_changes_that_have_no_effect_and_a_resumed_one_those_that_do(tmp_path):
    run = FakeRun(tmp_path)
    run.train(training={"lr": 0.1})
    run.train(training={"lr": 0.2}, logging={"log_freq": 9})
    [warning] = run.metrics.texts("warning")
    assert "no effect: training.lr was 0.1 and is now 0.2. " in warning and "--fresh" in warning
    run.train(training={"lr": 0.1, "total_steps": 6})
    assert any(text.endswith("since: training.total_steps was 5 and is now 6.") for text in run.metrics.texts())


def pays_a_bonus(answer):
    grade = read_marks(answer)
    return replace(grade, reward=grade.reward + answer.prompt.metadata["bonus"])


def pays_half(answer):
    return replace(read_marks(answer), reward=0.5)


@pytest.mark.parametrize(
    ("judge", "bonus", "score"), [(pays_a_bonus, 0, 0), (pays_a_bonus, 0.25, 0.25), (pays_half, 0, 0.5)]
)
def test_an_edit_to_the_reward_or_the_gold_is_never_shown_as_a_gain(tmp_path, judge, bonus, score):
    run = FakeRun(tmp_path, prompts(12, bonus=0), prompts(2, "held", bonus=0))
    run.train(judge=pays_a_bonus)
    run.dataset.heldout = prompts(2, "held", bonus=bonus)
    result = run.train(judge=judge, training={"total_steps": 6})
    assert result.before["reward"] == result.after["reward"] == score  # nothing teaches the held-out topic
    assert any("not comparable" in text for text in run.metrics.texts("warning")) == (score != 0)


def test_resume_without_a_checkpoint_is_refused_and_leaves_no_folder(tmp_path):
    with pytest.raises(UserError, match="no checkpoint to resume"):
        FakeRun(tmp_path / "run").train(start="resume")
    assert list(tmp_path.iterdir()) == []


def test_a_second_trainer_is_refused_before_it_loads(tmp_path):
    second = FakeRun(tmp_path)
    with pytest.raises(UserError):
        FakeRun(tmp_path).train(on_step=lambda report: second.train())
    assert second.loads == 0


@pytest.fixture
def hangup():
    """Sets what SIGHUP does, whatever the tests were started under."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, before)


@pytest.mark.usefixtures("hangup")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGXCPU])
def test_a_signal_saves_and_stops_and_the_handlers_are_put_back(tmp_path, number):
    run, before = FakeRun(tmp_path), signal.getsignal(number)
    result = run.train(on_step=at_step(3, send(number)))
    assert (result.outcome, result.steps, run.checkpoints.latest().step) == ("interrupted", 3, 3)
    assert signal.getsignal(number) is before


def test_under_nohup_a_hangup_is_still_ignored(tmp_path, hangup):
    hangup(signal.SIG_IGN)
    assert FakeRun(tmp_path).train(on_step=at_step(3, send(signal.SIGHUP))).outcome == "finished"


def before_calls(owner, name, act):
    method = getattr(owner, name)
    setattr(owner, name, lambda *args: (act(), method(*args))[1])


@pytest.mark.parametrize(
    ("step", "stage", "saved"),
    [(2, "generate", 2), (2, "grade", 2), (2, "update", 3), (5, "generate", 5), (10, "grade", 10)],
    ids=["sampling", "grading", "updating", "evaluating", "evaluating last"],
)
def test_more_signals_drop_only_unfinished_work_and_the_resume_is_exact(tmp_path, step, stage, saved):
    def arm():
        owner = split.reward if stage == "grade" else split.model
        before_calls(owner, stage, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(3)])

    whole, split = full_run(tmp_path / "whole"), full_run(tmp_path / "split")
    result = train_everything(whole)
    assert train_everything(split, on_step=at_step(step, arm)).outcome == "interrupted"
    assert split.checkpoints.latest().step == split.log.reports[-1].step == saved
    assert train_everything(split).after == result.after
    assert without_warnings(split.log) == without_warnings(whole.log)
    assert split.checkpoints.latest() == whole.checkpoints.latest()


def test_a_kill_during_the_last_evaluation_loses_no_step_and_the_next_start_only_evaluates(tmp_path):
    run = FakeRun(tmp_path, heldout=prompts(2))
    with pytest.raises(Killed):
        run.train(on_step=at_step(5, lambda: before_calls(run.model, "generate", kill)))
    assert run.checkpoints.latest().step == 5
    result = run.train(training={"lr": 0.5})
    assert (result.outcome, result.before["reward"], result.after["reward"]) == ("finished", 0, 1)
    assert run.model.updates == [] and "lr: 0.5" not in (tmp_path / "config.resolved.yaml").read_text()
    assert run.train() == result and run.loads == 2


@pytest.mark.parametrize("error", [RuntimeError("CUDA error"), MemoryError(), BrokenPipeError(), SystemExit(1)])
@pytest.mark.parametrize("port", ["model.generate", "model.sync", "metrics.publish"])
def test_any_exception_keeps_the_finished_steps(tmp_path, error, port):
    errors = [error]

    def fail_once():
        if errors:
            raise errors.pop()

    run, (owner, method) = FakeRun(tmp_path), port.split(".")
    with pytest.raises(type(error)):
        run.train(on_step=at_step(3, lambda: before_calls(getattr(run, owner), method, fail_once)))
    assert run.checkpoints.latest().step == run.log.steps[-1].step >= 3


def test_training_works_off_the_main_thread(tmp_path):
    run = FakeRun(tmp_path)
    thread = threading.Thread(target=run.train)
    thread.start()
    thread.join()
    assert run.checkpoints.latest().step == 5


@pytest.mark.parametrize("stage", ["generate", "update"])
def test_running_out_of_memory_keeps_the_steps_before_it(tmp_path, stage):
    def exhausted(*args):
        raise QgreError("Out of memory")

    run, model = FakeRun(tmp_path), FakeModel()
    with pytest.raises(QgreError, match="Out of memory"):
        run.train(fake=model, on_step=at_step(3, lambda: setattr(model, stage, exhausted)))
    assert run.metrics.texts()[-1] == "Training again resumes from the checkpoint of step 3."
    run.train()
    assert [step for _, step, _ in run.model.updates] == [4, 5]


def test_a_step_that_could_not_be_logged_is_in_no_checkpoint(tmp_path):
    def disk_full(report):
        raise QgreError("No space left")

    run = FakeRun(tmp_path)
    with pytest.raises(QgreError, match="No space left"):
        run.train(on_step=at_step(3, lambda: setattr(run.log, "append", disk_full)), training={"save_freq": 2})
    assert [checkpoint.step for checkpoint in run.checkpoints.saved] == [2]
