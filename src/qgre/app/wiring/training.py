"""Hands `train` and `check` their ports, cheapest first, so that weights load only after all that could be refused."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from qgre.app.commands.check import Survey, survey
from qgre.app.commands.overrides import overrides_of
from qgre.app.commands.preflight import preflight
from qgre.app.commands.train import Start, claim_folder, train
from qgre.app.commands.trial_episodes import TrialEpisodes
from qgre.app.config import Config
from qgre.app.result import TrainResult
from qgre.app.training.callbacks import Callback, WithCallbacks
from qgre.app.training.collapse import COLLAPSE, CollapseWatch
from qgre.app.training.interrupts import Interrupts
from qgre.app.training.run import Run
from qgre.app.training.run_state import EVALUATION, LEARNER, RunState
from qgre.app.training.watchdogs import watchdogs
from qgre.app.wiring.compose import batch_of
from qgre.app.wiring.container import Container, evaluator_of, open_container
from qgre.app.wiring.episodes import with_objects
from qgre.app.wiring.evaluations import evaluation_decisions, inert_patience, plan_evaluations
from qgre.app.wiring.hazards import hazards
from qgre.app.wiring.inert import inert_options
from qgre.app.wiring.settle import decisions
from qgre.app.wiring.way_back import way_back
from qgre.domain.errors import UserError
from qgre.domain.ports import Metrics
from qgre.domain.reports import Notice

if TYPE_CHECKING:
    from qgre.adapters.datasets.given import GivenRows


def train_from(
    source: str | Path | Mapping[str, Any],
    reward: Any,
    overrides: Sequence[str],
    start: Start,
    interrupts: Interrupts,
    *,
    data: Any = None,
    eval_data: Any = None,
    callbacks: Sequence[Callback] = (),
    tools: Any = None,
    environment: Any = None,
) -> TrainResult:
    """Code that is given by reference is recorded in the run's config. A function or a class cannot be."""
    from qgre.adapters.config_file import load_config

    if isinstance(reward, str):
        overrides, reward = [*overrides, *overrides_of({"reward": reward})], None
    if isinstance(environment, str):
        overrides, environment = [*overrides, *overrides_of({"environment": environment})], None
    if tools is not None:
        tools = list(tools) if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]
        if all(isinstance(tool, str) for tool in tools):
            overrides, tools = [*overrides, f"tools={json.dumps(tools)}"], None
    config, notices = load_config(source, overrides, resuming=start != "fresh")
    config, given = _with_rows(config, data, eval_data)
    config = with_objects(config, reward=reward, tools=tools, environment=environment)
    with open_container(config, reward, tools=tools, environment=environment) as container:
        container.given_rows.override(given)
        return launch(container, start, notices, interrupts, callbacks)


def _with_rows(config: Config, data: Any, eval_data: Any) -> tuple[Config, list["GivenRows"]]:
    """Rows from memory are kept in the run folder, so that later commands read them as they would any file."""
    from qgre.adapters.datasets.given import GivenRows

    arguments = {"train_files": ("data", data), "eval_files": ("eval_data", eval_data)}
    run = Path(config.logging.output_dir)
    given = {key: GivenRows(name, table, run) for key, (name, table) in arguments.items() if table is not None}
    files = {key: [str(rows.path)] for key, rows in given.items()}
    return replace(config, data=replace(config.data, **files)), list(given.values())


def launch(
    container: Container,
    start: Start = "auto",
    notices: Sequence[Notice] = (),
    interrupts: Interrupts | None = None,
    callbacks: Sequence[Callback] = (),
) -> TrainResult:
    """`notices` are the config's, which wait until there is somewhere to publish them."""
    from qgre.adapters.config_file import dump_config

    notices = [*notices, *run_preflight(container)]
    claim = container.stack().enter_context(claim_folder(container.folder(), container.checkpoints(), start))
    container.checkpoint.override(claim.checkpoint)
    for rows in container.given_rows():
        rows.store()
    config, heldout = container.config(), len(container.dataset().heldout)
    decided = decisions(container.requested(), config, container.engine_choice(), container.sampling())
    inert = [*inert_options(config, defaults=False), *inert_patience(config, heldout)]
    interrupts = interrupts or Interrupts()
    metrics = WithCallbacks(container.metrics(), callbacks, interrupts)
    result = train(
        config,
        claim.checkpoint,
        config_text=dump_config(config),
        recorded=_recorded(container) if claim.checkpoint else None,
        notices=[*notices, *claim.notices],
        decisions=[*decided, *evaluation_decisions(config, heldout), *inert],
        identity=container.identity(),
        curriculum=container.curriculum(),
        folder=container.folder(),
        metrics=metrics,
        load_engine=container.engine,
        build_run=lambda: _run(container, metrics, interrupts),
        patience=plan_evaluations(config, heldout).patience,
    )
    if metrics.failure is not None:
        raise metrics.failure
    return result


def check_config(requested: Config, notices: Sequence[Notice] = ()) -> Survey:
    """Raises the UserError that training would."""
    with open_container(requested) as container:
        rewarded = bool(requested.reward) or container.paid()
        notices = [*notices, *run_preflight(container, reward=rewarded)]
        container.metrics()  # refuses an unknown sink; none writes before a run starts
        config = container.config()
        return survey(
            config,
            notices,
            batch=batch_of(config),
            inert=[*inert_options(config), *inert_patience(config, len(container.dataset().heldout))],
            identity=container.identity(),
            prompts=container.dataset(),
            roster=container.curriculum().roster,
            tokenizer=container.tokenizer(),
            runner=container.runner(),
            folder=container.folder(),
            checkpoints=container.checkpoints(),
        )


def run_preflight(container: Container, *, reward: bool = True) -> list[Notice]:
    """Building a part refuses what is wrong with it. The engine is first, since Unsloth must precede transformers."""
    container.engine_factory()
    container.segmenter()
    container.hint_extractor()
    grader = container.reward() if reward else None
    if grader and (runner := container.runner()):
        grader = TrialEpisodes(grader, runner)
    guided = solutions.check(container.dataset().train) if (solutions := container.solutions()) else []
    notices = [*hazards(container.requested()), *guided]
    return notices + preflight(
        container.requested(),
        reward=grader,
        tokenizer=container.tokenizer(),
        prompts=container.dataset(),
        curriculum=container.curriculum(),
    )


def _recorded(container: Container) -> Config | None:
    from qgre.adapters.config_file import load_config
    from qgre.adapters.storage.run_folder import CONFIG_NAME

    try:
        return load_config(Path(container.requested().logging.output_dir, CONFIG_NAME))[0]
    except UserError:  # loading the user's config has already warned of this
        return None


def _run(container: Container, metrics: Metrics, interrupts: Interrupts) -> Run:
    plan, checkpoint, heldout = container.config().training, container.checkpoint(), container.dataset().heldout
    evaluator = evaluator_of(container, heldout) if heldout else None
    parts = container.curriculum().parts | container.credit().parts | ({EVALUATION: evaluator} if evaluator else {})
    command = partial(way_back, container.config(), container.folder().config_path, container.trainer().lr.peak)
    collapse = CollapseWatch(container.checkpoints(), command)
    parts |= {**container.trainer().batches.parts, COLLAPSE: collapse}
    holders = {LEARNER: container.engine().learner} | ({"critic": critic} if (critic := container.critic()) else {})
    steps_left = plan.total_steps - (checkpoint.step if checkpoint else 0)
    return Run(
        plan,
        trainer=container.trainer(),
        evaluator=evaluator,
        evaluation_plan=plan_evaluations(container.config(), len(heldout)),
        watchdogs=watchdogs(container.sampling(), steps_left * container.trainer().batch.completions),
        collapse=collapse,
        state=RunState(container.identity(), parts, holders),
        checkpoints=container.checkpoints(),
        log=container.log(),
        logged=container.logged_scores,
        metrics=metrics,
        interrupts=interrupts,
    )
