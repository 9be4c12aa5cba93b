"""One training run of the study, through the same code as `qgre train`."""

import json
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.learning import arms
from benchmarks.learning.rewards import GRADERS
from benchmarks.learning.tasks import TASKS
from qgre.app.container import load_config, open_container
from qgre.app.launch import launch
from qgre.domain.reports import Evaluation, Event, StepReport


class Trial(NamedTuple):
    task: str
    arm: str
    lr: float
    seed: int
    steps: int
    evaluate_every: int = 8
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    overrides: tuple[str, ...] = ()


class Recorder:
    """Grades each evaluation's greedy, unhinted answers with the full grader, whatever reward the arm trains on."""

    def __init__(self, task: str) -> None:
        self._task = TASKS[task]
        self.evaluations: list[dict[str, Any]] = []
        self.steps: list[dict[str, float]] = []
        self.answers: dict[str, str] = {}
        self.completions = 0

    def publish(self, event: Event) -> None:
        if isinstance(event, StepReport):
            self.steps.append(event.metrics)
            self.completions += len(event.credit)
        elif isinstance(event, Evaluation):
            self._grade(event)

    def close(self) -> None:
        pass

    def _grade(self, evaluation: Evaluation) -> None:
        values: dict[str, list[float]] = defaultdict(list)
        for scored in evaluation.rollouts:
            prompt, text = scored.rollout.draw.prompt, scored.rollout.decoded.text
            result = GRADERS[self._task.grader](text, prompt.metadata)
            family = prompt.metadata[self._task.family_column]
            measures = {"score": result.reward, "perfect": result.reward > 0.999, "tokens": scored.rollout.length}
            for name, value in {**measures, **result.scores, family: result.reward}.items():
                values[name].append(value)
            self.answers[family] = f"{prompt.text}\n{text}"
        means = {name: round(fmean(each), 4) for name, each in values.items()}
        self.evaluations.append({"completions": self.completions, **means})


def run(trial: Trial) -> dict[str, Any]:
    recorder, start = Recorder(trial.task), time.perf_counter()
    with TemporaryDirectory() as scratch:
        source = arms.base(trial.task, trial.model) | {"logging": {"output_dir": f"{scratch}/run"}}
        for key, split in (("train_files", "train"), ("eval_files", "heldout")):
            path = Path(scratch, f"{split}.jsonl")
            path.write_text("".join(json.dumps(row) + "\n" for row in TASKS[trial.task].rows(split)))
            source["data"][key] = [str(path)]
        source["training"] |= {
            "lr": trial.lr,
            "seed": trial.seed,
            "total_steps": trial.steps,
            "eval_freq": trial.evaluate_every,
        }
        config, _ = load_config(source, [*arms.arms(trial.task)[trial.arm], *trial.overrides])
        with open_container(config) as container:
            container.metrics.override(recorder)
            launch(container)
    return trial._asdict() | {
        "seconds": round(time.perf_counter() - start, 1),
        "evaluations": recorder.evaluations,
        "last_answers": recorder.answers,
        "step_metrics": recorder.steps,
    }
