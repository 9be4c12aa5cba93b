"""Hidden states for training, from packed rows."""

from collections.abc import Sequence

from qgre.adapters.torch_engine.body import Hidden
from qgre.adapters.torch_engine.native.fusing import with_lora
from qgre.adapters.torch_engine.native.packing import pack, split_packed
from qgre.adapters.torch_engine.native.stack import Stack
from qgre.domain.frame import AlignedLossFrame
from qgre.domain.records import TokenIds


class PackedBody:
    def __init__(self, stack: Stack) -> None:
        self._stack = stack

    def hidden(self, frames: Sequence[AlignedLossFrame], checkpointing: bool = False) -> Hidden:
        packing = pack(_contexts(frames), [frame.input_ids[frame.start :] for frame in frames])
        weights = with_lora(self._stack.base, self._stack.lora.stacks())
        return Hidden(self._stack.packed(packing, weights, checkpointing=checkpointing), packing.paths)

    def split(self, frames: Sequence[AlignedLossFrame], tokens: int) -> list[slice]:
        return split_packed(_contexts(frames), [len(frame.input_ids) for frame in frames], tokens)

    def token_bytes(self, checkpointing: bool) -> int:
        stack = self._stack
        return len(stack.base) * (stack.residual_bytes if checkpointing else stack.layer_bytes) + 2 * stack.layer_bytes


def _contexts(frames: Sequence[AlignedLossFrame]) -> list[TokenIds]:
    return [frame.input_ids[: frame.start] for frame in frames]
