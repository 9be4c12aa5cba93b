"""The training half of an engine, which every engine shares: the learner and the logprobs reader over one model."""

from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple, cast

import torch

from qgre.adapters.torch_engine import plain
from qgre.adapters.torch_engine.body import Body
from qgre.adapters.torch_engine.generic.body import PaddedBody
from qgre.adapters.torch_engine.head import Head
from qgre.adapters.torch_engine.learner import TorchLearner
from qgre.adapters.torch_engine.loss import TokenLoss
from qgre.adapters.torch_engine.memory import Memory
from qgre.adapters.torch_engine.micro_batches import MicroBatches
from qgre.adapters.torch_engine.model import LoraModel
from qgre.adapters.torch_engine.native.body import PackedBody
from qgre.adapters.torch_engine.native.stack import Stack
from qgre.adapters.torch_engine.native.support import obstacle
from qgre.adapters.torch_engine.ops import Ops
from qgre.adapters.torch_engine.passes import Differentiator, Reader
from qgre.adapters.torch_engine.snapshots import Snapshots
from qgre.adapters.torch_engine.tiling import TILE_BYTES, TiledHead
from qgre.app.config import Config
from qgre.domain.records import Sampling


class Trainer(NamedTuple):
    learner: TorchLearner
    logprobs: Reader
    head: Head
    stack: Stack | None
    """None when the model runs through transformers."""
    paths: tuple[str, ...]


def choose_ops(device: torch.device) -> tuple[Ops, str]:
    if device.type != "cuda":
        return plain, "PyTorch"
    if find_spec("triton") is None:
        return plain, "PyTorch (Triton is not installed)"
    if torch.version.hip or torch.cuda.get_device_capability(device)[0] < 8:
        return plain, "PyTorch (the Triton kernels need an NVIDIA card from Ampere on)"
    return cast(Ops, import_module("qgre.adapters.kernels")), "Triton"


def build_trainer(
    config: Config, sampling: Sampling, model: LoraModel, memory: Memory, ops: Ops, own: tuple[Body, str] | None = None
) -> Trainer:
    """`own` is another engine's training pass, and its description."""
    algorithm = config.algorithm
    head = Head.of(model.peft.get_base_model(), model.dtype)
    body, stack, body_path = (own[0], None, own[1]) if own else _body(config, model, head, ops)
    head_ops = ops if algorithm.use_triton_logprobs and algorithm.use_fused_logprobs else plain
    tiled = TiledHead(head, head_ops, sampling, TILE_BYTES if algorithm.use_fused_logprobs else None)
    batches = MicroBatches(body, memory, config.training)
    snapshots = Snapshots(model, reference=algorithm.kl_coef > 0, lag=algorithm.llds_lag if algorithm.llds_coef else 0)
    loss = TokenLoss(algorithm)
    learner = TorchLearner(config, model, loss, Differentiator(body, tiled, loss), batches, snapshots)
    head_path = "chunked PyTorch" if head_ops is plain else "Triton-fused"
    paths = (
        f"training pass: {body_path}",
        f"head: {head_path if algorithm.use_fused_logprobs else 'all logits at once'}",
        f"optimizer: {learner.optimizer.name}",
    )
    return Trainer(learner, Reader(body, tiled, batches, snapshots), head, stack, paths)


def _body(config: Config, model: LoraModel, head: Head, ops: Ops) -> tuple[Body, Stack | None, str]:
    reason = obstacle(model) if config.model.fast_inference else "model.fast_inference is false"
    if reason is None:
        stack = Stack(model, ops)
        return PackedBody(stack), stack, f"packed, shared prefixes once{', FlashAttention' if stack.flash else ''}"
    body = PaddedBody(model)
    body.verify(head)
    return body, None, f"transformers, padded, because {reason}"
