"""One config trained by the torch engine, by vLLM in process and on a real server: a JSON line for each.

    python -m benchmarks.servers.learning FOLDER [--config FILE] [--set KEY=VALUE]...

Without a config it is the demo: SmolLM2-135M-Instruct on the Hamiltonian task. The runs and the server all share one
device, so nothing is timed.
"""

import argparse
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.resources import files
from pathlib import Path

from qgre.adapters.config_file import load_config
from tests.support.commands import query
from tests.support.vllm_servers import VllmServer, free_urls

DEMO = str(files("qgre.adapters.tasks.hamiltonian") / "demo.yaml")
_STEPS = "SELECT avg(logprob_gap) AS logprob_gap FROM steps"
_HELD_OUT = """SELECT arg_min(mean, step) AS before, arg_max(mean, step) AS after
    FROM evals WHERE subset = 'all' AND measure = 'reward'"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--config", default=DEMO)
    parser.add_argument("--set", action="append", default=[], dest="settings")
    parser.add_argument("--serve", default="--gpu-memory-utilization 0.2", help="further arguments of `vllm serve`")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    def train(arm: str, *settings: str) -> None:
        run = options.folder / arm
        flags = [f"--set={each}" for each in (*options.settings, *settings, f"logging.output_dir={run}")]
        command = [sys.executable, "-m", "qgre", "train", "--fresh", "--config", options.config, *flags]
        subprocess.run(command, stdout=sys.stderr, check=True)
        print(json.dumps({"arm": arm, **query(run, _STEPS)[0], **query(run, _HELD_OUT)[0]}), flush=True)

    [url] = free_urls(1)
    served = f"generation.servers={url}"
    config, _ = load_config(options.config, [*options.settings, served])
    server = VllmServer(config, url, options.folder / "server.log", *shlex.split(options.serve))
    with closing(server), ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(train, engine, f"model.engine={engine}") for engine in ("torch", "vllm")]
        server.wait()
        for staleness in (0, 1):
            train(f"server-staleness-{staleness}", served, f"generation.max_staleness={staleness}")
        for run in runs:
            run.result()


if __name__ == "__main__":
    main()
