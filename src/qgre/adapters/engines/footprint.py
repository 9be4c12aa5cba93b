"""The memory that the torch engine needs for a run. Its own parts and rules size it, over a model without weights."""

from typing import Any

import psutil
from msgspec import Struct

from qgre.adapters.engines.assembly import choose_training_pass
from qgre.adapters.engines.device.memory import Memory
from qgre.adapters.engines.embedded import sync_strategy
from qgre.adapters.engines.hf import sampler as generate
from qgre.adapters.engines.hf.sync import SamplerLayers
from qgre.adapters.engines.learner.micro_batches import needs_checkpointing
from qgre.adapters.engines.learner.optimizers import build_optimizer
from qgre.adapters.engines.learner.tiling import TILE_BYTES
from qgre.adapters.engines.model.limits import model_positions
from qgre.adapters.engines.model.lora_model import LoraModel, meta_model
from qgre.adapters.engines.model.plan import GIB, ModelPlan, memory_budget, plan_model
from qgre.adapters.engines.native import capacity
from qgre.adapters.engines.native.backbone import Backbone
from qgre.adapters.engines.native.sync import MergedLora
from qgre.adapters.engines.ops import reference
from qgre.app.config import Config


class Footprint(Struct, frozen=True, kw_only=True):
    device: str
    precision: str
    parameters: int
    trained_parameters: int
    gib: dict[str, float]
    """By part. The activations are those of the longest sequence alone, the least that micro-batching needs."""
    total_gib: float
    """The peak. A KV cache that is freed before each update and the activations count only as the larger of them."""
    available_gib: float
    decisions: list[str]
    """What each `auto` became."""


def estimate_footprint(config: Config, prompt_tokens: int, completions: int) -> Footprint:
    """Raises the UserError that loading would, for a device, precision or adapter that does not fit the model."""
    plan = plan_model(config)
    return footprint_of(config, plan, prompt_tokens, completions, memory_budget(config, plan.device))


def footprint_of(config: Config, plan: ModelPlan, prompt_tokens: int, rows: int, budget: int | None) -> Footprint:
    """`budget` is the GPU's memory; None on any other device."""
    model, tokens = meta_model(config, plan), prompt_tokens + config.generation.max_tokens
    tokens = min(tokens, model_positions(plan.architecture) or tokens)
    training_pass, backbone, _ = choose_training_pass(config, model, reference)
    parts = {"weights": plan.weight_bytes, "adapter_and_optimizer": _trained_bytes(config, plan, model)}

    def free() -> int:
        return Memory(plan.device).free() if budget is None else budget - sum(parts.values())

    samples_here = not config.generation.servers
    strategy = sync_strategy(config, backbone, plan.device, free()) if samples_here else "direct_copy"
    if strategy == "merge":
        parts["sampler_copy"] = MergedLora.size(backbone) if backbone else SamplerLayers.merged_size(model)
    cache, resident = _kv_cache(plan, backbone, rows, tokens, free()) if samples_here else (0, False)
    if resident:
        parts["kv_cache"] = cache
    checkpointing = config.training.activation_checkpointing
    if checkpointing == "auto":
        checkpointing = needs_checkpointing(training_pass, tokens, free())
    activations = tokens * training_pass.token_bytes(checkpointing) + TILE_BYTES
    total = sum(parts.values()) + (activations if resident else max(cache, activations))
    parts |= {"kv_cache": cache, "activations": activations}
    decided = {
        "weight_sync_strategy": (config.model.weight_sync_strategy, strategy),
        "activation_checkpointing": (config.training.activation_checkpointing, str(checkpointing).lower()),
    }
    return Footprint(
        device=str(plan.device),
        precision="nf4" if plan.quantized else str(plan.dtype).removeprefix("torch."),
        parameters=plan.parameters,
        trained_parameters=sum(parameter.numel() for parameter in model.trainable.values()),
        gib={part: round(size / GIB, 3) for part, size in parts.items()},
        total_gib=round(total / GIB, 3),
        available_gib=round((budget or psutil.virtual_memory().total) / GIB, 3),
        decisions=[*plan.notes, *(f"{key}: auto → {now}" for key, (asked, now) in decided.items() if asked == "auto")],
    )


def _trained_bytes(config: Config, plan: ModelPlan, model: LoraModel) -> int:
    """The trained weights, their gradients, the optimizer's moments, and KL's copy of the starting weights."""
    moments = build_optimizer(config, model, plan.device).dump().values()
    starting = model.flat_values if config.algorithm.kl_coef > 0 else []
    return sum(tensor.nbytes for tensor in (*model.flat_values, *model.flat_grads, *moments, *starting))


def _kv_cache(plan: ModelPlan, backbone: Backbone | None, rows: int, tokens: int, free: int) -> tuple[int, bool]:
    """Its bytes if every row reaches `tokens`, and whether it is kept between batches. One row must always fit."""
    if backbone is None:
        row = _cached_numbers(plan.architecture.get_text_config(), tokens) * plan.dtype.itemsize
        return row * max(1, min(rows, generate.MOST_ROWS, free // max(row, 1))), False
    spec = backbone.spec
    rows = min(rows, capacity.most_rows(spec, free))
    slots, resident = capacity.plan_cache(rows * tokens, rows, spec, free)
    return max(slots, tokens) * spec.slot_bytes + rows * spec.row_bytes, resident


def _cached_numbers(architecture: Any, tokens: int) -> int:
    """In transformers' cache for one row. A sliding layer holds its window, and a linear one next to nothing."""
    # Families name these differently, and the config's attribute map leads to each one's own name.
    keys: dict[str, Any] = architecture.to_dict()
    keys |= {common: keys.get(own) for common, own in architecture.attribute_map.items()}
    heads = keys.get("num_attention_heads") or 1
    width = (keys.get("num_key_value_heads") or heads) * (keys.get("head_dim") or architecture.hidden_size // heads)
    held = {"sliding_attention": min(tokens, keys.get("sliding_window") or tokens), "linear_attention": 0}
    layers = keys.get("layer_types") or ["full_attention"] * architecture.num_hidden_layers
    return 2 * width * sum(held.get(kind, tokens) for kind in layers)
