import json
import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from click.testing import CliRunner

from qgre.adapters.datasets import read_rows
from qgre.adapters.engines.embedded import build_engine
from qgre.adapters.engines.footprint import estimate_footprint, footprint_of
from qgre.adapters.engines.model.lora_model import load_model
from qgre.adapters.engines.model.plan import plan_model
from qgre.cli import main
from qgre.domain.records import Sampling
from tests.support.tiny import tiny_config, tiny_model

PHASES = "algorithm.step_qualities={1: [q_kinetic], 2: [q_potential]}"


@pytest.fixture(scope="module")
def weightless(tmp_path_factory):
    """A model without its weights, which `check` must not need."""
    folder = tiny_model(tmp_path_factory.mktemp("model"))
    (folder / "model.safetensors").unlink()
    return folder


@pytest.fixture(autouse=True)
def _in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def qgre(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def check(model, *overrides, flags=()):
    settings = [f"model.path={model}", "model.device=cpu", "training.reward_workers=1", *overrides]
    return qgre("check", "--config", "project/config.yaml", *(f"--set={each}" for each in settings), *flags)


@pytest.mark.parametrize("task", ["custom", "hamiltonian", "math", "hypergraph"])
def test_a_new_project_passes_check_which_writes_nothing(task, weightless):
    assert qgre("init", "project", "--task", task).exit_code == 0
    assert "task:" not in Path("project/config.yaml").read_text()
    result = check(weightless, flags=["--json"])
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    rows = list(read_rows("project/data.csv" if task == "custom" else "project/train.jsonl"))
    assert report["prompts"] == len(rows) - (report["heldout"] if task == "custom" else 0)
    assert report["heldout"] > 0
    questions = [row["prompt"][-1]["content"] if task == "hamiltonian" else row["prompt"] for row in rows]
    assert report["first_prompt"] in questions
    assert report["config"]["reward"] == f"{Path.cwd()}/project/reward.py:reward"
    assert not [notice for notice in report["notices"] if notice["level"] == "warning"]
    assert [path.name for path in Path().iterdir()] == ["project"]


def test_the_hamiltonian_starters_skill_tree_works_once_uncommented(weightless):
    qgre("init", "project", "--task", "hamiltonian")
    config = Path("project/config.yaml")
    config.write_text(re.sub(r"^# (?=tutorial:| )", "", config.read_text(), flags=re.MULTILINE))
    result = check(weightless, flags=["--json"])
    assert result.exit_code == 0, result.output
    assert len(json.loads(result.stdout)["config"]["tutorial"]["skill_tree"]) == 5


def test_check_shows_the_whole_first_prompt_in_its_template_and_warns_of_its_gold_answer(weightless):
    qgre("init", "project")
    Path("leak.csv").write_text(f"task,answer,name,city\n{'Go on. ' * 80},oak,Tom,Paris\n")
    settings = ["data.train_files=leak.csv", "data.eval_fraction=0", "data.system_prompt=Be brief."]
    shown = check(weightless, *settings, "data.prompt_template={task}({answer})").stdout
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go on. " * 80 + "(oak)"}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(weightless)
    expected = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    assert f"first prompt  {expected}" in shown.replace("\n" + " " * 16, "\n")
    assert "Warning: The gold answer 'oak' (column 'answer') stands in the first prompt" in shown


def test_a_mistyped_command_gets_the_nearest():
    assert "Did you mean eval?" in qgre("evaluate", "output").stderr


def test_check_warns_of_a_template_option_that_is_never_read(weightless):
    qgre("init", "project")
    assert "never reads 'enable_thinkin'" in check(weightless, "data.chat_template_kwargs.enable_thinkin=false").stdout


@pytest.mark.parametrize(
    ("version", "overrides", "warns"),
    [
        (1, [PHASES], True),
        (3, [PHASES], True),
        (4, [PHASES], False),
        (4, [PHASES, "algorithm.locked_credit=0"], True),
        (3, [PHASES, "algorithm.locked_credit=2"], False),
        (3, [PHASES, "algorithm.credit=sequence"], False),
        (3, [], False),
    ],
)
def test_check_warns_of_phases_that_leave_later_parts_unjudged(version, overrides, warns, weightless):
    qgre("init", "project", "--task", "hamiltonian")
    config = Path("project/config.yaml")
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"version": version}))
    result = check(weightless, *overrides)
    assert result.exit_code == 0, result.output
    assert ("Warning: This run has phases, and algorithm.locked_credit is 0" in result.stdout) == warns


def test_init_never_overwrites_and_then_writes_nothing():
    Path("reward.py").write_text("mine")
    result = qgre("init", ".")
    assert (result.exit_code, "already holds reward.py" in result.stderr) == (2, True)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("completion", "scores", "marked"),
    [
        ("Name: Maria\nCity: Lisbon", [1, 1], ["Name: Maria", "City: Lisbon"]),
        ("Name: Maria\nName: Tom\ncity: Lisbon.", [0, 1], ["Name: Tom", "city: Lisbon"]),
        ("Maria moved.", [0.25, 0], ["Maria"]),
    ],
)
def test_the_custom_reward_scores_and_marks_the_last_attempt(completion, scores, marked):
    qgre("init", ".", "--task", "custom")
    verdict = runpy.run_path("reward.py")["reward"](completion, {"name": "Maria", "city": "Lisbon"})
    assert list(verdict.scores.values()) == scores
    assert [completion[start:end] for [(start, end)] in verdict.scored_spans.values()] == marked


def test_check_shows_the_config_the_data_by_tier_and_skill_and_what_is_inert(weightless):
    qgre("init", "project")
    Path("mine.csv").write_text("prompt,level\n\x1b[31mred,easy\nb,easy\nc,hard\n,hard\n")
    result = check(
        weightless,
        *("data.train_files=mine.csv", "data.eval_fraction=0", "data.difficulty_column=level", "reward=null"),
        *("tutorial={enabled: true, skill_tree: {start: {match_metadata: {level: easy}}}}", "vprm.lr=0.5"),
    )
    assert result.exit_code == 0, result.output
    for expected in (
        *("lr: 0.5", "4 read; left out 1 empty", "easy: 2", "hard: 1", "start: 2", "\\x1b[31mred"),
        *("vprm.lr has no effect", "Memory on cpu", "No reward is set"),
    ):
        assert expected in result.stdout


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("training.lrr=1", "Did you mean training.lr?"),
        ("data.train_files=absent.csv", "No data file matches"),
        ("data.metadata_columns=[name]", "KeyError: 'city'"),
        ("reward=project/reward.py:absent", "absent"),
        ("algorithm.step_qualities={1: [q_nam]}", "Did you mean 'q_name'?"),
        ("tutorial={enabled: true, skill_tree: {a: {prompts: x, prerequisites: a}}}", "cycle"),
        ("logging.metrics=consol", "Did you mean console?"),
        ("model.lora_target_modules=q_prj", "Did you mean 'q_proj'?"),
    ],
)
def test_check_refuses_what_training_would(override, expected, weightless):
    qgre("init", "project")
    result = check(weightless, override, flags=["--json"])
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected in result.stderr


@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
def test_the_estimate_counts_what_a_loaded_model_holds(family, tmp_path):
    config = tiny_config(tiny_model(tmp_path / "model", family, tied=False), {"modules_to_save": ["lm_head"]})
    footprint, model = estimate_footprint(config, 10, 4), load_model(config)
    assert footprint.trained_parameters == sum(value.numel() for value in model.trainable.values())
    assert footprint.parameters == sum(value.numel() for value in model.peft.parameters() if not value.requires_grad)


def test_the_estimate_for_a_large_model_on_cuda_follows_its_shapes(tmp_path):
    shape = {"num_hidden_layers": 28, "hidden_size": 2048, "intermediate_size": 6144, "head_dim": 128}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 8}
    transformers.Qwen3Config(vocab_size=151936, tie_word_embeddings=True, **shape, **heads).save_pretrained(tmp_path)

    def estimate(gib, max_tokens=412, **model):
        model = {"dtype": "bfloat16", "lora_rank": 8, **model}
        config = tiny_config(tmp_path, model, generation={"max_tokens": max_tokens})
        return footprint_of(config, replace(plan_model(config), device=torch.device("cuda")), 100, 16, gib * 2**30)

    def gib(size):
        return pytest.approx(size / 2**30, abs=2e-3)

    linear, slot = 28 * 2048 * (2048 + 1024 + 1024 + 2048 + 3 * 6144), 28 * 2 * 1024 * 2
    roomy, tight = estimate(16), estimate(5, max_tokens=4096, load_in_4bit=True)
    assert roomy.gib["weights"] == gib(2 * (linear + 151936 * 2048))
    assert tight.gib["weights"] == gib(0.516 * linear + 2 * 151936 * 2048)
    assert roomy.gib["sampler_copy"] == gib(2 * linear) and "sampler_copy" not in tight.gib
    assert roomy.gib["adapter_and_optimizer"] == gib(roomy.trained_parameters * (4 + 4 + 2))
    assert roomy.gib["kv_cache"] == gib(1.25 * 16 * 512 * slot)
    assert roomy.total_gib == pytest.approx(sum(roomy.gib.values()), abs=5e-3)
    # Sixteen such rows would take 7 GiB, so the engine decodes fewer at a time, and frees the cache to train.
    assert 4196 * slot / 2**30 < tight.gib["kv_cache"] < tight.total_gib < 5
    assert tight.decisions[-2:] == ["weight_sync_strategy: auto → direct_copy", "activation_checkpointing: auto → true"]
    assert estimate(2, max_tokens=4096, load_in_4bit=True).total_gib > 2


@pytest.mark.parametrize(("family", "keys"), [("qwen3", {}), ("gpt2", {}), ("qwen3", {"fast_inference": False})])
def test_the_estimate_takes_the_weight_sync_that_the_engine_does(family, keys, tmp_path):
    config = tiny_config(tiny_model(tmp_path / "model", family), keys)
    strategy = estimate_footprint(config, 10, 4).decisions[-2].removeprefix("weight_sync_strategy: auto → ")
    assert any(line.endswith(f"weight sync: {strategy}") for line in build_engine(config, Sampling(4)).paths)
