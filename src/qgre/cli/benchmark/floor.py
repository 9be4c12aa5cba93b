"""The least time that a step can take on this machine."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import chain
from statistics import median
from typing import TYPE_CHECKING, Any

import torch
from msgspec import Struct

from qgre.app.config import Config

if TYPE_CHECKING:
    from qgre.adapters.engines.model.plan import ModelPlan


class Ceilings(Struct, frozen=True):
    bytes_per_second: float
    """Of a large copy, counting both the read and the write."""
    flops: float


def timed(work: Callable[[], Any], device: torch.device, repeats: int = 10) -> float:
    """The median in seconds, after one run to warm up."""
    times = []
    for _ in range(repeats + 1):
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        work()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - start)
    return median(times[1:])


def measure_ceilings(device: torch.device, dtype: torch.dtype) -> Ceilings:
    side, size = (8192, 2**30) if device.type == "cuda" else (1024, 2**27)
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    flops = 5 * 2 * side**3 / timed(lambda: [matrix @ matrix for _ in range(5)][-1], device)
    source = torch.randint(256, (size,), device=device, dtype=torch.uint8)
    target = torch.empty_like(source)
    return Ceilings(10 * 2 * size / timed(lambda: [target.copy_(source) for _ in range(10)], device, 3), flops)


class Costs(Struct, frozen=True):
    """What a model must read and compute for a token."""

    weight_bytes: int
    cache: list[tuple[int, int | None]]
    """For each layer with keys and values of its own: a token's bytes, and the window."""
    state_bytes: int
    body_parameters: int
    prefill_parameters: int
    head_parameters: int


def model_costs(config: Config, plan: "ModelPlan") -> Costs:
    """A model that the native pass does not compute counts as one whose layers all attend to everything."""
    from qgre.adapters.engines.model.lora_model import meta_model
    from qgre.adapters.engines.native.backbone import Backbone
    from qgre.adapters.engines.native.support import obstacle
    from qgre.adapters.engines.ops import reference

    shape, size, model = plan.architecture.get_text_config(), plan.dtype.itemsize, meta_model(config, plan)
    body, head = plan.linear_parameters, shape.vocab_size * shape.hidden_size
    if obstacle(model):
        keys, heads = shape.to_dict(), shape.num_attention_heads
        width = (keys.get("num_key_value_heads") or heads) * (keys.get("head_dim") or shape.hidden_size // heads)
        return Costs(plan.weight_bytes, [(2 * width * size, None)] * shape.num_hidden_layers, 0, body, body, head)
    backbone = Backbone(model, reference)
    spec, per_layer = backbone.spec, backbone.spec.embeddings.per_layer
    skipped = chain(*backbone.base[spec.prefill_depth : len(spec.layers)])
    return Costs(
        weight_bytes=plan.weight_bytes - (per_layer.table.weight.numel() * size if per_layer else 0),
        cache=[(2 * heads.keys * heads.width * size, heads.window) for heads in spec.cached.values()],
        state_bytes=spec.row_bytes,
        body_parameters=body,
        prefill_parameters=body - sum(math.prod(projection.weight.shape) for projection in skipped),
        head_parameters=head,
    )


def step_floor(costs: Costs, ceilings: Ceilings, lengths: Sequence[tuple[int, int]]) -> float:
    """For rows of (prompt, completion) lengths, with no prefix shared.

    Each decoded token reads the weights and the live KV cache once, and reads and writes any recurrent state. Prefill
    costs 2 FLOP a weight a token, and a LoRA forward and backward pass 4; the head counts only for completion tokens.
    """
    prompt_tokens, new_tokens = map(sum, zip(*lengths, strict=True))
    cache = sum(size * _attended(*row, window) for size, window in costs.cache for row in lengths)
    decoding = max(new for _, new in lengths) * costs.weight_bytes + cache + 2 * new_tokens * costs.state_bytes
    training = costs.body_parameters * (prompt_tokens + new_tokens) + costs.head_parameters * new_tokens
    arithmetic = 2 * costs.prefill_parameters * prompt_tokens + 4 * training
    return decoding / ceilings.bytes_per_second + arithmetic / ceilings.flops


def _attended(prompt: int, new: int, window: int | None) -> float:
    """The tokens that a row's decoding steps read in all."""
    if window is None:
        return new * (prompt + new / 2)
    growing = min(new, max(0, window - prompt))
    return growing * (prompt + growing / 2) + (new - growing) * window
