"""Does a long run leak or slow down? Runs `qgre train`, and compares an early window of its steps with the last.

    python benchmarks/soak.py --steps 500 [--set key.path=value]...

It prints JSON, and exits 1 if memory, open files or step time grew. The trainer loads `Probe` as a metrics sink.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from qgre.adapters.config_file import load_config
from qgre.app.config import Config
from qgre.domain.reports import Event, StepReport

EVERYTHING = Path(__file__).resolve().parents[1] / "examples/everything/config.yaml"
SAMPLES = "soak.jsonl"
MIB = 2**20

ALLOWED = {
    "trainer_rss_mib": (1.05, 0),
    "workers_rss_mib": (1.10, 0),
    "cuda_reserved_mib": (1.05, 0),
    "open_files": (1.0, 2),
    "threads": (1.0, 2),
    "processes": (1.0, 0),
    "busy_seconds": (1.25, 0),
}
"""The late median may be the early one times the first number, plus the second."""

Sample = dict[str, float]


class Probe:
    """Measures from inside the trainer, the only place where CUDA's reserved memory can be read."""

    def __init__(self, config: Config) -> None:
        self._path = Path(config.logging.output_dir) / SAMPLES
        self._trainer = psutil.Process()
        self._cpu = time.process_time()

    def publish(self, event: Event) -> None:
        if isinstance(event, StepReport):
            with self._path.open("a") as file:
                print(json.dumps(self._sample(event)), file=file)
            self._cpu = time.process_time()

    def close(self) -> None:
        pass

    def _sample(self, report: StepReport) -> Sample:
        import torch

        cpu_seconds, on_gpu = time.process_time() - self._cpu, torch.cuda.is_initialized()
        workers = self._trainer.children(recursive=True)
        return {
            "trainer_rss_mib": self._trainer.memory_info().rss / MIB,
            "workers_rss_mib": sum(map(_rss, workers)) / MIB,
            "cuda_reserved_mib": torch.cuda.memory_reserved() / MIB if on_gpu else 0,
            "open_files": self._trainer.num_fds(),
            "threads": self._trainer.num_threads(),
            "processes": 1 + len(workers),
            "seconds": report.metrics["seconds"],
            # On a CPU, processor time is not disturbed by whatever else the machine is doing.
            "busy_seconds": report.metrics["seconds"] if on_gpu else cpu_seconds,
            **{name: report.metrics.get(name, 0) for name in ("completion_tokens", "reward", "hinted", "updated")},
        }


def _rss(process: psutil.Process) -> int:
    with suppress(psutil.NoSuchProcess):
        return process.memory_info().rss
    return 0


def train(config: Path, overrides: list[str], run: Path) -> list[Sample]:
    sinks = [*load_config(config, overrides)[0].logging.metrics, f"{Path(__file__).resolve()}:Probe"]
    settings = [*overrides, f"logging.output_dir={run}", f"logging.metrics={json.dumps(sinks)}"]
    command = [sys.executable, "-m", "qgre", "train", "--config", str(config), *(f"--set={each}" for each in settings)]
    subprocess.run(command, stdout=sys.stderr, check=True)
    return [json.loads(line) for line in (run / SAMPLES).read_text().splitlines()]


def summary(samples: list[Sample]) -> dict[str, Any]:
    """The first fifth of the run is left out as warm-up: caches fill, and graphs are captured."""
    size = len(samples) // 5
    fifths = [_medians(samples[len(samples) - (5 - index) * size :][:size]) for index in range(5)]
    early, late = fifths[1], fifths[4]
    # Longer completions are more work, not a slower trainer.
    work = {"busy_seconds": max(1.0, late["completion_tokens"] / early["completion_tokens"])}
    grew = [
        name
        for name, (factor, slack) in ALLOWED.items()
        if late[name] > early[name] * factor * work.get(name, 1.0) + slack
    ]
    return {
        "steps": len(samples),
        "updates": int(sum(sample["updated"] for sample in samples)),
        "hinted_rollouts": int(sum(sample["hinted"] for sample in samples)),
        "early": early,
        "late": late,
        "by_fifth": {name: [fifth[name] for fifth in fifths] for name in ALLOWED},
        "grew": grew,
        "flat": not grew,
    }


def _medians(samples: list[Sample]) -> Sample:
    return {name: round(median(sample[name] for sample in samples), 4) for name in samples[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--config", type=Path, default=EVERYTHING)
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY.PATH=VALUE")
    parser.add_argument("--out", type=Path, help="a new folder to keep the run in")
    arguments = parser.parse_args()
    if arguments.steps < 5 or (arguments.out and arguments.out.exists()):
        parser.error("--steps must be at least 5, and --out must not exist yet")
    overrides = ["logging.log_freq=25", *arguments.overrides, f"training.total_steps={arguments.steps}"]
    with tempfile.TemporaryDirectory() as scratch:
        result = summary(train(arguments.config, overrides, (arguments.out or Path(scratch)).resolve()))
    print(json.dumps(result, indent=2))
    sys.exit(0 if result["flat"] else 1)


if __name__ == "__main__":
    main()
