"""The `short` and `gsm8k` workloads for a TRL GRPOTrainer, and the clock around its steps."""

import argparse
import json
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from typing import Any, NamedTuple


class Workload(NamedTuple):
    prompts: int
    samples: int
    prompt_tokens: int
    new_tokens: int
    """Like `prompt_tokens`, the most there may be if lengths are natural."""
    natural: bool
    kv_cache_gib: int
    """Enough for every row at its longest."""
    sampling: dict[str, Any]
    steps: int

    @property
    def completions(self) -> int:
        return self.prompts * self.samples

    @property
    def window(self) -> int:
        return self.prompt_tokens + self.new_tokens + 64


_SHORT_SAMPLING = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "generation_kwargs": {"ignore_eos": True}}
_SHORT = Workload(4, 4, 256, 256, natural=False, kv_cache_gib=2, sampling=_SHORT_SAMPLING, steps=6)
WORKLOADS = {
    "short": _SHORT,
    "short-nf4": _SHORT,
    **dict.fromkeys(("short-gemma3", "short-gemma4", "short-qwen3.5"), _SHORT),
    "gsm8k": Workload(8, 8, 320, 512, natural=True, kv_cache_gib=10, sampling={"temperature": 1.0}, steps=30),
}
LORA = {
    "r": 32,
    "lora_alpha": 64,
    "target_modules": ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"],
}
MEMORY_SHARE = 0.15
_ALWAYS_USED = ("torch", "transformers", "peft", "trl")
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
    parser.add_argument("--model", required=True, help="the folder of the model that `qgre bench` uses")
    parser.add_argument("--workload", choices=WORKLOADS, default="short")
    parser.add_argument("--data", help="GSM8K's training file; without it, gsm8k takes `qgre bench`'s own problems")
    parser.add_argument("--micro-batches", type=int, default=1, help="more take less memory")
    parser.add_argument("--warmup", type=int, default=3)
    parser.add_argument("--steps", type=int)
    options = parser.parse_args()
    options.peer, options.work = peer, WORKLOADS[options.workload]
    options.steps = options.steps or options.work.steps
    options.lengths = []
    options.scratch = tempfile.TemporaryDirectory(prefix="qgre-peer-")
    for name, value in (_ENVIRONMENT | {"UNSLOTH_COMPILE_LOCATION": f"{options.scratch.name}/compiled"}).items():
        os.environ.setdefault(name, value)
    if find_spec("flashinfer") is None:
        os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")
    return options


def fix_kv_cache(work: Workload) -> None:
    """Neither peer passes this option on. Without it, their memory would follow the card's size and not the work."""
    from vllm import LLM

    initialise = LLM.__init__
    # Graphs are captured for every batch size up to the largest, so a smaller limit only shortens the start.
    fixed = {"kv_cache_memory_bytes": work.kv_cache_gib * 2**30, "max_num_seqs": work.completions}
    fixed["max_num_batched_tokens"] = work.completions * work.prompt_tokens
    LLM.__init__ = lambda llm, *arguments, **theirs: initialise(llm, *arguments, **theirs | fixed)


def grpo_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The fastest that leave the work as it is: no recomputation, and no pass for KL or importance sampling."""
    return {
        "output_dir": options.scratch.name,
        "max_steps": options.warmup + options.steps,
        "per_device_train_batch_size": options.work.completions // options.micro_batches,
        "gradient_accumulation_steps": options.micro_batches,
        "num_generations": options.work.samples,
        "max_completion_length": options.work.new_tokens,
        **options.work.sampling,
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


def prompts(tokenizer: Any, options: argparse.Namespace) -> Any:
    from datasets import Dataset

    work = options.work
    count = work.prompts * (options.warmup + options.steps)
    rows = _questions(options.data, count) if work.natural else _random_texts(tokenizer, count, work.prompt_tokens)
    return Dataset.from_dict({"prompt": rows})


def _questions(path: str | None, count: int) -> list[list[dict[str, str]]]:
    from datasets import Dataset

    from qgre.cli.benchmark.word_problems import word_problems

    questions = list(Dataset.from_json(path)["question"]) if path else word_problems()
    return [[{"role": "user", "content": text}] for text in random.Random(0).choices(questions, k=count)]


def _random_texts(tokenizer: Any, count: int, tokens: int) -> list[str]:
    rng = random.Random(0)
    # Below a tenth of the end token's id no word begins like it, so none is split around it.
    words = [f"t{token}" for token in range(tokenizer.eos_token_id // 10)]
    texts = [" ".join(rng.choices(words, k=tokens)) for _ in range(count)]
    _require("prompts", tokenizer(texts)["input_ids"], count, tokens)
    return texts


def reward(options: argparse.Namespace) -> Callable[..., list[float]]:
    """It notes each step's lengths in `options.lengths`."""

    def random_reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        if not options.work.natural:
            _require("completions", completion_ids, options.work.completions, options.work.new_tokens)
        options.lengths.append([len(row) for row in completion_ids])
        return [random.random() for _ in completion_ids]

    return random_reward


def _require(what: str, rows: Sequence[Sequence[int]], count: int, tokens: int) -> None:
    if [len(row) for row in rows] != [tokens] * count:
        raise SystemExit(f"Expected {count} {what} of {tokens} tokens, but got lengths {[len(row) for row in rows]}.")


def step_seconds(trainer: Any, warmup: int) -> list[float]:
    """Train. A step lasts from the end of the one before, and peak memory counts from the end of the warm-up."""
    import torch
    from transformers import TrainerCallback

    ends: list[float] = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
                if len(ends) < warmup:
                    torch.cuda.reset_peak_memory_stats()
            ends.append(time.perf_counter())

    trainer.add_callback(Clock())
    trainer.train()
    return [end - start for start, end in pairwise(ends[warmup - 1 :])]


def measure(trainer: Any, options: argparse.Namespace, packages: Sequence[str]) -> None:
    """Train, and print one JSON line."""
    import torch

    seconds, cuda = step_seconds(trainer, options.warmup), torch.cuda.is_available()
    lengths = [length for step in options.lengths[options.warmup :] for length in step]
    result = {
        "peer": options.peer,
        "workload": options.workload,
        "step_seconds": statistics.median(seconds),
        "completions_per_second": len(lengths) / sum(seconds),
        "mean_new_tokens": statistics.fmean(lengths),
        "steps": [round(step, 4) for step in seconds],
        "peak_reserved_gib": torch.cuda.max_memory_reserved() / 2**30 if cuda else None,
        "card": torch.cuda.get_device_name() if cuda else "cpu",
        "versions": {name: import_module(name).__version__ for name in (*_ALWAYS_USED, *packages)},
    }
    print(json.dumps(result), flush=True)
