"""What the study keeps of a run."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import msgspec

from benchmarks.learning.rewards import GRADERS
from benchmarks.learning.tasks import Task
from qgre.domain.reports import Evaluation, Event, Notice, RunStarted, StepReport

_PERFECT = 0.999
_SHAPES_KEPT = 4


class Step(NamedTuple):
    completions: int
    seconds: float
    surprisal: float
    solved: list[str]
    """The family of each perfect answer that had no help."""
    reward: float


class Record(msgspec.Struct):
    steps: list[Step] = []
    evaluations: dict[int, dict[str, float]] = {}
    answers: dict[str, list[dict[str, Any]]] = {}
    warnings: list[str] = []
    pass_at_k: dict[str, float] = {}


class Recorder:
    """A metrics sink. Its record is in a file, so that it goes on when its run is resumed."""

    def __init__(self, task: Task, path: Path) -> None:
        self._task, self._path = task, path
        self.record = msgspec.json.decode(path.read_bytes(), type=Record) if path.exists() else Record()

    @property
    def seconds(self) -> float:
        """Of training alone. The first step, which compiles kernels, counts as long as the second."""
        steps = self.record.steps
        return sum(step.seconds for step in steps[1:] + (steps[1:2] or steps))

    def publish(self, event: Event) -> None:
        record = self.record
        if isinstance(event, RunStarted):
            del record.steps[event.done_steps :]
            record.evaluations = {step: each for step, each in record.evaluations.items() if step <= event.done_steps}
        elif isinstance(event, StepReport):
            record.steps.append(self._count(event))
        elif isinstance(event, Evaluation):
            self._grade(event)
        notices = (event,) if isinstance(event, Notice) else getattr(event, "notices", ())
        record.warnings += [notice.text for notice in notices if notice.level == "warning"]
        draft = self._path.with_suffix(".draft")
        draft.write_bytes(msgspec.json.encode(record))
        draft.replace(self._path)

    def close(self) -> None:
        pass

    def result(self) -> dict[str, Any]:
        record = self.record
        return {
            "evaluations": list(record.evaluations.values()),
            "surprisal_by_step": [step.surprisal for step in record.steps],
            "reward_by_step": [step.reward for step in record.steps],
            "solved_unhinted_in_training": dict(Counter(family for step in record.steps for family in step.solved)),
            "commonest_last_answers": record.answers,
            "warnings": list(dict.fromkeys(record.warnings)),
            "pass_at_k": record.pass_at_k,
        }

    def _family(self, metadata: Any) -> str:
        return metadata.get(self._task.family_column) or "all"

    def _count(self, report: StepReport) -> Step:
        scored = [credit.scored for credit in report.credit]
        unhelped = [each for each in scored if not each.rollout.draw.hints and each.rollout.loss_mask is None]
        return Step(
            len(scored),
            report.metrics["seconds"],
            round(-fmean(fmean(each.rollout.completion.logprobs) for each in unhelped or scored), 3),
            [self._family(each.rollout.draw.prompt.metadata) for each in unhelped if each.grade.reward > _PERFECT],
            round(fmean(each.grade.reward for each in unhelped or scored), 3),
        )

    def _grade(self, evaluation: Evaluation) -> None:
        values: dict[str, list[float]] = defaultdict(list)
        answers = defaultdict(list)
        for scored in evaluation.rollouts:
            metadata, text = scored.rollout.draw.prompt.metadata, scored.rollout.decoded.text
            grade = GRADERS[self._task.grader](text, metadata) if self._task.grader else scored.grade
            measures = {
                "score": grade.reward,
                "perfect": grade.reward > _PERFECT,
                "tokens": scored.rollout.length,
                "cut_off": scored.rollout.completion.finish_reason == "length",
            }
            for name, value in {**measures, **grade.scores, self._family(metadata): grade.reward}.items():
                values[name].append(value)
            answers[self._family(metadata)].append((text, grade.reward))
        spent = {"completions": sum(step.completions for step in self.record.steps), "seconds": round(self.seconds, 2)}
        self.record.evaluations[evaluation.step] = spent | {name: round(fmean(v), 4) for name, v in values.items()}
        self.record.answers = {family: _commonest(each) for family, each in answers.items()}


def _commonest(answers: list[tuple[str, float]]) -> list[dict[str, Any]]:
    """Answers that differ only in their numbers, and score alike, count as one."""
    alike = defaultdict(list)
    for text, score in answers:
        alike[re.sub(r"[\d.]+", "", text), round(score, 2)].append(text)
    ranked = sorted(alike.items(), key=lambda item: -len(item[1]))[:_SHAPES_KEPT]
    return [{"count": len(texts), "score": score, "example": texts[0]} for (_, score), texts in ranked]
