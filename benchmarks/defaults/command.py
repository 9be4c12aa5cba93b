"""Trains config.yaml by `qgre train`, in NF4 under 8 GiB and in bf16, and prints a JSON line for each run.

    python -m benchmarks.defaults.command DATA [--model MODEL] [--base BASE...]

The runs share the card. Each has that config, cut to 4,096 completions, and a seed.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.defaults.trial import EXAMPLE

BASES = {"nf4": ("model.load_in_4bit=true", "model.memory_limit_gib=8"), "bf16": ("model.memory_limit_gib=12",)}
SEEDS, STEPS = (4, 5, 6), 64
HELDOUT = "SELECT step, mean FROM evals WHERE subset = 'all' AND measure = 'reward' ORDER BY step"
TOTALS = "SELECT sum(completions) AS completions, avg(logprob_gap) AS logprob_gap, max(lr) AS lr FROM steps"


def qgre(*arguments: str, folder: Path) -> str:
    done = subprocess.run([sys.executable, "-m", "qgre", *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout + done.stderr


def train(base: str, seed: int, data: Path, overrides: list[str]) -> dict[str, Any]:
    with TemporaryDirectory() as run:
        settings = [*BASES[base], f"training.seed={seed}", f"training.total_steps={STEPS}", f"logging.output_dir={run}"]
        told = qgre("train", f"--config={EXAMPLE}", *(f"--set={each}" for each in settings + overrides), folder=data)
        heldout, [totals] = (
            json.loads(qgre("query", run, sql, "--format=json", folder=data)) for sql in (HELDOUT, TOTALS)
        )
    lines = [line for line in told.splitlines() if line.startswith(("engine: torch", "decoding", "Warning"))]
    return {"base": base, "seed": seed, "heldout": [round(row["mean"], 4) for row in heldout], **totals, "told": lines}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder that write_data.py filled")
    parser.add_argument("--model", help="a copy of the config's model")
    parser.add_argument("--base", nargs="+", choices=BASES, default=list(BASES))
    options = parser.parse_args()
    overrides = [f"model.path={options.model}"] if options.model else []
    with ThreadPoolExecutor(len(BASES) * len(SEEDS)) as pool:
        runs = [pool.submit(train, base, seed, options.data, overrides) for base in options.base for seed in SEEDS]
        for finished in as_completed(runs):
            print(finished.exception() or json.dumps(finished.result()), flush=True)
    sys.exit(any(each.exception() for each in runs))


if __name__ == "__main__":
    main()
