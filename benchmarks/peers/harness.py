"""The `short` workload for a TRL GRPOTrainer, and the clock around its steps.

Cold starts take minutes, so several peers can start side by side with one --sync-dir. Each creates <name>.ready there
when it is warm, and is timed only once <name>.go exists.
"""

import argparse
import fcntl
import json
import os
import random
import statistics
import tempfile
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

PROMPTS, SAMPLES, PROMPT_TOKENS, NEW_TOKENS = 4, 4, 256, 256
WINDOW = PROMPT_TOKENS + NEW_TOKENS + 64
LORA = {
    "r": 32,
    "lora_alpha": 64,
    "target_modules": ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"],
}
MEMORY_SHARE = 0.15
_ALWAYS_USED = ("torch", "transformers", "peft", "trl")
_KV_CACHE_BYTES = 2 * 2**30
"""Twice what a step needs."""
_ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "UNSLOTH_DISABLE_STATISTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
}


def start(peer: str, description: str | None) -> argparse.Namespace:
    """Read the command line and set the environment. Call it before importing the peer."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", required=True, help="the folder of the random model that `qgre bench` writes")
    parser.add_argument("--workload", choices=["short", "short-nf4"], default="short")
    parser.add_argument("--warmup", type=int, default=2)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--sync-dir", type=Path)
    parser.add_argument("--name", help=f"of the files in --sync-dir; {peer}-<workload> if unset")
    options = parser.parse_args()
    options.peer, options.name = peer, options.name or f"{peer}-{options.workload}"
    options.scratch = tempfile.TemporaryDirectory(prefix="qgre-peer-")
    for name, value in (_ENVIRONMENT | {"UNSLOTH_COMPILE_LOCATION": f"{options.scratch.name}/compiled"}).items():
        os.environ.setdefault(name, value)
    return options


def fix_kv_cache() -> None:
    """Neither peer passes this option on, and vLLM's own measurement fails when a neighbour allocates meanwhile."""
    from vllm import LLM

    initialise = LLM.__init__
    # Graphs are captured for every batch size up to the largest, so a smaller limit only shortens the start.
    fixed = {"kv_cache_memory_bytes": _KV_CACHE_BYTES, "max_num_seqs": PROMPTS * SAMPLES}
    fixed["max_num_batched_tokens"] = PROMPTS * SAMPLES * PROMPT_TOKENS
    LLM.__init__ = lambda llm, *arguments, **theirs: initialise(llm, *arguments, **theirs | fixed)


def grpo_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The fastest that leave the work as it is: one micro-batch, and no pass for KL or importance sampling."""
    return {
        "output_dir": options.scratch.name,
        "max_steps": options.warmup + 1 + options.steps,
        "per_device_train_batch_size": PROMPTS * SAMPLES,
        "gradient_accumulation_steps": 1,
        "num_generations": SAMPLES,
        "max_completion_length": NEW_TOKENS,
        "generation_kwargs": {"ignore_eos": True},
        "temperature": 0.7,
        "top_p": 0.8,
        "top_k": 20,
        "beta": 0.0,
        "vllm_importance_sampling_correction": False,
        "gradient_checkpointing": False,
        "bf16": True,
        "optim": "adamw_torch_fused",
        "learning_rate": 5e-6,
        "report_to": "none",
        "save_strategy": "no",
        "logging_steps": 1000,
        "disable_tqdm": True,
    }


def random_prompts(tokenizer: Any, options: argparse.Namespace) -> Any:
    from datasets import Dataset

    rng = random.Random(0)
    # Below a tenth of the end token's id no word begins like it, so none is split around it.
    words = [f"t{token}" for token in range(tokenizer.eos_token_id // 10)]
    count = PROMPTS * (options.warmup + 1 + options.steps)
    texts = [" ".join(rng.choices(words, k=PROMPT_TOKENS)) for _ in range(count)]
    _require("prompts", tokenizer(texts)["input_ids"], count, PROMPT_TOKENS)
    return Dataset.from_dict({"prompt": texts})


def random_reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
    _require("completions", completion_ids, PROMPTS * SAMPLES, NEW_TOKENS)
    return [random.random() for _ in completion_ids]


def _require(what: str, rows: Sequence[Sequence[int]], count: int, tokens: int) -> None:
    if [len(row) for row in rows] != [tokens] * count:
        raise SystemExit(f"Expected {count} {what} of {tokens} tokens, but got lengths {[len(row) for row in rows]}.")


def measure(trainer: Any, options: argparse.Namespace, packages: Sequence[str], alone: bool = False) -> None:
    """Train, and print one JSON line. A peer that is `alone` needs too much memory to warm up beside another."""
    import torch

    clock = _Clock(torch, options, alone)
    trainer.add_callback(step_callback(clock.begin, clock.end))
    trainer.train()
    seconds, cuda = clock.seconds[-options.steps :], torch.cuda.is_available()
    result = {
        "peer": options.peer,
        "workload": options.workload,
        "step_seconds": statistics.median(seconds),
        "steps": [round(step, 4) for step in seconds],
        "peak_reserved_gib": torch.cuda.max_memory_reserved() / 2**30 if cuda else None,
        "card": torch.cuda.get_device_name() if cuda else "cpu",
        "versions": {name: import_module(name).__version__ for name in (*_ALWAYS_USED, *packages)},
    }
    print(json.dumps(result), flush=True)
    if options.sync_dir:
        (options.sync_dir / f"{options.name}.json").write_text(json.dumps(result) + "\n")


def step_callback(begin: Any, end: Any) -> Any:
    """Each function is given the number of steps done."""
    from transformers import TrainerCallback

    class Steps(TrainerCallback):
        def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            begin(state.global_step)

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            end(state.global_step)

    return Steps()


class _Clock:
    """A step lasts from the end of the one before. The first after the wait refills the allocator, and is dropped."""

    def __init__(self, torch: Any, options: argparse.Namespace, alone: bool) -> None:
        self._cuda = torch.cuda if torch.cuda.is_available() else None
        self._options, self._mode = options, fcntl.LOCK_EX if alone else fcntl.LOCK_SH
        folder = options.sync_dir or Path(options.scratch.name)
        folder.mkdir(parents=True, exist_ok=True)
        self._turn = (folder / "warmup.lock").open("w")
        self._last = time.perf_counter()
        self.seconds: list[float] = []

    def begin(self, done: int) -> None:
        if done < self._options.warmup:
            fcntl.flock(self._turn, self._mode)

    def end(self, done: int) -> None:
        if self._cuda:
            self._cuda.synchronize()
        self.seconds.append(time.perf_counter() - self._last)
        if done <= self._options.warmup:
            if self._cuda:
                self._cuda.empty_cache()
                self._cuda.reset_peak_memory_stats()
            fcntl.flock(self._turn, fcntl.LOCK_UN)
        if done == self._options.warmup and self._options.sync_dir:
            (self._options.sync_dir / f"{self._options.name}.ready").touch()
            while not (self._options.sync_dir / f"{self._options.name}.go").exists():
                time.sleep(0.1)
        self._last = time.perf_counter()
