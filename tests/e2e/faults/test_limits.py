"""Input past a stated limit is turned away quickly, by a command that has little memory."""

import json
import resource
import subprocess
import sys
from importlib import import_module

import pytest

MEMORY, CPU_SECONDS = 2**29, 20
ALIASES = "".join(f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]\n" for n in range(1, 12))


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    command = [sys.executable, "-m", "qgre", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)


def endless(path, start):
    """A sparse file of twice the memory, with no line end."""
    with path.open("w") as file:
        file.write(start + "a" * 2**20)
        file.truncate(2 * MEMORY)


@pytest.mark.parametrize(
    ("write", "named"),
    [
        (lambda path: path.write_text("model: " + "[" * 100_000), "32"),
        (lambda path: path.write_text("k0: &k0 [x]\n" + ALIASES), "200,000"),
        (lambda path: endless(path, "reward: "), "4,194,304"),
    ],
    ids=["deep", "aliases", "long"],
)
def test_a_config_past_a_limit_is_refused(tmp_path, write, named):
    write(tmp_path / "config.yaml")
    ended = capped("train", "--config", tmp_path / "config.yaml")
    assert ended.returncode == 2 and named in ended.stderr and "Traceback" not in ended.stderr, ended.stderr


@pytest.mark.parametrize(
    ("name", "write", "named"),
    [
        ("rows.jsonl", lambda path: path.write_text('{"completion": ' + "[" * 100_000), "32"),
        ("rows.jsonl", lambda path: endless(path, '{"completion": "'), "16,777,216"),
        ("rows.csv", lambda path: endless(path, "completion,answer\n"), "16,777,216"),
    ],
    ids=["deep", "long", "long in a table"],
)
def test_a_row_past_a_limit_is_refused(tmp_path, name, write, named):
    write(tmp_path / name)
    ended = capped("score", "--reward", "hypergraph", tmp_path / name)
    assert ended.returncode == 2 and named in ended.stderr and "Traceback" not in ended.stderr, ended.stderr


@pytest.mark.parametrize("task", ["hamiltonian", "hypergraph", pytest.param("math", marks=pytest.mark.long)])
def test_text_built_to_break_a_grader_is_a_wrong_answer_and_no_error(tmp_path, task):
    row = import_module(f"qgre.adapters.tasks.{task}.problems").SPLITS["heldout"]()[0]
    bombs = ["9^9^9^9", "(" * 500 + "1" + ")" * 500, "[" * 100_000, "x + " * 2**18]
    texts = [form.format(bomb) for bomb in bombs for form in ("H = {}", "\\boxed{{{}}}", '{{"nodes": {}}}')]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row | {"completion": text}) + "\n" for text in texts))
    ended = capped("score", "--reward", task, tmp_path / "rows.jsonl")
    assert [json.loads(line)["reward"] for line in ended.stdout.splitlines()] == [0] * len(texts), ended.stderr
