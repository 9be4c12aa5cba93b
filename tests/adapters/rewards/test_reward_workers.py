"""What a misbehaving reward can and cannot cost."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from qgre.adapters.rewards import open_reward
from tests.support.rewards import answer, eventually, graded, is_gone, rewards_of

# The completion is the misbehaviour: each test writes the code that its reward runs.
OBEDIENT = """
import ctypes, mmap, os, signal, subprocess, sys, time

def reward(completion, metadata):
    exec(completion, globals(), {})
    return 1.0

def detach(path):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open(path + ".part", "w") as file:
        file.write(f"{os.getpid()} {os.getppid()} {child.pid}")
    os.rename(path + ".part", path)
"""
TRAINER = """
import signal, sys
from qgre.adapters.rewards import open_reward
from qgre.domain.ports import Answer
from qgre.domain.records import Prompt

signal.signal(signal.SIGINT, lambda *_: None)
reward = open_reward(sys.argv[1], timeout=600, workers=1)
print(reward.grade([Answer(Prompt("id", (), {}), sys.argv[2])])[0].error)
"""
SPIN_IN_C = "sum(range(10**15))"


@pytest.fixture
def obedient(tmp_path):
    (tmp_path / "obedient.py").write_text(OBEDIENT)
    return f"{tmp_path}/obedient.py:reward"


def family_in(path):
    assert eventually(path.exists)
    return [int(pid) for pid in path.read_text().split()]


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("input()", "EOFError"),
        ("sys.exit(0)", "SystemExit"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("os._exit(3)", "exited with status 3"),
        ("os.killpg(0, signal.SIGKILL)", "killed by SIGKILL"),
        ("ctypes.string_at(0)", "killed by SIGSEGV"),
        ("os.fork() and os._exit(4); time.sleep(600)", "exited with status 4"),
        ("time.sleep(600)", "timed out after 1 s"),
        (f"signal.signal(signal.SIGTERM, signal.SIG_IGN); {SPIN_IN_C}", "timed out after 1 s"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "timed out after 1 s"),
    ],
)
def test_a_failure_costs_only_its_own_sample(obedient, code, said):
    grades = graded(obedient, ["pass", code, "pass"], timeout=1)
    assert rewards_of(grades) == [1, None, 1]
    assert said in grades[1].error


@pytest.mark.parametrize(
    "code",
    [
        "kept = []\nwhile True: kept.append(b'x' * 2**20)",
        "shared = mmap.mmap(-1, 2**28)\nfor _ in range(256): shared.write(b'x' * 2**20)\ntime.sleep(600)",
        "for _ in range(4): subprocess.Popen([sys.executable, '-c', 'import time; x = b\"x\" * 2**26; time.sleep(60)'])"
        "\ntime.sleep(600)",
    ],
    ids=["heap", "shared", "children"],
)
def test_memory_is_bounded_for_a_worker_and_its_children(obedient, code):
    grades = graded(obedient, [code, "b'x' * 2**26"], memory_gib=0.2, timeout=20)
    assert rewards_of(grades) == [None, 1]
    assert "training.reward_memory_gib" in grades[0].error


def test_an_error_is_the_function_s_own_traceback(obedient):
    short, long = graded(obedient, ["1 / 0", "raise ValueError('\\ud800' + 'x' * 10**6)"])
    assert short.error.splitlines()[1].endswith('obedient.py", line 5, in reward')
    assert short.error.endswith("ZeroDivisionError: division by zero")
    assert len(long.error.encode()) < 9000


def test_what_a_reward_prints_is_shown_as_text_however_much_it_is(obedient, capsys):
    codes = ["print('\\x1b[2J', file=sys.stderr); os.write(1, b'\\xff')", "print('é' * 200_000)"]
    assert rewards_of(graded(obedient, codes)) == [1, 1]
    assert capsys.readouterr() == ("", "\\x1b[2J\n\\xff" + "é" * 200_000 + "\n")


def test_a_worker_that_starts_after_an_edit_never_grades_by_the_new_code(tmp_path):
    (tmp_path / "points.py").write_text("POINTS = 1")
    (tmp_path / "pays.py").write_text(
        "import os, points\ndef reward(completion): return os._exit(1) if completion == 'die' else points.POINTS"
    )
    with closing(open_reward(f"{tmp_path}/pays.py:reward", workers=1)) as reward:
        assert rewards_of(reward.grade([answer("die"), answer("a")])) == [None, 1]
        (tmp_path / "points.py").write_text("POINTS = 100")
        assert "code has changed" in reward.grade([answer("die"), answer("a")])[1].error


def test_prints_go_to_stderr_and_a_fork_that_returns_answers_once(obedient, capfd):
    codes = ["print('chatter'); os.write(1, b'raw')", "os.fork() and os.wait()", "1 / 0", "pass"]
    assert rewards_of(graded(obedient, codes)) == [1, 1, None, 1]
    assert capfd.readouterr() == ("", "chatter\nraw")


def test_workers_run_side_by_side_without_torch(obedient, tmp_path):
    def meet(mine, theirs):
        return f"open('{tmp_path / mine}', 'w')\nwhile not os.path.exists('{tmp_path / theirs}'): time.sleep(0.01)"

    light = "assert not {'torch', 'numpy', 'transformers'} & sys.modules.keys()"
    assert rewards_of(graded(obedient, [meet("a", "b"), meet("b", "a"), light], workers=2)) == [1, 1, 1]


def test_a_timeout_ends_the_worker_s_detached_children(obedient, tmp_path):
    with closing(open_reward(obedient, timeout=1, workers=1)) as reward:
        reward.grade([answer(f"detach('{tmp_path}/pids'); {SPIN_IN_C}")])
        assert all(map(is_gone, family_in(tmp_path / "pids")))


def test_closing_runs_exit_handlers_and_leaves_no_process_or_descriptor(obedient, tmp_path):
    descriptors = psutil.Process().num_fds()
    graded(
        obedient,
        ["os._exit(1)", f"detach('{tmp_path}/pids'); import atexit; atexit.register(os.mkdir, '{tmp_path}/done')"],
    )
    assert all(map(is_gone, family_in(tmp_path / "pids")))
    assert (tmp_path / "done").exists()
    assert psutil.Process().num_fds() <= descriptors


def test_a_worker_that_dies_while_idle_costs_no_sample(obedient, tmp_path):
    with closing(open_reward(obedient, workers=1)) as reward:
        reward.grade([answer(f"detach('{tmp_path}/pids')")])
        worker, supervisor, _ = family_in(tmp_path / "pids")
        os.kill(worker, signal.SIGKILL)
        assert eventually(lambda: is_gone(supervisor))
        assert rewards_of(reward.grade([answer("pass")])) == [1]


def test_a_reward_that_stops_loading_gives_errors_until_it_is_mended(obedient, tmp_path):
    with closing(open_reward(obedient, workers=1)) as reward:
        (tmp_path / "obedient.py").write_text("1 / 0")
        assert "no longer loads" in reward.grade([answer("os._exit(1)"), answer("pass")])[1].error
        (tmp_path / "obedient.py").write_text(OBEDIENT)
        assert rewards_of(reward.grade([answer("pass")])) == [1]


@pytest.fixture
def _interruptible():
    """A background job inherits an ignored Ctrl-C."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("_interruptible")
def test_an_interrupted_batch_leaves_no_late_reply(obedient):
    with closing(open_reward(obedient, workers=1)) as reward:
        with pytest.raises(KeyboardInterrupt):
            reward.grade([answer(f"time.sleep(0.2); os.kill({os.getpid()}, signal.SIGINT); time.sleep(1); 1 / 0")])
        assert rewards_of(reward.grade([answer("pass")])) == [1]


def test_nothing_outlives_a_trainer_killed_with_sigkill(obedient, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", TRAINER, obedient, f"detach('{tmp_path}/pids'); {SPIN_IN_C}"]
    ) as trainer:
        try:
            family = family_in(tmp_path / "pids")
        finally:
            trainer.kill()
    assert eventually(lambda: all(map(is_gone, family)), seconds=5)


def test_ctrl_c_at_the_terminal_does_not_reach_workers(obedient, tmp_path):
    code = f"detach('{tmp_path}/pids')\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.01)"
    command = [sys.executable, "-c", TRAINER, obedient, code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as trainer:
        family_in(tmp_path / "pids")
        os.killpg(trainer.pid, signal.SIGINT)
        time.sleep(0.2)
        (tmp_path / "go").touch()
        assert trainer.communicate()[0] == "None\n"


def test_a_script_s_own_function_runs_without_running_the_script_again(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import sys\n"
        "print('started', file=sys.stderr)\n"
        "SCALE = 3\n"
        "def reward(completion, metadata): return SCALE * len(completion)\n"
        "from qgre.adapters.rewards import open_reward\n"
        "from qgre.domain.ports import Answer\n"
        "from qgre.domain.records import Prompt\n"
        "print(open_reward(reward, workers=2).grade([Answer(Prompt('id', (), {}), 'ab')])[0].reward)\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("6.0\n", "started\n")


@pytest.mark.long
def test_a_frozen_worker_cannot_block_the_trainer_s_large_message(obedient, tmp_path):
    with closing(open_reward(obedient, timeout=1, workers=1)) as reward:
        reward.grade([answer(f"detach('{tmp_path}/pids')")])
        os.kill(family_in(tmp_path / "pids")[0], signal.SIGSTOP)
        assert rewards_of(reward.grade([answer("pass", ballast="x" * 10**7), answer("pass")])) == [None, 1]
