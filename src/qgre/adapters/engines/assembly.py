"""The training half of an engine, which every engine shares: the learner and the logprobs reader over one model."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import NamedTuple, cast

import torch

from qgre.adapters.engines.device.memory import Memory
from qgre.adapters.engines.device.support import triton_obstacle
from qgre.adapters.engines.hf.padded_pass import PaddedPass
from qgre.adapters.engines.learner.head import Head
from qgre.adapters.engines.learner.learner import TorchLearner
from qgre.adapters.engines.learner.loss import TokenLoss
from qgre.adapters.engines.learner.micro_batches import MicroBatches
from qgre.adapters.engines.learner.passes import ForwardBackward, LogprobReader
from qgre.adapters.engines.learner.snapshots import Snapshots
from qgre.adapters.engines.learner.tiling import TILE_BYTES, TiledHead
from qgre.adapters.engines.learner.training_pass import TrainingPass
from qgre.adapters.engines.model.lora_model import LoraModel
from qgre.adapters.engines.model.rate import suggest_lr
from qgre.adapters.engines.native.backbone import Backbone
from qgre.adapters.engines.native.packed_pass import PackedPass
from qgre.adapters.engines.native.support import obstacle
from qgre.adapters.engines.ops import reference
from qgre.adapters.engines.ops.interface import Ops
from qgre.app.config import Config
from qgre.domain.ports import Engine, Sampler, WeightSync
from qgre.domain.records import Sampling


class TrainingParts(NamedTuple):
    learner: TorchLearner
    logprobs: LogprobReader
    head: Head
    backbone: Backbone | None
    """None when the model runs through transformers."""
    paths: tuple[str, ...]
    suggest_lr: Callable[[], float]

    def engine(
        self, sampler: Sampler, weights: WeightSync, paths: tuple[str, ...], close: Callable[[], None] | None = None
    ) -> Engine:
        """Joined with a sampling half."""
        return Engine(sampler, weights, self.logprobs, self.learner, (*paths, *self.paths), close, self.suggest_lr)


def merge_warnings(merges: bool, model: LoraModel) -> tuple[str, ...]:
    """For every way to merge but the native one, whose sampler and training pass both keep a small update whole."""
    if not merges or model.dtype != torch.bfloat16:
        return ()
    return (
        "Warning: here a merge in bfloat16 rounds away another part of a small update than training does, so "
        "logprob_gap will be several times its usual size. model.dtype: float16 or float32 loses far less, and "
        "model.weight_sync_strategy: direct_copy keeps the two in step wherever it can serve the adapter.",
    )


def choose_ops(device: torch.device) -> tuple[Ops, str]:
    if device.type != "cuda":
        return reference, "PyTorch"
    if reason := triton_obstacle(device):
        return reference, f"PyTorch ({reason})"
    return cast(Ops, import_module("qgre.adapters.engines.ops.triton")), "Triton"


def build_training_parts(
    config: Config,
    sampling: Sampling,
    model: LoraModel,
    memory: Memory,
    ops: Ops,
    own: tuple[TrainingPass, str] | None = None,
    rounds_twice: bool = False,
) -> TrainingParts:
    """`own` is another engine's training pass, and its description. `rounds_twice` is for a sampler on vLLM's LoRA."""
    algorithm = config.algorithm
    head = Head.of(model.peft.get_base_model(), model.dtype)
    if own:
        (training_pass, pass_path), backbone = own, None
    else:
        training_pass, backbone, pass_path = choose_training_pass(config, model, ops, rounds_twice)
    if not own and isinstance(training_pass, PaddedPass):
        training_pass.verify(head)
    head_ops = ops if algorithm.use_triton_logprobs and algorithm.use_fused_logprobs else reference
    tiled = TiledHead(head, head_ops, sampling, TILE_BYTES if algorithm.use_fused_logprobs else None)
    batches = MicroBatches(training_pass, memory, config.training)
    snapshots = Snapshots(model, reference=algorithm.kl_coef > 0, lag=algorithm.llds_lag if algorithm.llds_coef else 0)
    loss = TokenLoss(algorithm)
    learner = TorchLearner(config, model, loss, ForwardBackward(training_pass, tiled, loss), batches, snapshots)
    head_path = "chunked PyTorch" if head_ops is reference else "Triton-fused"
    paths = (
        f"training pass: {pass_path}",
        f"head: {head_path if algorithm.use_fused_logprobs else 'all logits at once'}",
        f"optimizer: {learner.optimizer.name}",
    )
    reader = LogprobReader(training_pass, tiled, batches, snapshots)
    return TrainingParts(learner, reader, head, backbone, paths, cache(lambda: suggest_lr(model, config.lora_pro)))


def choose_training_pass(
    config: Config, model: LoraModel, ops: Ops, rounds_twice: bool = False
) -> tuple[TrainingPass, Backbone | None, str]:
    """The pass, the native backbone if it has one, and its description. `model` may be on the meta device."""
    reason = obstacle(model) if config.model.fast_inference else "model.fast_inference is false"
    if reason is None:
        backbone = Backbone(model, ops, rounds_twice)
        description = f"packed, shared prefixes once{', FlashAttention' if backbone.flash else ''}"
        return PackedPass(backbone), backbone, description
    return PaddedPass(model), None, f"transformers, padded, because {reason}"
