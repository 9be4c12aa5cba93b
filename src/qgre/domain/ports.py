"""What the engine needs from outside. Each call takes a whole batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

from msgspec import Struct

from qgre.domain.episodes import Episode, Request, RequestSeed, TurnOutput, TurnRequest
from qgre.domain.frame import AlignedLossFrame
from qgre.domain.records import Completion, Decoded, Grade, Message, PerToken, Prompt, Sampling, TokenIds
from qgre.domain.reports import Evaluation, Event, Notice, StepReport, UpdateReport


class Tokenizer(Protocol):
    @property
    def stop_token_ids(self) -> TokenIds:
        """Every id that ends a completion."""
        ...

    @property
    def notices(self) -> Sequence[Notice]:
        """What the user should know about how prompts are put to this model."""
        ...

    def render(self, messages: Sequence[Message]) -> str:
        """The text that `encode` tokenizes, with the template's special tokens spelt out."""
        ...

    def encode(self, conversations: Sequence[Sequence[Message]]) -> list[TokenIds]:
        """Each conversation as a context that the model answers next."""
        ...

    def decode(self, token_ids: TokenIds) -> Decoded: ...

    def spell(self, token_id: int) -> bytes:
        """What the token writes in the middle of a text, as UTF-8. It may be part of a character."""
        ...


@runtime_checkable
class OpensAnswers(Protocol):
    """A Tokenizer whose contexts may end inside the answer: after a template's `<think>`, or after a prefill."""

    def opening(self, messages: Sequence[Message]) -> str:
        """The part of the answer that the context holds already."""
        ...

    def decode(self, token_ids: TokenIds, opening: str = "") -> Decoded:
        """The text starts with the opening, and no token's range reaches into it."""
        ...


class ContinuesAnswers(OpensAnswers, Tokenizer, Protocol):
    def continuation(self, messages: Sequence[Message], text: str) -> TokenIds:
        """The tokens that would write `text` after the conversation's context."""
        ...


class Sampler(Protocol):
    def generate(self, contexts: Sequence[TokenIds], sampling: Sampling, seed: int) -> list[Completion]:
        """One completion for each context, in order. The same weights and arguments give the same result."""
        ...


class Scheduler(Protocol):
    """A sampler that turns join and leave at any time. An episode has one turn in it at most."""

    @property
    def overlaps(self) -> bool:
        """Turns go on between calls, through an update and a sync, on the weights that they were added under."""
        ...

    def add(self, request: TurnRequest) -> None: ...

    def step(self) -> list[TurnOutput]:
        """Decodes a little, or waits a little, and returns the turns that have ended. There may be none."""
        ...

    def release(self, seed: RequestSeed) -> None:
        """The episode will have no further turn, so its cache is freed."""
        ...

    def drain(self) -> list[TurnOutput]:
        """Ends every turn, and forgets every episode. It is called last, and unless `overlaps`, before each update.

        It returns the turns that had drawn a token, with those tokens. An unfinished one has the reason `length`.
        """
        ...


class RolloutStream(Protocol):
    """Episodes in flight, on a Scheduler."""

    @property
    def awaits_scheduler(self) -> bool:
        """No episode can go on until the scheduler ends a turn."""
        ...

    def start(self, request: Request) -> None: ...

    def step(self) -> list[Episode]:
        """Moves them on a little, and returns those that have ended. There may be none."""
        ...

    def abandon(self) -> None:
        """Forgets all that are in flight."""
        ...


class RolloutSource(Protocol):
    def run(self, requests: Sequence[Request]) -> Iterator[Episode]:
        """An episode for each request, as it ends."""
        ...


class WeightSync(Protocol):
    def sync(self, dropout: float = 0.0, seed: int = 0) -> None:
        """Hand the sampler the learner's weights, with that share of each LoRA A matrix masked.

        Call it before the first generation, and before any that follows an update or a restore.
        """
        ...


Policy = Literal["current", "reference", "lagged"]
"""The learner's weights now, before any training, or `llds_lag` steps ago."""


class Reading(Struct, frozen=True):
    logprobs: PerToken
    """Like `entropy`, 0 where the frame's loss mask is off."""
    entropy: PerToken
    """In nats, over the whole vocabulary at the sampling temperature."""
    features: tuple[Any, ...] = ()
    """For each probe, the mean hidden state just before that target. Only a Critic looks inside."""


class Logprobs(Protocol):
    def read(
        self, frames: Sequence[AlignedLossFrame], policy: Policy = "current", probes: Sequence[Sequence[int]] = ()
    ) -> list[Reading]:
        """One pass without gradients. `probes`, if given, holds target indices for each frame."""
        ...


class HoldsTensors(Protocol):
    def dump(self) -> dict[str, bytes]:
        """Everything that an exact resume needs, as safetensors files by name."""
        ...

    def restore(self, files: Mapping[str, bytes]) -> None: ...


class Learner(HoldsTensors, Protocol):
    def update(self, frames: Sequence[AlignedLossFrame], step: int, lr: float) -> UpdateReport:
        """Learn from one batch. Called once every step, even with no frames."""
        ...


class Critic(HoldsTensors, Protocol):
    def predict(self, qualities: Sequence[str], features: Sequence[Any]) -> list[float]: ...

    def fit(self, qualities: Sequence[str], features: Sequence[Any], scores: Sequence[float]) -> float:
        """One step towards the scores; returns the mean squared error before it."""
        ...


class Engine(Struct, frozen=True):
    """A loaded model behind its four ports. `model.engine: module:factory` names a function that returns one."""

    sampler: Sampler
    weights: WeightSync
    logprobs: Logprobs
    learner: Learner
    paths: tuple[str, ...] = ()
    """What start-up prints: the device, the precision and each code path in use."""
    close: Callable[[], None] | None = None
    """Called once when the run ends, if the engine holds more than garbage collection frees."""
    suggest_lr: Callable[[], float] | None = None
    """What `training.lr: auto` becomes for this model and adapter."""
    scheduler: Scheduler | None = None
    """Over the weights of `sampler`. Without one, turns are sampled in batches, and each reads its context anew."""
    suggested_staleness: int = 0
    """What `generation.max_staleness: auto` allows. Carrying pays only where more rows hardly slow a decoding pass."""
    decoding_rows: int | None = None
    """The most that a pass takes, if there is a limit. `auto` keeps no more in flight, since the rest would queue."""


class Answer(Struct, frozen=True):
    """What a reward function is shown."""

    prompt: Prompt
    text: str
    """The completion, after any text that the chat template or a prefill opened it with."""
    token_ids: TokenIds = ()
    done_steps: int = 0
    total_steps: int = 0
    """How far the run has come; TRL-style functions read both from `trainer_state`."""
    messages: tuple[Message, ...] = ()
    """In an episode with tools or an environment, all that was said after the prompt. `text` then holds it all too."""
    pay: float | None = None
    """The sum of what the environment paid."""
    environment: bytes | None = None
    """The environment as the episode left it: the last `Reply.state`."""


class Reward(Protocol):
    def grade(self, answers: Sequence[Answer]) -> list[Grade]:
        """One grade for each answer, in order. A failing reward function shows as `Grade.error`, never by raising."""
        ...

    def close(self) -> None: ...


class Checkpoint(Struct, frozen=True):
    step: int
    states: dict[str, bytes]
    """Each stateful part's struct, as JSON."""
    tensors: dict[str, bytes]
    """Safetensors files."""


class Checkpoints(Protocol):
    def save(self, checkpoint: Checkpoint) -> None:
        """All or nothing, and durable on return."""
        ...

    def exists(self) -> bool:
        """Whether any is there, whole or not."""
        ...

    def latest(self) -> Checkpoint | None:
        """The newest that is whole."""
        ...


class RolloutLog(Protocol):
    def append(self, report: StepReport | Evaluation) -> None: ...

    def flush(self) -> None:
        """Make what was appended durable; a checkpoint is saved only after this."""
        ...

    def rewind(self, step: int) -> None:
        """Forget all that was logged after `step`, because those steps are about to run again."""
        ...

    def close(self) -> None: ...


class Metrics(Protocol):
    def publish(self, event: Event) -> None:
        """Returns quickly. A sink that cannot reach its store warns; it never stops training."""
        ...

    def close(self) -> None: ...


class Stateful(Protocol):
    """A part that remembers. Its whole memory is one struct, which a checkpoint reads and assigns."""

    state: Any
