"""What the study keeps of a run."""

import re
from collections import Counter, defaultdict
from statistics import fmean
from typing import Any

from benchmarks.learning.rewards import GRADERS
from benchmarks.learning.tasks import TASKS
from qgre.domain.reports import Evaluation, Event, StepReport

_PERFECT = 0.999
_SHAPES_KEPT = 2


class Recorder:
    """A metrics sink. It grades each evaluation's greedy, unhinted answers in full, whatever the arm trains on."""

    def __init__(self, task: str) -> None:
        self._task = TASKS[task]
        self._completions = 0
        self._evaluations: list[dict[str, float]] = []
        self._surprisals: list[float] = []
        self._solved: Counter[str] = Counter()
        self._answers: dict[str, list[tuple[str, float]]] = {}

    def publish(self, event: Event) -> None:
        if isinstance(event, StepReport):
            self._count(event)
        elif isinstance(event, Evaluation):
            self._grade(event)

    def close(self) -> None:
        pass

    def record(self) -> dict[str, Any]:
        return {
            "evaluations": self._evaluations,
            "surprisal_by_step": self._surprisals,
            "solved_unhinted_in_training": dict(self._solved),
            "commonest_last_answers": {family: _commonest(answers) for family, answers in self._answers.items()},
        }

    def _count(self, report: StepReport) -> None:
        self._completions += len(report.credit)
        scored = [credit.scored for credit in report.credit]
        self._surprisals.append(round(-fmean(fmean(each.rollout.completion.logprobs) for each in scored), 3))
        self._solved.update(
            each.rollout.draw.prompt.metadata[self._task.family_column]
            for each in scored
            if each.grade.reward > _PERFECT and not each.rollout.draw.hints
        )

    def _grade(self, evaluation: Evaluation) -> None:
        values: dict[str, list[float]] = defaultdict(list)
        self._answers = defaultdict(list)
        for rollout in (scored.rollout for scored in evaluation.rollouts):
            metadata, text = rollout.draw.prompt.metadata, rollout.decoded.text
            result, family = GRADERS[self._task.grader](text, metadata), metadata[self._task.family_column]
            measures = {
                "score": result.reward,
                "perfect": result.reward > _PERFECT,
                "tokens": rollout.length,
                "cut_off": rollout.completion.finish_reason == "length",
            }
            for name, value in {**measures, **result.scores, family: result.reward}.items():
                values[name].append(value)
            self._answers[family].append((text, result.reward))
        means = {name: round(fmean(each), 4) for name, each in values.items()}
        self._evaluations.append({"completions": self._completions, **means})


def _commonest(answers: list[tuple[str, float]]) -> list[dict[str, Any]]:
    """Answers that differ only in their numbers, and score alike, count as one."""
    alike = defaultdict(list)
    for text, score in answers:
        alike[re.sub(r"[\d.]+", "", text), round(score, 2)].append(text)
    ranked = sorted(alike.items(), key=lambda item: -len(item[1]))[:_SHAPES_KEPT]
    return [{"count": len(texts), "score": score, "example": texts[0]} for (_, score), texts in ranked]
