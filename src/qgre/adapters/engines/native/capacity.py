"""Keeps one decoder, with a KV cache sized to the free memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from qgre.adapters.engines.device.memory import Memory, out_of_memory, ran_out
from qgre.adapters.engines.learner.head import Head
from qgre.adapters.engines.native.backbone import Backbone, DecoderWeights
from qgre.adapters.engines.native.decoder import Decoder, Size
from qgre.adapters.engines.native.spec import ModelSpec
from qgre.domain.records import Sampling

MOST_ROWS = 256
_PREFILL_TOKENS = 8192
_CACHE_SHARE = 0.8
_RESIDENT_SHARE = 0.25
"""A cache that takes more of the free memory is given up after each batch, so that training has the room."""
_STATE_SHARE = 0.25
"""For the rows' recurrent states. Those of paused episodes may take as much again."""


def most_rows(spec: ModelSpec, free: int) -> int:
    return max(1, min(MOST_ROWS, int(_STATE_SHARE * free) // spec.row_bytes)) if spec.row_bytes else MOST_ROWS


def plan_cache(
    wanted: int, rows: int, spec: ModelSpec, free: int, working: int = 0, divisor: int = 1
) -> tuple[int, bool]:
    """How many slots the KV cache gets, and whether it is kept between batches. `working` bytes are for the prefill."""
    states = rows * spec.row_bytes
    room = max(0, int(_CACHE_SHARE * (free - working - states))) // max(1, spec.slot_bytes) // divisor
    roomy = wanted * 5 // 4  # so that the next batch, a little larger, needs no new graphs
    resident = roomy * spec.slot_bytes + states <= _RESIDENT_SHARE * free
    return min(room, roomy if resident else wanted), resident


def table_length(longest: int) -> int:
    return max(16, 1 << longest.bit_length())


class Capacity:
    def __init__(self, backbone: Backbone, weights: DecoderWeights, head: Head, memory: Memory, graphs: bool) -> None:
        self._backbone, self._weights, self._head, self._memory = backbone, weights, head, memory
        self._graphs = graphs
        self._free_at_start = memory.free()
        self._decoder: Decoder | None = None
        self._resident = False
        self._full = False
        """The cache took all the memory that there was, so the batch's later waves could get no larger one."""
        self._thrift = 1
        """Doubles each time memory runs out, and divides all that is planned."""

    @property
    def rows(self) -> int:
        return max(1, most_rows(self._backbone.spec, self._free_at_start) // self._thrift)

    @property
    def pass_tokens(self) -> int:
        return _PREFILL_TOKENS // self._thrift

    def hoping_for(self, likely: int, worst: Size) -> Size:
        """A cache of the `likely` slots, if that could be kept between batches and one for the worst case could not.

        Most answers end far short of `max_tokens`, and a new cache needs new graphs.
        """

        def kept(slots: int) -> bool:
            return plan_cache(slots, worst.rows, self._backbone.spec, self._free_at_start)[1]

        return worst._replace(slots=likely) if kept(likely) and not kept(worst.slots) else worst

    def decoder_for(self, sampling: Sampling, wanted: Size, past: int) -> Decoder:
        """It has fewer slots than are wanted if memory is short. `past` tokens will be prefilled."""
        if self._decoder is not None and self._decoder.sampling == sampling:
            if self._decoder.size.covers(wanted._replace(slots=0) if self._full else wanted):
                return self._decoder
            wanted = wanted.grown_to(self._decoder.size)
        self._decoder = None
        self._memory.release()
        spec = self._backbone.spec
        working = min(past, self.pass_tokens) * max(spec.layer_bytes)
        slots, self._resident = plan_cache(wanted.slots, wanted.rows, spec, self._memory.free(), working, self._thrift)
        self._full = slots < wanted.slots and not self._resident
        size = wanted._replace(slots=slots)
        self._decoder = Decoder(self._backbone, self._weights, self._head, sampling, size, self._graphs)
        return self._decoder

    @contextmanager
    def halving(self) -> Iterator[None]:
        """If memory runs out, the block ends early, and all is planned at half the size from then on."""
        try:
            yield
        except RuntimeError as error:
            if not ran_out(error):
                raise
            if self._thrift >= MOST_ROWS:
                raise out_of_memory("while sampling") from None
            self._decoder = None
            self._thrift *= 2

    def end_batch(self) -> None:
        if not self._resident:
            self._decoder = None
            self._memory.release()
