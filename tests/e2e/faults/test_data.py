"""Data as people save it, and tokenizers as they come, through `qgre train`."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.commands import cli, query, training
from tests.support.tiny import tiny_model
from tests.support.toy import write_rows

ANSWERS = {"Café?": "007", "Price?": "1.10", "Country?": "NA", "Large?": "12345678901234567890"}
ROWS = [{"question": question, "answer": answer} for question, answer in ANSWERS.items()]
TABLE = [["Question", "Answer"], *ANSWERS.items()]
REWARD = f"""
def reward(prompt, completion, metadata):
    return {{"as_typed": float(metadata["answer"] == {ANSWERS!r}[prompt]), "luck": len(completion) % 2}}
"""


def table(delimiter, rows=TABLE):
    return "".join(delimiter.join(row) + "\r\n" for row in rows)


FORMS = {
    "rows.json": lambda path: path.write_text(json.dumps(ROWS, indent=2)),
    "rows.parquet": lambda path: pq.write_table(pa.Table.from_pylist(ROWS), path),
    "excel.csv": lambda path: path.write_bytes(table(";", [["My questions", ""], ["", ""], *TABLE]).encode("cp1252")),
    "bom.csv": lambda path: path.write_bytes(table(",").encode("utf-8-sig")),
    "unicode.tsv": lambda path: path.write_bytes(table("\t").encode("utf-16")),
    "part-*.jsonl": lambda path: [write_rows(path.with_name(f"part-{n}.jsonl"), ROWS[n : n + 2]) for n in (0, 2)],
}


@pytest.fixture(scope="module")
def project(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "typed.py").write_text(REWARD)
    config = {
        "reward": "typed.py:reward",
        "model": {"path": str(toy / "model"), "device": "cpu"},
        "data": {"train_files": [str(write_rows(folder / "clean.jsonl", ROWS))], "train_batch_size": 4},
        "generation": {"max_tokens": 4},
        "training": {"total_steps": 1, "seed": 0, "reward_workers": 1},
        "logging": {"metrics": ["console"]},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    return folder


def rollouts(project, run, *settings):
    ended = cli(*training(project, run, *settings))
    assert ended.status == 0, ended.output
    assert query(run, "SELECT DISTINCT score_as_typed FROM steps") == [{"score_as_typed": 1}]
    return query(run, "SELECT prompt_id, prompt, completion, tokens, finish_reason FROM rollouts ORDER BY rollout_id")


@pytest.fixture(scope="module")
def clean(project):
    return rollouts(project, project / "run")


@pytest.mark.parametrize("name", FORMS)
def test_a_file_trains_as_the_clean_one_and_its_values_reach_the_reward_as_typed(project, clean, tmp_path, name):
    FORMS[name](tmp_path / name)
    assert rollouts(project, tmp_path / "run", f"data.train_files=['{tmp_path / name}']") == clean


def test_a_model_with_no_template_many_ends_and_a_head_far_wider_than_its_tokenizer_trains(project, tmp_path):
    model = tiny_model(tmp_path / "model", "gpt2", vocab=700, eos_token_id=0)
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, *range(100, 300)]}))
    found = rollouts(project, tmp_path / "run", f"model.path={model}", "generation.max_tokens=200")
    assert {row["finish_reason"] for row in found} == {"stop"} and max(row["tokens"] for row in found) < 40
    assert query(tmp_path / "run", "SELECT logprob_gap < 1e-4 AS agree FROM steps") == [{"agree": True}]
