"""The embedded `torch` engine: one copy of the base model serves the sampler and the learner."""

import torch
from msgspec.structs import replace

from qgre.adapters.engines.assembly import build_training_parts, choose_ops, merge_warnings
from qgre.adapters.engines.device.memory import Memory
from qgre.adapters.engines.hf.sampler import GenerateSampler
from qgre.adapters.engines.hf.sync import SamplerLayers
from qgre.adapters.engines.model.limits import model_positions
from qgre.adapters.engines.model.lora_model import LoraModel, load_model
from qgre.adapters.engines.model.plan import resolve_device
from qgre.adapters.engines.native.backbone import Backbone
from qgre.adapters.engines.native.sampler import NativeSampler
from qgre.adapters.engines.native.scheduler import NativeScheduler
from qgre.adapters.engines.native.sync import CopiedLora, MergedLora
from qgre.adapters.engines.ops import reference
from qgre.adapters.engines.ops.interface import Ops
from qgre.app.config import Config
from qgre.domain.errors import UserError
from qgre.domain.ports import Engine
from qgre.domain.records import Sampling

_MERGED_SHARE = 0.5
"""`auto` merges, which decodes faster, if the merged copy takes at most this much of the free memory."""
_GPU_STALENESS = 3
"""Beyond it, reading the carried rows again costs what the fewer passes save (`benchmarks/carried_passes.py`)."""


def build_engine(config: Config, sampling: Sampling) -> Engine:
    device = resolve_device(config.model.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    memory = Memory(device, config.model.memory_limit_gib)
    try:
        return assemble(config, sampling, load_model(config), memory, *choose_ops(device))
    except torch.OutOfMemoryError:
        raise UserError(
            f"{config.model.path} does not fit in the memory of {device}. Set model.load_in_4bit: true or "
            "model.weight_sync_strategy: direct_copy, close other programs on the card, or choose a smaller model."
        ) from None


def assemble(config: Config, sampling: Sampling, model: LoraModel, memory: Memory, ops: Ops, ops_name: str) -> Engine:
    trainer = build_training_parts(config, sampling, model, memory, ops)
    memory.release()
    backbone, positions = trainer.backbone, model_positions(model.peft.get_base_model().config)
    strategy = sync_strategy(config, backbone, model.device, memory.free())
    graphs = backbone is not None and model.device.type == "cuda" and ops is not reference
    if backbone is None:
        weights = SamplerLayers(model, merges=strategy == "merge")
        sampler, decoding = GenerateSampler(model, weights, ops, memory, positions), "transformers' generate"
    else:
        weights = MergedLora(backbone) if strategy == "merge" else CopiedLora(backbone)
        sampler = NativeSampler(backbone, weights.weights, trainer.head, memory, positions, graphs)
        decoding = f"{'CUDA graphs' if graphs else 'eager'}, static KV cache, shared prefixes once"
    precision = str(model.dtype).removeprefix("torch.") + (" over a 4-bit base" if model.quantized else "")
    place = torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else model.device.type
    paths = (
        *model.notes,
        *merge_warnings(strategy == "merge" and backbone is None, model),
        f"engine: torch on {place}, {precision}; kernels: {ops_name}",
        f"decoding: {decoding}; weight sync: {strategy}",
    )
    engine = replace(trainer.engine(sampler, weights, paths), suggested_staleness=suggest_staleness(config, graphs))
    if isinstance(sampler, NativeSampler):
        return replace(engine, scheduler=NativeScheduler(sampler), decoding_rows=sampler.capacity.rows)
    return engine


def suggest_staleness(config: Config, graphs: bool) -> int:
    """A plug-in that builds on this engine may have wrapped its sampler, which carried rows would pass by."""
    return _GPU_STALENESS if graphs and config.model.engine in ("auto", "torch") else 0


def sync_strategy(config: Config, backbone: Backbone | None, device: torch.device, free_bytes: int) -> str:
    if config.model.weight_sync_strategy != "auto":
        return config.model.weight_sync_strategy
    if backbone is None or (device.type == "cpu" and backbone.dtype == torch.bfloat16):
        return "direct_copy"  # the copy would be in float16, which most processors only emulate
    return "merge" if MergedLora.size(backbone) <= _MERGED_SHARE * free_bytes else "direct_copy"
