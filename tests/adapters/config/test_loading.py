import runpy
from pathlib import Path

import pytest

from qgre.adapters.config_file import dump_config, load_config
from qgre.adapters.config_file.document import MAX_CHARACTERS
from qgre.adapters.config_file.keys import INACTIVE
from qgre.app.config import RewardSpec
from qgre.domain.errors import UserError

ORIGINAL = Path(__file__).with_name("original-style.yaml")
MODEL = "model: {path: some/model}\n"


@pytest.fixture(autouse=True)
def _in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(text, *overrides):
    Path("config.yaml").write_text(text, encoding="utf-8")
    return load_config("config.yaml", overrides)[0]


def refusal(text, *overrides):
    with pytest.raises(UserError) as caught:
        load(text, *overrides)
    return str(caught.value)


def value_of(config, key):
    for name in key.split("."):
        config = getattr(config, name)
    return config


def test_a_config_of_the_original_loads_with_one_warning():
    config, [notice] = load_config(ORIGINAL)
    assert (config.training.lr, config.vprm.lr, config.generation.top_k) == (5e-6, 1e-4, 0)
    assert config.algorithm.step_qualities[2] == ["q_hamiltonian"]
    assert config.tutorial.skill_tree["spring_only"].prerequisites == ["freefall"]
    assert notice.level == "warning"
    assert "no effect" in notice.text
    assert "algorithm.attention_constraint_mode, algorithm.spo.kl_adaptive" in notice.text


def test_every_inactive_key_is_named_in_that_warning():
    keys = [f"{section.replace('*', 'a')}.{key}" for section, names in INACTIVE.items() for key in names]
    _, [notice] = load_config({"model": {"path": "m"}}, [f"{key}=1" for key in keys])
    assert len(keys) == 23
    assert all(key in notice.text for key in keys)
    page = (Path(__file__).parents[3] / "docs" / "from-qgre.md").read_text(encoding="utf-8")
    assert all(f"{key.rpartition('.')[2]}`" in page for key in keys)


@pytest.mark.parametrize(
    ("key", "written", "expected"),
    [
        ("training.lr", "5e-6", 5e-6),
        ("training.lr", '"5E-6"', 5e-6),
        ("training.total_steps", "1e3", 1000),
        ("training.total_steps", "10_000", 10000),
        ("training.total_steps", "010", 10),
        ("training.seed", "9007199254740993", 9007199254740993),
        ("training.seed", "1e17", 10**17),
        ("training.optimizer", "AdamW8bit", "adamw8bit"),
        ("training.optimizer", "adamw_8bit", "adamw8bit"),
        ("training.activation_checkpointing", "off", False),
        ("training.micro_batch_tokens", "Auto", "auto"),
        ("algorithm.length_shaping", "off", "off"),
        ("algorithm.length_shaping", "false", "off"),
        ("algorithm.loss_type", "DR-GRPO", "dr_grpo"),
        ("algorithm.step_qualities", '{"2": q_b, 1: [q_a]}', {1: ["q_a"], 2: ["q_b"]}),
        ("generation.top_k", "off", 0),
        ("generation.top_k", "-1", 0),
        ("generation.top_k", "null", 0),
        ("generation.stop_token_ids", "2", [2]),
        ("generation.stop_token_ids", "[]", "auto"),
        ("vprm.enabled", "yes", True),
        ("data.train_files", "one.csv", ["one.csv"]),
        ("data.tier_order", "[1, 007, no, 1.10]", ["1", "007", "no", "1.10"]),
        ("data.tier_order", "null", []),
        ("data.system_prompt_column", "None", None),
        ("data.system_prompt", '"none"', "none"),
        (
            "data.chat_template_kwargs",
            "{a: off, b: '1', c: 1e-1, d: 007}",
            {"a": False, "b": "1", "c": 0.1, "d": "007"},
        ),
        ("egrs.hint_extractor", "none", "none"),
        ("data.prompt_template", "none", "none"),
        ("data.prompt_template", "null", "auto"),
        ("data.prompt_template", '"{a}\\n{b}"', "{a}\n{b}"),
        ("data.system_prompt", '"null"', "null"),
    ],
)
def test_a_value_is_read_as_its_keys_type_from_a_file_and_from_set(key, written, expected):
    section, name = key.split(".")
    for config in (load(f"{MODEL}{section}:\n  {name}: {written}\n"), load(MODEL, f"{key}={written}")):
        assert value_of(config, key) == expected
        assert type(value_of(config, key)) is type(expected)


def test_model_keys_take_their_usual_spellings():
    model = load(
        "model: {path: m, dtype: BF16, lora_target_modules: all_linear, pad_token_id: -1, pad_token: ''}"
    ).model
    assert (model.dtype, model.lora_target_modules) == ("bfloat16", "all-linear")
    assert (model.pad_token_id, model.pad_token) == ("auto", "auto")


def test_null_sections_keep_their_defaults():
    assert load(MODEL + "training:\nalgorithm:\n  spo: ~\n") == load(MODEL)


def test_rewards_may_be_several_and_weighted():
    config = load(MODEL + "reward: [math, {function: 'm:f', weight: 1e-1, name: brief}]")
    assert config.reward == ["math", RewardSpec(function="m:f", weight=0.1, name="brief")]


def test_anchors_and_merges_work_and_a_merged_key_may_be_replaced():
    tree = load(
        MODEL + "tutorial:\n  skill_tree:\n    a: &base {mastery_window: 5, score_key: q}\n"
        "    b: {<<: *base, mastery_window: 7}\n"
    ).tutorial.skill_tree
    assert (tree["b"].mastery_window, tree["b"].score_key, tree["a"].mastery_window) == (7, "q", 5)


def test_an_alias_is_its_key_and_set_wins_over_either_name():
    assert load(MODEL + "algorithm: {kl_cov_ratio: 0.1}").algorithm.kl_coef == 0.1
    assert load(MODEL + "algorithm: {kl_cov_ratio: 0.1}", "algorithm.kl_coef=0.2").algorithm.kl_coef == 0.2
    assert load(MODEL + "algorithm: {kl_coef: 0.1}", "algorithm.kl_cov_ratio=0.3").algorithm.kl_coef == 0.3


def test_set_keeps_a_sentence_as_typed_and_the_last_one_wins():
    config = load(MODEL, "data.system_prompt=x", "data.system_prompt=Reply as: a=b #1")
    assert config.data.system_prompt == "Reply as: a=b #1"


def test_set_takes_a_template_as_typed_and_keeps_the_order_of_skills():
    skills = "tutorial: {skill_tree: {a: {}, b: {}}}"
    config = load(MODEL + skills, "data.prompt_template={a}: {b}", "tutorial.skill_tree.a={score_key: q}")
    assert config.data.prompt_template == "{a}: {b}"
    assert [(name, skill.score_key) for name, skill in config.tutorial.skill_tree.items()] == [("a", "q"), ("b", None)]


def test_a_mapping_is_read_like_a_file_and_left_unchanged():
    mapping = {"model": {"path": Path("m")}, "algorithm": {"step_qualities": {1: ("q",)}, "length_shaping": False}}
    config, _ = load_config(mapping, ["model.lora_rank=4"])
    assert config == load("model: {path: m, lora_rank: 4}\nalgorithm: {step_qualities: {1: [q]}}")
    assert mapping["model"] == {"path": Path("m")}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("training:\n  lr: 1\n  lr: 2", "line 4: duplicate key training.lr, first set on line 3"),
        ("model: {path: b}", "line 2: duplicate key model"),
        ("algorithm: {step_qualities: {2: [a], '2': [b]}}", "duplicate key algorithm.step_qualities.2"),
        ("algorithm: {step_qualities: {2: [a], 02: [b]}}", "duplicate key 2"),
        ("algorithm: {kl_coef: 1, kl_cov_ratio: 1}", "another name for algorithm.kl_coef"),
        ("training:\n  totl_steps: 1", "line 3: unknown key training.totl_steps. Did you mean training.total_steps?"),
        ("trainning: {}", "Did you mean training?"),
        ("training: {temperature: 1}", "Did you mean generation.temperature?"),
        ("training: {temprature: 1}", "Did you mean generation.temperature?"),
        ("training: {learning_rate: 1}", "Did you mean training.lr?"),
        ("training: {LR: 1}", "Did you mean training.lr?"),
        ("training.lr: 1", "indent each key"),
        ("tutorial: {skill_tree: {a: {prereqs: [b]}}}", "Did you mean tutorial.skill_tree.a.prerequisites?"),
        ("algorithm: {mode: gpro}", "but is 'gpro'. Did you mean grpo?"),
        ("algorithm: {step_qualities: {first: [a]}}", "must be a whole number ≥ 1, not 'first'"),
        ("generation: {temperature: 0}", "cannot decode greedily"),
        ("generation:\n  top_p: 0,9", "must be a number > 0 and ≤ 1, but is '0,9'"),
        ("vprm: {lr: .nan}", "vprm.lr must be a number"),
        ("vprm: {lr: 1e999}", "vprm.lr must be a number"),
        ("vprm: {lr: true}", "vprm.lr must be a number"),
        ("vprm:\n  lr:", "but is blank"),
        ("training: {total_steps: 2.5}", "must be a whole number"),
        ("vprm: true", "Indent its keys"),
        ("data: {system_prompt: {a: b}}", "Quote text"),
        ("reward: [{weight: 1}]", "reward.0.function is missing"),
        ("training: {n_gpus_per_node: 8}", "one GPU"),
        ("generation: {tensor_parallel_size: 2}", "one GPU"),
        ("environment_factory: Game", "Did you mean environment?"),
        ("data: {image_column: picture}", "vision and audio are not supported"),
        ("training:\n\tlr: 1", "not tabs"),
        ("data:\n  train_files: *.csv", "glob"),
        ("training: !!python/object:os.Thing {}", "is not supported"),
        ("---\ntraining: {}", "second YAML document"),
        ("version: 5\nnew_section: {}", "format version 5, newer"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_its_mend(text, expected):
    message = refusal(MODEL + text)
    assert message.startswith("config.yaml, line ")
    assert expected in message


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("training.lr", "write it as key.path=value"),
        ("training.lrr=1", "Did you mean training.lr?"),
        ("trainig.lr=1", "Did you mean training?"),
        ("training.lr=fast", "must be `auto` or a number"),
        ("model.path.x=1", "model.path is not a section"),
        ("model.device=cuda:0,1", "one GPU"),
        ("data.tier_order=[a", "not valid YAML"),
    ],
)
def test_a_wrong_override_is_blamed_and_not_the_file(override, expected):
    message = refusal(MODEL, override)
    assert message.startswith(f"--set {override}")
    assert expected in message


def test_what_is_no_config_is_refused():
    assert "model.path is missing" in refusal("training: {}")
    assert "holds no sections" in refusal("# nothing\n")
    assert "not text" in refusal(MODEL + "a: \x01")
    with pytest.raises(UserError, match=r"absent\.yaml: No such file"):
        load_config("absent.yaml")


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: " + "[" * 200_000, "nested more than 32"),
        ("a: &a [*a]", "contains itself"),
        ("#" * (MAX_CHARACTERS + 1), "too large"),
        ("a: [" + "1," * 500_000 + "]", "too large"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)), "too large"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]", "too large"),
    ],
    ids=["deep", "cyclic", "long", "many", "aliased lists", "aliased text"],
)
def test_a_config_past_a_limit_is_refused_quickly(text, expected):
    assert expected in refusal(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_the_encoding_and_line_ending_do_not_matter(encoding):
    text = MODEL + "data:\n  system_prompt: |\n    Café – one\n    two\n"
    Path("saved.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    config, notices = load_config("saved.yaml")
    assert config.data.system_prompt == "Café – one\ntwo\n"
    assert len(notices) == (encoding == "cp1252")


def test_inputs_are_sought_in_the_working_directory_and_then_beside_the_config(tmp_path):
    project = tmp_path / "pro[j]ect"
    (project / "tiny").mkdir(parents=True)
    for path in (tmp_path / "both.csv", project / "both.csv", project / "part-1.csv", project / "reward.py"):
        path.touch()
    (project / "c.yaml").write_text(
        "reward: [{function: 'reward.py:f'}, math]\nmodel: {path: tiny, adapter_path: hub/name}\n"
        "data: {train_files: [both.csv, part-*.csv, absent.csv, 'task:math/train']}"
    )
    config, _ = load_config(project / "c.yaml")
    pattern = f"{tmp_path}/pro[[]j]ect/part-*.csv"
    assert config.data.train_files == [f"{tmp_path}/both.csv", pattern, "absent.csv", "task:math/train"]
    assert config.reward == [RewardSpec(function=f"{project}/reward.py:f"), "math"]
    assert (config.model.path, config.model.adapter_path) == (f"{project}/tiny", "hub/name")
    assert config.logging.output_dir == f"{tmp_path}/output"


def test_a_dump_carries_its_version_and_loads_back_without_warnings():
    config, _ = load_config(ORIGINAL)
    text = dump_config(config)
    assert text.startswith("version: 4\n")
    Path("dump.yaml").write_text(text)
    assert load_config("dump.yaml") == (config, [])


def test_the_reference_page_is_current():
    script = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "config_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render"](), "run scripts/config_reference.py"
