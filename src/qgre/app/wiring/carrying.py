"""From `generation.max_staleness` to where a step gets its rollouts."""

from contextlib import ExitStack, closing

from msgspec.structs import asdict

from qgre.app.config import Config
from qgre.app.training.batches import Batches, OnPolicy
from qgre.app.training.carry.batches import CarryingBatches
from qgre.app.training.rollouts import Generator
from qgre.app.training.streams import Streams
from qgre.app.wiring.compose import batch_of
from qgre.domain.curriculum import Curriculum
from qgre.domain.ports import Engine, Scheduler
from qgre.domain.records import Sampling
from qgre.domain.staleness import extra_groups


def compose_batches(
    config: Config,
    *,
    generator: Generator,
    sampling: Sampling,
    streams: Streams,
    engine: Engine,
    curriculum: Curriculum,
    stack: ExitStack,
) -> Batches:
    size, staleness = batch_of(config), _staleness(config, engine)
    if not staleness or engine.scheduler is None:
        return OnPolicy(generator, size)
    drawn_under = asdict(sampling) | {"stop": config.generation.stop, "max_staleness": staleness}
    batches = CarryingBatches(
        generator,
        engine.scheduler,
        streams,
        curriculum,
        size=size,
        extra_groups=_extra(config, engine, engine.scheduler),
        max_staleness=staleness,
        on_demand=not config.generation.staleness,
        settings=f"{size.prompts} x {size.samples}, {drawn_under}",
    )
    return stack.enter_context(closing(batches))


def describe_carrying(config: Config, engine: Engine) -> tuple[str, ...]:
    """For the lines that start-up prints."""
    if not (staleness := _staleness(config, engine)):
        return ()
    if engine.scheduler is None:
        return (
            "Warning: generation.max_staleness has no effect: this sampler cannot pause a row, so every step is "
            "on policy. The torch engine's own decoder can, and so can generation.servers.",
        )
    if not (extra := _extra(config, engine, engine.scheduler) * batch_of(config).samples):
        return (f"max_staleness: auto; nothing is carried: a batch fills the decoder's {engine.decoding_rows} rows",)
    carried = f"{extra} completions are carried from each step into the next"
    if config.generation.staleness:
        return (f"max_staleness: {staleness}; {carried}",)
    return (f"max_staleness: auto → {staleness}; while a few answers are far longer than most, {carried}",)


def _staleness(config: Config, engine: Engine) -> int:
    left_to_the_engine = config.generation.max_staleness == "auto" and not config.has_turns
    return config.generation.staleness or (engine.suggested_staleness if left_to_the_engine else 0)


def _extra(config: Config, engine: Engine, scheduler: Scheduler) -> int:
    """In groups. Rows that queue for a place in the decoder save no pass, and are still prefilled again."""
    size = batch_of(config)
    extra = extra_groups(size.prompts, _staleness(config, engine), scheduler.overlaps)
    if config.generation.staleness or engine.decoding_rows is None:
        return extra
    return max(0, min(extra, engine.decoding_rows // size.samples - size.prompts))
