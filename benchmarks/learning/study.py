"""Runs studies, several runs at a time on one device, and then prints their tables and verdicts and draws their curves.

    python -m benchmarks.learning.study FOLDER STUDY[:ARM]...

studies.py says what each study compares and costs. A finished run is one line of FOLDER/TASK.jsonl and is not repeated.
A stopped one resumes, if its study saves checkpoints. After a change to QGRE's method or defaults, use a new FOLDER.
"""

import argparse
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

from benchmarks.learning.plan import TIMING_SEED, Study, results_in, timings_of, trials_of
from benchmarks.learning.studies import STUDIES
from benchmarks.learning.summary import summarise
from benchmarks.learning.trial import run
from benchmarks.runner import Result, complete, open_pool


def conduct(study: Study, arms: list[str], folder: Path, pool: Executor, workers: int) -> None:
    while True:
        done = results_in(folder, study.tasks)
        stages = (trials_of(study, task, arm, done) for task in study.tasks for arm in arms)
        due = [trial for stage in stages for trial in stage + timings_of(study, stage) if trial not in done]
        if not due:
            return
        shared = [trial for trial in due if trial.seed != TIMING_SEED]
        together = shared or due[:1]
        start = partial(run, study=study, folder=folder, sharing=min(workers, len(together)))
        jobs = [(folder / f"{trial.task}.jsonl", partial(start, trial, study.arms[trial.arm])) for trial in together]
        complete(jobs, pool, _tell)


def _tell(result: Result) -> None:
    scores = " ".join(f"{point['score']:.2f}" for point in result["evaluations"])
    name = ", ".join(["{task}:{arm}, lr {lr}, seed {seed}".format_map(result), *result["overrides"][-1:]])
    print(f"{name}: {scores} {result['stopped'] or ''}", flush=True)


def adjusted(study: Study, options: argparse.Namespace) -> Study:
    if options.steps:
        short = {name: arm._replace(steps=None, tuning_steps=None) for name, arm in study.arms.items()}
        baselines, contenders = ({name: short[name] for name in arms} for arms in (study.baselines, study.contenders))
        study = study._replace(steps=options.steps, baselines=baselines, contenders=contenders)
    return study._replace(
        model=options.model or study.model,
        seeds=tuple(options.seeds or study.seeds),
        overrides=tuple(options.overrides),
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("chosen", nargs="+", metavar="STUDY[:ARM]", help=", ".join(STUDIES))
    parser.add_argument("--workers", type=int, default=8, help="runs that share the device")
    parser.add_argument("--summary", action="store_true", help="run nothing")
    parser.add_argument("--model", help="in place of the study's own, as are the next two")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int, nargs="+", choices=range(1, 100), metavar="SEED")
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY.PATH=VALUE")
    options = parser.parse_intermixed_args(arguments)
    chosen: dict[str, list[str]] = {}
    for name, _, arm in (each.partition(":") for each in options.chosen):
        if name not in STUDIES:
            parser.error(f"there is no study {name}; the studies are {', '.join(STUDIES)}")
        if arm and arm not in STUDIES[name].arms:
            parser.error(f"{name} has no arm {arm}; its arms are {', '.join(STUDIES[name].arms)}")
        chosen[name] = list(dict.fromkeys([*chosen.get(name, ()), *([arm] if arm else STUDIES[name].arms)]))
    options.folder.mkdir(parents=True, exist_ok=True)
    with open_pool(options.workers) as pool:
        for name, arms in chosen.items():
            study = adjusted(STUDIES[name], options)
            if not options.summary:
                conduct(study, arms, options.folder, pool, options.workers)
            print(summarise(name, study, options.folder), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
