"""AdamW, AdamW8bit and LoRA-Pro, over flat buffers."""

from qgre.adapters.torch_engine.optimizers.optimizer import Optimizer, build_optimizer

__all__ = ["Optimizer", "build_optimizer"]
