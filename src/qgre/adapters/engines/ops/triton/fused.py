"""`FusedOps`: the products of a decoding step, with the norms, the residual sums and the gates inside them."""

from collections.abc import Iterable

import torch
from torch import Tensor

from qgre.adapters.engines.ops.interface import Activation, FourBit, Linear, Sandwich, Stream
from qgre.adapters.engines.ops.triton.matmul import Extras, launch
from qgre.adapters.engines.ops.triton.matmul import takes as takes_one
from qgre.adapters.engines.ops.triton.norm import sandwich


def takes(rows: int, dtype: torch.dtype, weights: Iterable[Tensor | FourBit]) -> bool:
    """Not in float16, whose range may not hold the stream before it is divided."""
    return dtype != torch.float16 and all(takes_one(rows, dtype, weight) for weight in weights)


def read(stream: Stream, linear: Linear, eps: float, gated: Activation | None = None) -> Tensor:
    return launch(stream.gained, linear, Extras(stream.squares, eps, gated, dtype=stream.residual.dtype))[0]


def write(stream: Stream, x: Tensor, linear: Linear, gain: Tensor) -> Stream:
    gained, squares = launch(x, linear, Extras(residual=stream.residual, gain=gain, dtype=stream.residual.dtype))
    return Stream(gained, stream.residual, squares)


def write_normed(stream: Stream, x: Tensor, linear: Linear, norms: Sandwich, eps: float) -> Stream:
    """A norm needs the whole of the output's row, which no program of the product has. So it is a kernel of its own."""
    output = launch(x, linear, Extras(dtype=stream.residual.dtype))[0]
    return Stream(sandwich(output, stream.residual, norms, eps), stream.residual)
