"""Rehearsal: a success that was hardly expected goes into a replay buffer, and is trained on for a few more steps.

One update seldom makes it likely enough to be sampled again, and by then the policy may have stopped trying.
A long answer is made of many free choices, few of which earned its reward. Imitating it would only narrow the policy.
Imitating just the likeliest of such answers would narrow it faster still, so the limit also holds for the usual one.
"""

from statistics import median

from msgspec import Struct, field

from qgre.domain.credit.ownership import surprisal
from qgre.domain.credit.samples import Sample, SampleBatch
from qgre.domain.records import Replay

SURPRISE = 0.85
"""How far a score must be above its baseline, as a share of its range."""
LARGEST_SHARE = 3 / 8
"""The buffer's size, as a share of a batch's. The newest entries stay."""
RECENT, ENOUGH = 16, 8
"""How many of a quality's last unaided successes are kept, and how many show what they usually cost."""
RETURN_SHARE = 1 / 4
"""Of the limit. A quality whose successes have fallen only just under it would soon have no variety left."""


class Entry(Struct, array_like=True):
    replay: Replay
    last_step: int


class Costs(Struct):
    """The surprisals of a quality's unexpected successes."""

    recent: list[float] = []
    too_high: bool = False

    def add(self, cost: float, limit: float) -> None:
        self.recent = [*self.recent, cost][-RECENT:]
        if len(self.recent) >= ENOUGH:
            self.too_high = median(self.recent) > limit * (RETURN_SHARE if self.too_high else 1)


class ReplayBufferState(Struct, omit_defaults=True):
    entries: list[Entry] = field(default_factory=list, name="bookings")  # the name that checkpoints use
    costs: dict[str, Costs] = {}


class ReplayBuffer:
    def __init__(self, steps: int, max_surprisal: float) -> None:
        self._steps, self._max_surprisal = steps, max_surprisal
        self.state = ReplayBufferState()

    def __call__(self, batch: SampleBatch) -> None:
        due = [entry for entry in self.state.entries if entry.last_step >= batch.step]
        batch.replays = [entry.replay for entry in due]
        batch.metrics["rehearsed"] = len(due)
        later = [entry for entry in due if entry.last_step > batch.step]
        surprises = [(sample, _surprises(sample)) for sample in batch.training]
        for sample, costs in surprises:
            if not sample.draw.aided:
                self._note(costs)
        new = (sample for sample, costs in surprises if any(self._is_cheap(q, cost) for q, cost in costs.items()))
        later += [Entry(_replay(sample), batch.step + self._steps) for sample in new]
        self.state.entries = later[-max(1, round(LARGEST_SHARE * len(batch.samples))) :]

    def _note(self, costs: dict[str, float]) -> None:
        for quality, cost in costs.items():
            self.state.costs.setdefault(quality, Costs()).add(cost, self._max_surprisal)

    def _is_cheap(self, quality: str, cost: float) -> bool:
        return cost <= self._max_surprisal and not self.state.costs.get(quality, Costs()).too_high


def _surprises(sample: Sample) -> dict[str, float]:
    """The surprisal of each quality that succeeded unexpectedly.

    A hinted success is no surprise, and imitating one that was cut off would teach the model to run on.
    """
    if sample.draw.hints or sample.rollout.completion.finish_reason != "stop" or max(sample.token_advantages) <= 0:
        return {}
    return {
        q: surprisal(sample, q)
        for q in sample.trained_on
        if sample.weight(q) > 0 and (sample.scores[q] - sample.baselines[q]) / sample.range(q).width > SURPRISE
    }


def _replay(sample: Sample) -> Replay:
    """Negative advantages become 0, since nothing would stop those tokens' likelihood from falling at every replay."""
    advantages = sample.own.put_back(max(advantage, 0.0) for advantage in sample.token_advantages)
    whole = sample.scored.rollout
    return Replay(whole.context_ids, whole.completion.token_ids, advantages, sample.own.mask)
