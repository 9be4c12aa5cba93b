"""Against the real MLflow, in its real process."""

import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from qgre.adapters.mlflow import MlflowMetrics, sink
from qgre.app.config import Config, LoggingConfig, ModelConfig
from qgre.domain.reports import RunStarted
from tests.support.runs import evaluation, step

TRAINER = """
import os, pathlib, sys, time
from qgre.adapters.mlflow import MlflowMetrics
from qgre.app.config import Config, ModelConfig
from qgre.domain.reports import RunStarted
MlflowMetrics(Config(model=ModelConfig(path="m")), pathlib.Path(sys.argv[1])).publish(RunStarted(0, 1))
print("mlflow" in sys.modules, flush=True)
time.sleep(60)
"""


def train(root, *events, uri=None):
    notices = []
    config = Config(model=ModelConfig(path="tiny"), logging=LoggingConfig(mlflow_tracking_uri=uri))
    metrics = MlflowMetrics(config, root, notices.append)
    for event in events:
        metrics.publish(event)
    metrics.close()
    return [notice.text for notice in notices]


def stored(root, sql):
    with closing(sqlite3.connect(root / "mlflow.db")) as database:
        return database.execute(sql).fetchall()


def test_a_resume_continues_the_same_run_even_after_a_move(tmp_path):
    first, moved = tmp_path / "odd ?#% name", tmp_path / "moved"
    first.mkdir()
    assert train(first, RunStarted(0, 2), step(1, loss=float("nan"), **{"score_a b/..": 1.0})) == []
    assert stored(first, "SELECT status FROM runs") == [("KILLED",)]
    assert train(first.rename(moved), RunStarted(1, 2), step(2), evaluation(2)) == []
    assert stored(moved, "SELECT status FROM runs") == [("FINISHED",)]
    assert stored(moved, "SELECT step FROM metrics WHERE key = 'score_q_a' ORDER BY step") == [(1,), (2,)]
    assert stored(moved, "SELECT value FROM metrics WHERE key = 'eval/all/pass_at_4'") == [(0.75,)]
    assert stored(moved, "SELECT value FROM params WHERE key = 'model.path'") == [("tiny",)]
    assert sorted(path.name for path in moved.iterdir()) == ["mlflow.db", "mlflow.json"]


@pytest.fixture
def port(monkeypatch):
    """A loopback port of our own, on which nothing listens yet."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def test_an_unreachable_server_costs_one_warning_that_keeps_the_password(tmp_path, port):
    uri = f"http://me:secret@127.0.0.1:{port.getsockname()[1]}"
    (warning,) = train(tmp_path, RunStarted(0, 2000), *map(step, range(1, 2001)), uri=uri)
    assert "Could not log to MLflow" in warning
    assert "secret" not in warning


def test_a_server_that_never_answers_does_not_hang_the_exit(tmp_path, port, monkeypatch):
    port.listen()
    monkeypatch.setattr(sink, "_SERVER_PATIENCE", 0.5)
    (warning,) = train(tmp_path, RunStarted(0, 1), step(1), uri=f"http://127.0.0.1:{port.getsockname()[1]}")
    assert "did not answer" in warning


def test_the_writer_sends_no_telemetry_and_dies_with_the_trainer(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY", raising=False)
    with subprocess.Popen([sys.executable, "-c", TRAINER, tmp_path], stdout=subprocess.PIPE, text=True) as trainer:
        try:
            assert trainer.stdout.readline() == "False\n", "the trainer imported MLflow"
            (writer,) = psutil.Process(trainer.pid).children()
            assert writer.environ()["MLFLOW_DISABLE_TELEMETRY"] == "true"
        finally:
            trainer.kill()
    gone, _ = psutil.wait_procs([writer], timeout=10)
    assert gone or writer.status() == psutil.STATUS_ZOMBIE
