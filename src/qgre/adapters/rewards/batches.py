"""Calls a TRL-style function on its whole batch, and when that fails, finds the answers to blame."""

from collections.abc import Sequence

from qgre.adapters.rewards.messages import Call, Failed, Graded, Outcome
from qgre.adapters.rewards.pool import Pool
from qgre.domain.ports import Answer
from qgre.domain.records import Grade

_SLACK = 3.0


class BatchCaller:
    """Verdicts always come from one call on all the answers that survive, since a function may compare them."""

    def __init__(self, pool: Pool, function: int, timeout: float) -> None:
        self._pool, self._function, self._timeout = pool, function, timeout
        self._pace = 0.0
        """The most seconds an answer that a whole batch has taken."""

    def call(self, answers: Sequence[Answer]) -> Call:
        """The first try gets less than the limit of every answer together, so that one hang does not cost all that."""
        return self._call(answers, min(self._timeout + _SLACK * self._pace * len(answers), self._limit(answers)))

    def verdicts(self, answers: Sequence[Answer], first_try: Outcome) -> list[Grade | None]:
        if isinstance(first_try, Graded) or len(answers) == 1:
            return self._unpacked(first_try, len(answers))
        blamed = self._blame(answers)
        rest = [answer for index, answer in enumerate(answers) if index not in blamed]
        outcome = self._pool.run([self._call(rest, self._limit(rest))])[0] if rest else first_try
        grades = iter(self._unpacked(outcome, len(rest)))
        return [Grade(error=blamed[index].error) if index in blamed else next(grades) for index in range(len(answers))]

    def _blame(self, answers: Sequence[Answer]) -> dict[int, Failed]:
        alone = self._probe([[answer] for answer in answers])
        if len(alone) < len(answers) or any(failure.cause != "exception" for failure in alone.values()):
            return alone
        # It may need company, to take a deviation or a rank. Then an answer is to blame if both its pairs fail.
        count = len(answers)
        paired = self._probe([[answers[index], answers[(index + 1) % count]] for index in range(count)])
        return {index: failure for index, failure in paired.items() if (index - 1) % count in paired}

    def _probe(self, groups: Sequence[Sequence[Answer]]) -> dict[int, Failed]:
        outcomes = self._pool.run([self._call(group, self._limit(group)) for group in groups])
        return {index: outcome for index, outcome in enumerate(outcomes) if isinstance(outcome, Failed)}

    def _unpacked(self, outcome: Outcome, count: int) -> list[Grade | None]:
        if isinstance(outcome, Failed):
            return [Grade(error=outcome.error)] * count
        self._pace = max(self._pace, outcome.seconds / count)
        return outcome.grades

    def _call(self, answers: Sequence[Answer], seconds: float) -> Call:
        return Call(self._function, tuple(answers), seconds)

    def _limit(self, answers: Sequence[Answer]) -> float:
        return self._timeout * len(answers)
