"""The embedded `torch` engine: one copy of the base model serves the sampler and the learner."""

import torch

from qgre.adapters.torch_engine import plain
from qgre.adapters.torch_engine.generic.sampler import GenerateSampler
from qgre.adapters.torch_engine.generic.sync import LayerStandIns
from qgre.adapters.torch_engine.limits import model_positions
from qgre.adapters.torch_engine.memory import Memory
from qgre.adapters.torch_engine.model import LoraModel, load_model
from qgre.adapters.torch_engine.native.sampler import NativeSampler
from qgre.adapters.torch_engine.native.stack import Stack
from qgre.adapters.torch_engine.native.sync import CopiedLora, MergedLora
from qgre.adapters.torch_engine.ops import Ops
from qgre.adapters.torch_engine.plan import resolve_device
from qgre.adapters.torch_engine.trainer import build_trainer, choose_ops
from qgre.app.config import Config
from qgre.domain.errors import UserError
from qgre.domain.ports import Engine
from qgre.domain.records import Sampling

_MERGED_SHARE = 0.5
"""`auto` merges, which decodes faster, if the merged copy takes at most this much of the free memory."""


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
    trainer = build_trainer(config, sampling, model, memory, ops)
    memory.release()
    stack, positions = trainer.stack, model_positions(model.peft.get_base_model().config)
    strategy = _strategy(config, stack, memory)
    if stack is None:
        weights = LayerStandIns(model, merge=strategy == "merge")
        sampler, decoding = GenerateSampler(model, weights, ops, memory, positions), "transformers' generate"
    else:
        graphs = model.device.type == "cuda" and ops is not plain
        weights = MergedLora(stack) if strategy == "merge" else CopiedLora(stack)
        sampler = NativeSampler(stack, weights.weights, trainer.head, memory, positions, graphs)
        decoding = f"{'CUDA graphs' if graphs else 'eager'}, static KV cache, shared prefixes once"
    precision = str(model.dtype).removeprefix("torch.") + (" over a 4-bit base" if model.quantized else "")
    place = torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else model.device.type
    paths = (
        *model.notes,
        f"engine: torch on {place}, {precision}; kernels: {ops_name}",
        f"decoding: {decoding}; weight sync: {strategy}",
        *trainer.paths,
    )
    return Engine(sampler, weights, trainer.logprobs, trainer.learner, paths)


def _strategy(config: Config, stack: Stack | None, memory: Memory) -> str:
    if config.model.weight_sync_strategy != "auto":
        return config.model.weight_sync_strategy
    return "merge" if stack is not None and MergedLora.size(stack) <= _MERGED_SHARE * memory.free() else "direct_copy"
