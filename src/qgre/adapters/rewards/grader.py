"""The Reward port: every function on every answer, and one grade from their verdicts."""

from collections.abc import Sequence

from qgre.adapters.rewards.batches import BatchCaller
from qgre.adapters.rewards.combine import combine
from qgre.adapters.rewards.messages import Call, Failed, Outcome
from qgre.adapters.rewards.pool import Pool
from qgre.domain.ports import Answer
from qgre.domain.records import Grade


class PooledReward:
    def __init__(self, pool: Pool, timeout: float) -> None:
        self._pool, self._timeout = pool, timeout
        self._batched = {
            index: BatchCaller(pool, index, timeout) for index, each in enumerate(pool.functions) if each.batched
        }
        pool.warm(len(self._batched) if len(self._batched) == len(pool.functions) else pool.size)

    def grade(self, answers: Sequence[Answer]) -> list[Grade]:
        if not answers:
            return []
        calls = [self._calls(index, answers) for index in range(len(self._pool.functions))]
        outcomes = iter(self._pool.run([call for group in calls for call in group]))
        columns = [self._column(index, answers, [next(outcomes) for _ in group]) for index, group in enumerate(calls)]
        return [combine(self._pool.functions, verdicts) for verdicts in zip(*columns, strict=True)]

    def close(self) -> None:
        self._pool.close()

    def _calls(self, function: int, answers: Sequence[Answer]) -> list[Call]:
        if function in self._batched:
            return [self._batched[function].call(answers)]
        return [Call(function, (answer,), self._timeout) for answer in answers]

    def _column(self, function: int, answers: Sequence[Answer], outcomes: Sequence[Outcome]) -> list[Grade | None]:
        """One function's verdict on each answer."""
        if function in self._batched:
            return self._batched[function].verdicts(answers, outcomes[0])
        return [Grade(error=each.error) if isinstance(each, Failed) else each.grades[0] for each in outcomes]
