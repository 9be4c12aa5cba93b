"""What may differ between a run and its resumption, and what a run may start from."""

import shutil
import socket
from pathlib import Path

import pytest

from tests.support.commands import cli, query, record, training
from tests.support.tiny import tiny_model
from tests.support.toy import rows, write_rows

ORIGINAL_STYLE = Path(__file__).parents[2] / "adapters/config/original-style.yaml"


def test_reordered_and_extended_data_keeps_each_prompts_history(toy, halfway, tmp_path):
    data = write_rows(tmp_path / "more.jsonl", [*rows([7]), *reversed(rows(range(3)))])
    # Without the critic, the logged baselines are the prompts' own.
    settings = ["training.total_steps=6", "data.train_batch_size=24", "vprm.enabled=false", "egrs.hint_enabled=false"]
    settings += ["tutorial.enabled=false"]  # so that every open prompt is drawn, whatever is under review
    unchanged = shutil.copytree(halfway, tmp_path / "unchanged")
    assert cli(*training(toy, halfway, *settings, f"data.train_files=[{data}]")).status == 0
    assert cli(*training(toy, unchanged, *settings)).status == 0
    sql = """SELECT DISTINCT prompt, prompt_id, baseline FROM rollouts JOIN scores USING (step, rollout_id)
             WHERE step = 6 AND quality = 'q_kinetic' ORDER BY prompt"""
    before, after = query(unchanged, sql), query(halfway, sql)
    assert before == [row for row in after if "mass 7" not in row["prompt"]] != after
    assert len({row["baseline"] for row in before}) > 3


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("model.lora_rank=4", "lora_rank was 2"),
        ("model.path={other}", "model.path was"),
        ("model.modules_to_save=[lm_head]", "modules_to_save"),
    ],
)
def test_an_incompatible_model_is_refused_and_the_run_is_left_as_it_was(toy, halfway, tmp_path, setting, named):
    before = record(halfway), (halfway / "config.resolved.yaml").read_text()
    ended = cli(*training(toy, halfway, setting.format(other=tiny_model(tmp_path / "other", seed=1))))
    assert ended.status == 2 and named in ended.output
    assert (record(halfway), (halfway / "config.resolved.yaml").read_text()) == before


def test_starting_from_an_adapter_the_kl_is_0_and_then_measured_from_that_adapter(toy, halfway, tmp_path):
    assert cli("export", halfway, tmp_path / "adapter").status == 0
    start = f"model.adapter_path={tmp_path / 'adapter'}"
    for run, stops in {"whole": [3], "split": [1, 3]}.items():
        for stop in stops:
            assert cli(*training(toy, tmp_path / run, start, f"training.total_steps={stop}")).status == 0
    whole, split = (query(tmp_path / run, "SELECT kl FROM steps ORDER BY step") for run in ("whole", "split"))
    assert whole[0]["kl"] < 1e-7 < whole[1]["kl"] and split == whole


def test_a_config_of_the_original_trains_once_its_model_tokens_and_data_are_replaced(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_rows(tmp_path / "rows.jsonl", [row | {"system_prompt": "Be brief."} for row in rows(range(3))])
    replaced = [f"model.path={toy / 'model'}", "model.pad_token=auto", "model.pad_token_id=auto"]
    replaced += ["generation.stop_token_ids=auto", f"data.train_files=[{data}]"]
    brief = ["training.total_steps=3", "generation.max_tokens=8", "logging.metrics=[console]"]
    reward = f"--reward={toy / 'lottery.py'}:reward"
    ended = cli("train", "--config", ORIGINAL_STYLE, reward, *(f"--set={s}" for s in replaced + brief))
    assert ended.status == 0 and "4-bit" in ended.output and "weight sync: merge" in ended.output
    assert [step["updated"] for step in query("output", "SELECT updated FROM steps")] == [1, 1, 1]


@pytest.mark.long
def test_an_unreachable_mlflow_server_never_stops_training(toy, halfway, undisturbed):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))  # it never listens
        uri = f"http://127.0.0.1:{taken.getsockname()[1]}"
        ended = cli(*training(toy, halfway, "logging.metrics=[console, mlflow]", f"logging.mlflow_tracking_uri={uri}"))
    assert ended.status == 0 and "MLflow" in ended.output
    assert record(halfway) == undisturbed
