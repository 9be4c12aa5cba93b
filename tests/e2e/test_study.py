"""The learning study takes a GPU's minutes, so its parts are tried here first."""

import json

import pytest

from benchmarks.learning import arms, summary
from benchmarks.learning.rewards import GRADERS
from benchmarks.learning.tasks import PADDING, SKILLS, TASKS
from benchmarks.learning.trial import Trial, run
from qgre.app.container import load_config
from tests.support.tiny import tiny_model


@pytest.mark.parametrize(("task", "arm"), [(task, arm) for task in TASKS for arm in arms.arms(task)])
def test_every_arm_spends_the_same_completions(task, arm):
    source = arms.base(task, "model")
    source["data"]["train_files"] = [f"task:{TASKS[task].grader}/train"]
    config, _ = load_config(source, arms.arms(task)[arm])
    samples = getattr(config.algorithm, config.algorithm.mode).n
    assert config.data.train_batch_size * samples == arms.COMPLETIONS_A_STEP


def test_eight_families_are_asked_after_two_worked_examples():
    train, heldout = (TASKS["hamiltonian"].rows(split) for split in ("train", "heldout"))
    assert {row["system"] for row in train} == {row["system"] for row in heldout} == set(SKILLS)
    assert {sum(turn["role"] == "assistant" for turn in row["prompt"]) for row in train + heldout} == {2}
    assert not {row["prompt"][-1]["content"] for row in train} & {row["prompt"][-1]["content"] for row in heldout}


@pytest.mark.parametrize("ending", ["", PADDING])
def test_padding_costs_an_answer_nothing_but_length(ending):
    row = TASKS["padded"].rows("train")[0]
    answer = f"T={row['T_expr']}\nV={row['V_expr']}\nH={row['H_expr']}\ndy/dt={row['dqdt']}\ndp/dt={row['dpdt']}"
    assert GRADERS["hamiltonian"](answer + ending, row).reward == 1


def test_a_trial_runs_and_is_summarised(tmp_path, capsys):
    small = ("data.train_batch_size=2", "data.eval_limit=2", "generation.max_tokens=4", "training.reward_workers=1")
    result = run(Trial("padded", "family+gr3", 1e-3, 1, 2, 1, str(tiny_model(tmp_path / "model")), small))
    (results := tmp_path / "results.jsonl").write_text(json.dumps(result))
    [curve] = (curves := summary.read_curves(results)).values()
    assert curve.completions == [0, 2, 4] and curve.reaches(0) == 0 and curve.reaches(1) is None
    summary.print_table(curves)
    summary.print_measures(curves)
    assert "| q_potential | 0.00 |" in capsys.readouterr().out
