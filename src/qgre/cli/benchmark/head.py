"""The `head` workload: log-probability and entropy of 8,192 tokens, forward and backward, at Qwen3-1.7B's size."""

from typing import Any

import torch

from qgre.adapters.engines.assembly import choose_ops
from qgre.adapters.engines.learner.head import Head, TokenStats
from qgre.adapters.engines.learner.targets import Targets
from qgre.adapters.engines.learner.tiling import TiledHead
from qgre.cli.benchmark.floor import measure_ceilings, timed
from qgre.cli.benchmark.machine import describe
from qgre.cli.benchmark.workloads import QWEN3_1_7B
from qgre.domain.errors import UserError
from qgre.domain.records import Sampling

TOKENS, VOCABULARY, WIDTH = 8192, QWEN3_1_7B["vocab_size"], QWEN3_1_7B["hidden_size"]


def bench_head() -> dict[str, Any]:
    if not torch.cuda.is_available():
        raise UserError("The head workload needs a CUDA device. On a CPU, try --workload tiny or hamiltonian.")
    device = torch.device("cuda")
    product = 2 * TOKENS * VOCABULARY * WIDTH / measure_ceilings(device, torch.bfloat16).flops
    return {
        "workload": "head",
        "machine": describe(device),
        "frozen": _measure(device, trained=False) | {"floor_seconds": 2 * product},
        "trained": _measure(device, trained=True) | {"floor_seconds": 3 * product},
    }


def _measure(device: torch.device, trained: bool) -> dict[str, float]:
    """Extra memory is the peak above the inputs and the weights, so it includes a trained head's fp32 gradient."""
    weight = 0.02 * torch.randn(VOCABULARY, WIDTH, device=device)
    weight = weight.requires_grad_() if trained else weight.bfloat16()
    tiled = TiledHead(Head(weight, None, torch.bfloat16), choose_ops(device)[0], Sampling(1, temperature=0.7))
    hidden = torch.randn(TOKENS, WIDTH, device=device, dtype=torch.bfloat16)
    targets = Targets(torch.randint(VOCABULARY, (TOKENS,), device=device))
    advantages = torch.randn(TOKENS, device=device)

    def loss(tile: slice, stats: TokenStats) -> torch.Tensor:
        bonus = 0 if stats.entropy is None else 0.1 * stats.entropy
        return -(advantages[tile] * stats.logprobs + bonus).sum()

    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    seconds = timed(lambda: tiled.differentiate(hidden, targets, loss, entropy=True), device)
    return {"seconds": seconds, "extra_mib": (torch.cuda.max_memory_allocated(device) - before) / 2**20}
