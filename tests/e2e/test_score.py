import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

COMMAND = [sys.executable, "-m", "qgre", "score"]
REWARDS = r"""
from qgre import RewardResult, spans_of

def digits(prompt, completion, metadata):
    print("chatter")
    right = float(metadata["gold"] in completion and prompt == "Code?" and 1 / len(completion) > 0)
    return RewardResult(right / len(completion[:1]), {"q_code": right}, {"q_code": spans_of(r"\d{3}", completion)})

def chat(prompts, completions, **kwargs):
    return [len(prompt[0]["content"]) + len(reply[0]["content"]) for prompt, reply in zip(prompts, completions)]
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(REWARDS)
    monkeypatch.chdir(tmp_path)


def write_rows(tmp_path, *rows):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def score(reward, file="rows.jsonl"):
    done = subprocess.run([*COMMAND, "--reward", reward, "--workers", "1", file], capture_output=True, text=True)
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def test_a_pipe_gets_one_json_line_a_row_and_a_failure_is_no_zero(tmp_path):
    (tmp_path / "rows.csv").write_text("Prompt;Completion;gold\nCode?;∂ 007;007\nCode?;;007\nCode?;7;007\n", "utf-8")
    status, (right, failed, wrong), _ = score("mine:digits", "rows.csv")
    assert status == 0
    assert right == {"reward": 1, "scores": {"q_code": 1}, "spans": {"q_code": [[2, 5]]}, "bad_spans": 0, "error": None}
    assert (failed["reward"], failed["error"].splitlines()[-1]) == (None, "ZeroDivisionError: float division by zero")
    assert (wrong["reward"], wrong["error"]) == (0, None)


def test_chat_rows_reach_a_trl_function_as_messages(tmp_path):
    prompt = [{"role": "user", "content": "Hi"}]
    reply = [{"role": "assistant", "content": "Hello"}]
    write_rows(tmp_path, {"prompt": prompt, "completion": reply}, {"prompt": prompt, "completion": "Yes"})
    assert [line["reward"] for line in score("mine.py:chat")[1]] == [7, 5]


def test_the_math_task_scores_gsm8k_shaped_rows(tmp_path):
    row = {"question": "Twice 9?", "answer": "2 * 9 = <<2*9=18>>18\n#### 18"}
    write_rows(tmp_path, row | {"completion": r"\boxed{18}"}, row | {"completion": r"\boxed{1e999999999}"})
    status, lines, stderr = score("math")
    assert (status, [line["reward"] for line in lines], stderr) == (0, [1, 0], "")


def test_a_reward_that_fails_on_every_row_exits_with_its_traceback(tmp_path):
    write_rows(tmp_path, {"completion": "7"})
    status, lines, stderr = score("mine:digits")
    assert (status, len(lines)) == (1, 1)
    assert "KeyError: 'gold'" in stderr


@pytest.mark.parametrize(
    ("reward", "rows", "said"),
    [
        ("mine:digits", [{"response": "7"}], "row 1: there is no column 'completion', only response"),
        ("mine:digits", [], "holds no rows"),
        ("mine:digit", [{"completion": "7"}], "Did you mean 'digits'?"),
    ],
)
def test_a_mistake_is_one_message(tmp_path, reward, rows, said):
    write_rows(tmp_path, *rows)
    status, lines, stderr = score(reward)
    assert (status, lines, len(stderr.splitlines())) == (2, [], 1)
    assert said in stderr


def test_a_terminal_gets_coloured_spans_and_obeys_no_completion(tmp_path):
    write_rows(tmp_path, {"prompt": "Code?", "completion": "\x1b[2J[red]:smile:[/red] 007", "gold": "007"})
    reader, writer = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if "COLOR" not in key} | {"TERM": "xterm"}
    with subprocess.Popen([*COMMAND, "--reward", "mine:digits", "rows.jsonl"], stdout=writer, env=environment):
        os.close(writer)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(reader, 4096):
                shown += chunk
    os.close(reader)
    assert b"\\x1b[2J[red]:smile:[/red] \x1b[4;36m007\x1b[0m" in shown
    assert b"1 of 1 rows scored, mean reward 1" in shown
