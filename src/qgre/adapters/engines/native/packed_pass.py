"""Hidden states for training, from packed rows."""

from collections.abc import Sequence

from qgre.adapters.engines.device.support import training_flops
from qgre.adapters.engines.learner.training_pass import HiddenStates
from qgre.adapters.engines.native.backbone import Backbone
from qgre.adapters.engines.native.packing import pack, split_packed
from qgre.domain.frame import AlignedLossFrame
from qgre.domain.records import TokenIds

_LAUNCH_SECONDS = 2e-3
"""What a server's processor takes to launch one layer's kernels, forward and backward."""


class PackedPass:
    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        weights = backbone.weight_count / len(backbone.spec.layers)
        self.launch_bound_tokens = int(_LAUNCH_SECONDS * training_flops(backbone.device) / (4 * weights))

    def hidden(self, frames: Sequence[AlignedLossFrame], checkpointing: bool = False) -> HiddenStates:
        packing = pack(_contexts(frames), [frame.input_ids[frame.start :] for frame in frames])
        lora = self._backbone.lora
        weights = lora.added_to(self._backbone.base, lora.stacks())
        return HiddenStates(self._backbone.packed(packing, weights, checkpointing=checkpointing), packing.paths)

    def split(self, frames: Sequence[AlignedLossFrame], tokens: int) -> list[slice]:
        return split_packed(_contexts(frames), [len(frame.input_ids) for frame in frames], tokens)

    def token_bytes(self, checkpointing: bool) -> int:
        spec = self._backbone.spec
        return (spec.checkpoint_bytes if checkpointing else sum(spec.layer_bytes)) + 2 * max(spec.layer_bytes)


def _contexts(frames: Sequence[AlignedLossFrame]) -> list[TokenIds]:
    return [frame.input_ids[: frame.start] for frame in frames]
