"""The Batches of a run whose `generation.max_staleness` is above 0."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from msgspec.structs import replace

from qgre.app.training.batches import BatchSize, DrawGroups, OnPolicy, RolloutBatch
from qgre.app.training.carry.background import Background
from qgre.app.training.carry.state import CarriedGroup, CarriedState
from qgre.app.training.carry.turns import CarriedTurns
from qgre.app.training.rollouts import Generator
from qgre.app.training.streams import Streams
from qgre.domain.curriculum import Curriculum
from qgre.domain.episodes import Episode, Request, RequestSeed, TurnRequest
from qgre.domain.frame import AlignedLossFrame
from qgre.domain.ports import Scheduler, Stateful
from qgre.domain.records import Rollout
from qgre.domain.reports import Notice
from qgre.domain.staleness import Progress, choose, has_long_tail

_FRESH_TOKENS = 16

Group = Sequence[Request]


class CarryingBatches:
    def __init__(
        self,
        generator: Generator,
        scheduler: Scheduler,
        streams: Streams,
        curriculum: Curriculum,
        *,
        size: BatchSize,
        extra_groups: int,
        max_staleness: int,
        settings: str,
        on_demand: bool = False,
    ) -> None:
        """A checkpoint's groups are taken up only under the same `settings`.

        `on_demand`, a step starts extra groups only soon after a batch that had a long tail.
        """
        self._on_demand = on_demand
        self._generator, self._curriculum = generator, curriculum
        self._size, self._extra_groups, self._max_staleness = size, extra_groups, max_staleness
        self._turns = CarriedTurns(scheduler)
        self._stream = streams(self._turns)
        self._background = Background()
        self._settings = settings
        self._groups: list[Group] = []
        """Those that have not been trained on, oldest first."""
        self._ended: dict[RequestSeed, Episode] = {}
        self.state = self._next_state = CarriedState()

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {"carried": self}

    def take(self, draw: DrawGroups, seed: int, policy_version: int) -> RolloutBatch:
        notices = () if self._groups else self._restore()
        extra_groups = self._extra_groups if self.state.demand or not self._on_demand else 0
        if extra_groups or self._groups:
            batch = self._take_carrying(draw, extra_groups, seed, policy_version)
        else:
            batch = OnPolicy(self._generator, self._size).take(draw, seed, policy_version)
        long_tail = has_long_tail([rollout.model_tokens for rollout in batch.rollouts])
        # Carrying sorts the rows by length, so the next tail may show only when its rows are due.
        self._carry_the_rest(self._max_staleness + 1 if long_tail else max(0, self.state.demand - 1))
        return replace(batch, notices=notices)

    def _take_carrying(self, draw: DrawGroups, extra_groups: int, seed: int, policy_version: int) -> RolloutBatch:
        self._catch_up()
        self._turns.resume(policy_version)
        draws = draw(max(1, self._size.prompts + extra_groups - len(self._groups)))
        requests = self._generator.requests(draws, seed, policy_version)
        # With a whole batch carried in, this step may train on no token that the present weights drew.
        aside = self._sample_aside(requests) if len(self._groups) >= self._size.prompts else None
        for _, group in groupby(requests, key=lambda request: request.draw.group):
            self._start(list(group))
        episodes = self._remove(self._wait(policy_version))
        rollouts = self._generator.rollouts(episodes)
        fresh = aside() if aside else AlignedLossFrame.around(rollouts[-1])
        metrics = _staleness(rollouts, policy_version) | {"carried_completions": sum(map(len, self._groups))}
        return RolloutBatch(rollouts, fresh, metrics)

    def commit(self) -> None:
        self.state = self._next_state

    def hold(self) -> None:
        self._background.stop()

    def settle(self) -> None:
        self.hold()
        self._turns.settle()

    def close(self) -> None:
        self._background.close()
        self._stream.abandon()

    def _start(self, group: Group) -> None:
        self._groups.append(group)
        for request in group:
            self._turns.drawn.setdefault(request.seed, {})
            self._stream.start(request)

    def _catch_up(self) -> None:
        """Takes each episode as far as it gets without a new token. A resumed run then stands where this one does."""
        while not self._turns.running and (self._turns.has_outputs or not self._stream.awaits_scheduler):
            self._advance()

    def _sample_aside(self, requests: Sequence[Request]) -> Callable[[], AlignedLossFrame]:
        """A few tokens that are not trained on. They go first, so that they wait behind no whole answer."""
        last = requests[-1]
        seed, tokens = replace(last.seed, row=len(requests)), min(_FRESH_TOKENS, last.sampling.max_tokens)
        result = self._turns.add_aside(TurnRequest(seed, last.context_ids, last.sampling, tokens, last.policy_version))
        return lambda: AlignedLossFrame.drawn(last.context_ids, result())

    def _wait(self, policy_version: int) -> list[int]:
        while (chosen := choose(self._progress(policy_version), self._size.prompts, self._max_staleness)) is None:
            ended = len(self._ended)
            while len(self._ended) == ended:
                self._advance()
        return chosen

    def _advance(self) -> None:
        self._ended.update((episode.request.seed, episode) for episode in self._stream.step())

    def _progress(self, policy_version: int) -> list[Progress]:
        return [
            Progress(policy_version - group[0].policy_version, all(request.seed in self._ended for request in group))
            for group in self._groups
        ]

    def _remove(self, chosen: Sequence[int]) -> list[Episode]:
        """Groups of several steps are numbered anew, and earn credit by the phase that their tier is in by now."""
        episodes = []
        for number, index in enumerate(chosen):
            for request in self._groups[index]:
                episode = self._ended.pop(request.seed)
                del self._turns.drawn[request.seed]
                draw = replace(
                    episode.request.draw, group=number, placement=self._curriculum.place(request.draw.prompt)
                )
                episodes.append(replace(episode, request=replace(episode.request, draw=draw)))
        self._groups = [group for index, group in enumerate(self._groups) if index not in chosen]
        return episodes

    def _carry_the_rest(self, demand: int) -> None:
        """What is left waits for the next step, or goes on meanwhile."""
        if not self._turns.overlaps:
            self._turns.pause()
        groups = tuple(CarriedGroup.of(group, self._turns.drawn) for group in self._groups)
        self._next_state = CarriedState(self._settings, groups, demand)
        if self._turns.overlaps:
            episodes = sum(map(len, self._groups))
            self._background.start(lambda: len(self._ended) < episodes, self._advance)

    def _restore(self) -> tuple[Notice, ...]:
        """Starts a checkpoint's groups again. The turns that they had drawn are handed back as they are asked for."""
        saved = self.state.groups
        prompts = self._curriculum.roster.by_id({group.draw.prompt.id for group in saved})
        usable = [each for each in saved if each.draw.prompt.id in prompts and self.state.settings == self._settings]
        for group in usable:
            self._turns.drawn.update(zip(group.seeds, map(dict, group.turns), strict=True))
            draw = replace(group.draw, prompt=prompts[group.draw.prompt.id])
            [request] = self._generator.requests([draw], 0, group.policy_version)
            self._start([replace(request, seed=seed) for seed in group.seeds])
        text = (
            f"{len(saved) - len(usable)} of the checkpoint's {len(saved)} carried groups are not trained on, because "
            "their prompts, the batch's size or the `generation` settings have changed."
        )
        return (Notice(text),) if len(usable) < len(saved) else ()


def _staleness(rollouts: Sequence[Rollout], policy_version: int) -> dict[str, float]:
    turns = [turn for rollout in rollouts for turn in rollout.turns if turn.author == "model"]
    versions = [version for turn in turns for version in turn.policy_versions]
    stale = len(versions) - versions.count(policy_version)
    return {"stale_fraction": stale / len(versions), "staleness": policy_version - min(versions)}
