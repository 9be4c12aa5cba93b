"""One training run of a study, through the same code as `qgre train`."""

import json
import shutil
import signal
import time
from hashlib import sha256
from pathlib import Path

from benchmarks.learning.arm import Arm, Settings, Trial
from benchmarks.learning.plan import TIMING_SEED, TUNING_SEED, Study
from benchmarks.learning.recorder import Recorder
from benchmarks.learning.tasks import TASKS
from benchmarks.runner import Result
from qgre.adapters.config_file import load_config
from qgre.app.commands.overrides import overrides_of
from qgre.app.config import Config
from qgre.app.training.evaluate import means
from qgre.app.training.interrupts import Interrupts
from qgre.app.wiring.container import Container, evaluator_of, open_container
from qgre.app.wiring.training import launch
from qgre.domain.errors import QgreError, UserError

_COMMON: Settings = {
    "model.dtype": "bfloat16",
    "model.memory_limit_gib": 5,
    "training.reward_workers": 1,
    "training.reward_timeout": 120,  # on a busy machine, a timeout would change the result
    "training.save_freq": 0,
    "training.keep_checkpoints": 1,
}
_PASS_AT_K_PROMPTS = 256


def config_of(trial: Trial, arm: Arm, study: Study, more: Settings | None = None) -> Config:
    plan = {
        "training.lr": trial.lr,
        "training.seed": trial.seed,
        "training.total_steps": trial.steps,
        "training.eval_freq": 0 if trial.seed == TIMING_SEED else study.evaluate_every,
    }
    layers = (_COMMON, TASKS[trial.task].settings, plan, study.settings, arm.settings, more or {})
    overrides = [override for layer in layers for override in overrides_of(layer)]
    return load_config({"model": {"path": trial.model}}, [*overrides, *trial.overrides])[0]


def run(trial: Trial, arm: Arm, study: Study, folder: Path, sharing: int = 1) -> Result:
    """Until it ends, the run has a folder under `folder`, from which it resumes. `sharing` runs are on the device."""
    start, scratch = time.perf_counter(), folder / "under-way" / sha256(repr(trial).encode()).hexdigest()[:12]
    scratch.mkdir(parents=True, exist_ok=True)
    recorder = Recorder(TASKS[trial.task], scratch / "record.json")
    config = config_of(trial, arm, study, {"logging.output_dir": str(scratch / "run")} | _write_rows(trial, scratch))
    samples = study.pass_at if trial.seed not in (TUNING_SEED, TIMING_SEED) else None
    with open_container(config) as container:
        container.metrics.override(recorder)
        if arm.prepare:
            arm.prepare(container)
        if samples and not recorder.record.pass_at_k:
            recorder.record.pass_at_k["untrained"] = _pass_at(samples, container)
        stopped = _train(container, recorder)
        if samples:
            recorder.record.pass_at_k["trained"] = _pass_at(samples, container)
        engine = next(path for path in container.engine().paths if path.startswith("engine"))
    shutil.rmtree(scratch)
    facts = {"engine": engine, "seconds": round(time.perf_counter() - start, 1), "sharing": sharing, "stopped": stopped}
    return trial._asdict() | facts | recorder.result()


def _train(container: Container, recorder: Recorder) -> str | None:
    """Returns the message of a watchdog that stopped the run: that is a result too."""
    interrupts = Interrupts()
    try:
        launch(container, interrupts=interrupts)
    except QgreError as error:
        is_full = error.__context__ or str(error).startswith("Out of memory")
        if isinstance(error, UserError) or is_full or not recorder.record.steps:
            raise
        return str(error)
    if interrupts.received:  # the run is saved
        signal.signal(interrupts.received, signal.SIG_DFL)
        signal.raise_signal(interrupts.received)
    return None


def _pass_at(samples: int, container: Container) -> float:
    evaluation = evaluator_of(container, container.dataset().heldout[:_PASS_AT_K_PROMPTS], samples).evaluate(0)
    return round(means(evaluation.estimates)[f"pass@{samples}"], 4)


def _write_rows(trial: Trial, folder: Path) -> Settings:
    task = TASKS[trial.task]
    if task.rows is None:
        return {}
    heldout = task.tuning_rows() if task.tuning_rows and trial.seed == TUNING_SEED else task.rows("heldout")
    files = {"train_files": task.rows("train"), "eval_files": heldout}
    for key, rows in files.items():
        (folder / f"{key}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {f"data.{key}": [str(folder / f"{key}.jsonl")] for key in files}
