"""The learning studies take a GPU's minutes, so their parts are tried here first."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks.defaults import summary as defaults_summary
from benchmarks.learning import arms, carried, recorded, study, trial, verdicts
from benchmarks.learning.arm import Trial
from benchmarks.learning.curves import Curve
from benchmarks.learning.plan import TIMING_SEED, Study, trials_of
from benchmarks.learning.recorder import Recorder
from benchmarks.learning.rewards import GRADERS, hamiltonian_perfect
from benchmarks.learning.studies import STUDIES
from benchmarks.learning.summary import summarise
from benchmarks.learning.tasks import PADDING, SKILLS, TASKS, TEST, TUNING
from qgre.adapters.config_file import load_config
from qgre.app.config import value_of
from qgre.app.wiring.compose import batch_of
from qgre.app.wiring.container import open_container
from qgre.domain.frame import AlignedLossFrame
from qgre.domain.reports import StepReport
from tests.support.tiny import tiny_model

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "benchmarks/learning/results"
SMALL = ("data.train_batch_size=2", "data.eval_limit=2", "generation.max_tokens=4")


def config_of(task, arm, plan=None, overrides=()):
    return trial.config_of(Trial(task, "", "auto", 1, 1, "model", overrides), arm, plan or STUDIES["options"])


@pytest.mark.parametrize("name", STUDIES)
def test_every_arm_spends_the_same_completions(name):
    plan = STUDIES[name]
    shared = 256 if name == "gsm8k" else 64
    for label, arm in plan.arms.items():
        for group in [(f"algorithm.grpo.n={size}",) for size in arm.groups] or [()]:
            config = config_of(plan.tasks[0], arm, plan, group)
            assert batch_of(config).completions == (16 if label.startswith("everything") else shared)


def test_the_test_tasks_are_not_tuned_on():
    tuning, test = ({task.settings["data.train_files"][0].split(":")[1] for task in t.values()} for t in (TUNING, TEST))
    assert (len(tuning), len(test), tuning & test) == (3, 4, set())


@pytest.mark.parametrize(
    "path", ["examples/hamiltonian/smollm2.yaml", "src/qgre/adapters/tasks/hamiltonian/starter.yaml"]
)
def test_the_example_and_the_starter_are_the_recipe_that_was_studied(path):
    example, _ = load_config(ROOT / path)
    studied = config_of("hamiltonian", arms.OPTIONS["hints"])
    for section in ("generation", "algorithm", "egrs", "tutorial"):
        assert getattr(example, section) == getattr(studied, section)
    result = recorded.curves_of(RESULTS, "options")["hamiltonian"]["hints"].results[0]
    assert (example.training.lr, example.training.total_steps) == (result["lr"], result["steps"])


def test_the_example_in_other_words_is_the_arm_that_was_studied():
    example, _ = load_config(ROOT / "examples/hamiltonian/worded.yaml")
    plan = STUDIES["wordings"]
    first, *_ = trials_of(plan, "worded", "exploration", {})
    studied = trial.config_of(first, plan.arms["exploration"], plan)
    for key in ("generation", "algorithm", "model.path", "model.load_in_4bit", "training.lr", "training.total_steps"):
        assert value_of(example, key) == value_of(studied, key)


def test_the_manual_shows_the_recorded_results(tmp_path):
    page = "".join((ROOT / "docs" / name).read_text() for name in ("learning.md", "credit.md"))
    assert [table for table in recorded.tables(RESULTS) if table not in page] == []
    with pytest.raises(SystemExit, match="outside on gcd"):
        recorded.tables(tmp_path)


def test_the_manual_shows_the_recorded_study_of_the_defaults():
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("learning.md", "adapter.md", "engines.md"))
    tables = defaults_summary.tables(ROOT / "benchmarks/defaults/results")
    assert [table for table in tables if table not in pages] == []
    by_command, *others = tables
    assert "| nf4 |" in by_command and all(table.count("\n") >= 3 for table in others)


def test_eight_families_are_asked_after_two_worked_examples():
    train, heldout = (TASKS["hamiltonian"].rows(split) for split in ("train", "heldout"))
    assert {row["system"] for row in train} == {row["system"] for row in heldout} == set(SKILLS)
    assert {sum(turn["role"] == "assistant" for turn in row["prompt"]) for row in train + heldout} == {2}
    assert not {row["prompt"][-1]["content"] for row in train} & {row["prompt"][-1]["content"] for row in heldout}


@pytest.mark.parametrize("ending", ["", PADDING])
def test_padding_costs_an_answer_nothing_but_length(ending):
    row = TASKS["padded"].rows("train")[0]
    answer = f"T={row['T_expr']}\nV={row['V_expr']}\nH={row['H_expr']}\ndx/dt={row['dqdt']}\ndp/dt={row['dpdt']}"
    assert GRADERS["hamiltonian"](answer + ending, row).reward == 1


def test_the_wall_pays_a_whole_solution_and_no_part_of_one():
    for row in TASKS["wall"].rows("train")[:6]:
        assert [hamiltonian_perfect(row["solution"].rsplit("\n", cut)[0], row) for cut in (0, 1)] == [1, 0]


def test_a_trial_records_each_evaluation(tmp_path):
    one = Trial("padded", "defaults+gr3", 1e-3, 1, 9, str(tiny_model(tmp_path / "model")), SMALL)
    result = trial.run(one, STUDIES["padded"].arms[one.arm], STUDIES["padded"], tmp_path)
    assert [point["completions"] for point in result["evaluations"]] == [0, 16, 18]
    assert 0 == result["evaluations"][0]["seconds"] < result["evaluations"][1]["seconds"]
    assert len(result["surprisal_by_step"]) == 9 and result["engine"].startswith("engine: torch on cpu")
    assert sum(shape["count"] for shape in result["commonest_last_answers"]["spring"]) == 2


def test_the_rate_and_then_the_group_are_chosen_and_nothing_is_run_twice(tmp_path, monkeypatch):
    ran = []

    def pretend(one, arm, *, sharing, **_):
        group = int(one.overrides[0].partition("=")[2])
        ran.append((one.lr, group, one.seed, sharing))
        scores = {1e-4: (0, 0.1, 0.2, 0.3), 2.5e-4: (0, 0.2, 0.4, 0.5), 5e-4: (0, 0.9, 0.4, 0.4)}[one.lr]
        points = [{"completions": i, "seconds": i, "score": s + group / 100} for i, s in enumerate(scores)]
        return one._asdict() | {"evaluations": points, "stopped": None, "sharing": sharing}

    monkeypatch.setattr(study, "run", pretend)
    monkeypatch.setattr("benchmarks.runner.gc.collect", lambda: 0)
    monkeypatch.setattr("benchmarks.learning.summary.plot", lambda *_: None)
    plan = Study(("gcd",), {"grpo": arms.GRPO}, {"defaults": arms.DEFAULTS}, verdicts.outside, timed=True)
    for _ in range(2):
        with ThreadPoolExecutor(1) as pool:
            study.conduct(plan, ["grpo"], tmp_path, pool, 8)
    tuning = [(lr, 8, 0, 3) for lr in arms.GRPO.rates] + [(2.5e-4, 4, 0, 2), (2.5e-4, 16, 0, 2)]
    assert ran == [*tuning, *((2.5e-4, 16, seed, 3) for seed in (1, 2, 3)), (2.5e-4, 16, TIMING_SEED, 1)]
    told = summarise("study", plan, tmp_path)
    assert "| gcd | grpo | 0.00025 | 16 | 3 | 0.16 | 0.66 | 0.66 | 3 | 3.0 |" in told and "defaults: no verdict" in told


def curve(*scores, pace=1, passes=(0.4, 0.4), stopped=None, warnings=()):
    names = ("score", "perfect", verdicts.LADDER_TOP)
    points = [{"completions": i, "seconds": i * pace, **dict.fromkeys(names, s)} for i, s in enumerate(scores)]
    pass_at_k = dict(zip(("untrained", "trained"), passes, strict=True))
    ending = {"pass_at_k": pass_at_k, "stopped": stopped, "warnings": warnings}
    return Curve([{"evaluations": points, "sharing": 1, **ending}])


SLOW, QUICK, NOTHING = curve(0, 0.1, 0.2, 0.3), curve(0, 0.3, 0.5, 0.9), curve(0, 0, 0, 0)
RIVALS = {"grpo": NOTHING, "maxrl": SLOW}
WALL = {"defaults": NOTHING, "grpo": NOTHING, "supervised": QUICK}


@pytest.mark.parametrize(
    ("verdict", "task", "others", "ours", "met"),
    [
        (verdicts.outside, "a", RIVALS, QUICK, [True, True, True]),
        (verdicts.outside, "a", RIVALS, curve(0, 0.3, 0.3, 0.2, pace=2), [True, False, False]),
        (verdicts.outside, "a", {"grpo": NOTHING, "maxrl": NOTHING}, NOTHING, [False, False, True]),
        (verdicts.gsm8k, "gsm8k", {"grpo": SLOW}, QUICK, [True, True, True]),
        (verdicts.gsm8k, "gsm8k", {"grpo": SLOW}, curve(0, 0.3, 0.9, pace=700, passes=(0.4, 0.3)), [False] * 3),
        (verdicts.spans, "a", {"sequence": SLOW}, QUICK, [True]),
        (verdicts.spans, "a", {"sequence": SLOW}, curve(0, 0, 0.3, 0.9), [False]),
        (verdicts.ladder, "ladder", {"flat": SLOW}, QUICK, [True, True]),
        (verdicts.ladder, "ladder", {"flat": NOTHING}, NOTHING, [True, False]),
        (verdicts.ladder, "ladder", {"flat": SLOW}, curve(0.1, 0.5), [False, False]),
        (verdicts.tree, "hamiltonian", {"defaults": SLOW}, SLOW, [True]),
        (verdicts.tree, "hamiltonian", {"defaults": QUICK}, SLOW, [False]),
        (verdicts.wordings, "worded", {}, QUICK, [True]),
        (verdicts.wordings, "worded", {}, SLOW, [False]),
        (verdicts.guidance, "wall", WALL, SLOW, [True, True]),
        (verdicts.guidance, "wall", WALL | {"grpo": SLOW}, NOTHING, [False, False]),
        (verdicts.options, "hamiltonian", {"defaults": QUICK}, SLOW, [True]),
        (verdicts.options, "hamiltonian", {"defaults": QUICK}, curve(0.4, 0.1, stopped="Stale."), [False, False]),
        (
            verdicts.options,
            "hamiltonian",
            {"defaults": QUICK},
            curve(0, 1, warnings=[verdicts.COLLAPSE]),
            [True, False],
        ),
    ],
)
def test_a_verdict_follows_its_target(verdict, task, others, ours, met):
    assert [check.met for check in verdict({task: others | {"ours": ours}}, "ours")] == met


@pytest.mark.parametrize(
    ("fresh", "stale", "met"),
    [(SLOW, QUICK, [True, True]), (QUICK, SLOW, [True, False]), (NOTHING, NOTHING, [False, True])],
)
def test_carrying_must_match_a_run_that_learnt(fresh, stale, met):
    curves = {carried.TASK: {"on-policy": fresh, "carried": stale}}
    assert [check.met for check in carried.no_worse(curves, "carried")] == met


@pytest.mark.long
def test_a_run_that_was_cut_short_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    one = Trial("padded", "defaults", 1e-3, 1, 6, str(tiny_model(tmp_path / "model")), SMALL)
    plan = STUDIES["padded"]._replace(evaluate_every=2, settings={"training.save_freq": 2})
    publish, stepped = Recorder.publish, []

    def fail_once(recorder, event):
        publish(recorder, event)
        stepped.extend([event.step] if isinstance(event, StepReport) else [])
        if stepped == [1, 2, 3] and isinstance(event, StepReport):
            raise OSError

    whole = trial.run(one, arms.DEFAULTS, plan, tmp_path)
    monkeypatch.setattr(Recorder, "publish", fail_once)
    with pytest.raises(OSError):
        trial.run(one, arms.DEFAULTS, plan, tmp_path)
    resumed = trial.run(one, arms.DEFAULTS, plan, tmp_path)
    assert stepped.count(1) == 1 and resumed["surprisal_by_step"] == whole["surprisal_by_step"]
    assert [point["completions"] for point in resumed["evaluations"]] == [0, 4, 8, 12]


@pytest.mark.long
def test_the_supervised_arm_makes_a_heldout_solution_likelier(tmp_path):
    from transformers import AutoTokenizer

    model, rows = tiny_model(tmp_path / "model"), TASKS["wall"].rows("train")
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[1:9]))
    one, files = Trial("wall", "", 1e-2, 1, 8, str(model), SMALL), {"data.train_files": str(tmp_path / "rows.jsonl")}
    with open_container(trial.config_of(one, arms.SUPERVISED, STUDIES["guidance"], files)) as container:
        arms.SUPERVISED.prepare(container)
        [context] = container.tokenizer().encode([container.dataset().train[0].messages])
        ids = tuple(AutoTokenizer.from_pretrained(model).encode(rows[0]["solution"], add_special_tokens=False))
        frames = [AlignedLossFrame(context + ids[:-1], len(context) - 1, ids, None, (0.0,) * len(ids))]
        [before] = container.engine().logprobs.read(frames)
        for step in range(1, 9):
            container.trainer().step(step)
        [after] = container.engine().logprobs.read(frames)
    assert sum(after.logprobs) > sum(before.logprobs) + 0.1 * len(ids)


@pytest.mark.long
def test_the_command_runs_an_arm_in_other_processes(tmp_path):
    flags = [f"--model={tiny_model(tmp_path / 'model')}", "--workers=2", *(f"--set={each}" for each in SMALL)]
    command = [sys.executable, "-m", "benchmarks.learning.study", tmp_path, *flags, "--steps=2", "guidance:supervised"]
    subprocess.run(command, cwd=ROOT, check=True)
    assert sorted(json.loads(line)["seed"] for line in (tmp_path / "wall.jsonl").read_text().splitlines()) == [1, 2, 3]
    assert (tmp_path / "guidance.png").exists()


@pytest.mark.long
def test_the_flat_arm_draws_every_prompt_alike_where_the_defaults_do_not(tmp_path):
    one = Trial("padded", "", 1e-3, 1, 2, str(tiny_model(tmp_path / "model")), SMALL)
    priorities = {}
    for name, arm in (("open", arms.OPEN), ("flat", pickle.loads(pickle.dumps(arms.FLAT)))):  # as a worker gets it
        rows = {"data.train_files": "task:hamiltonian/two_train"}
        with open_container(trial.config_of(one, arm, STUDIES["ladder"], rows)) as container:
            if arm.prepare:
                arm.prepare(container)
            reports = [container.trainer().step(step) for step in (1, 2)]
            priorities[name] = {each.scored.rollout.draw.priority for report in reports for each in report.credit}
    assert len(priorities["flat"]) == 1 < len(priorities["open"])
