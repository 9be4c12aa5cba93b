"""All of a run's randomness follows from its seed, so a checkpoint holds no generator's state."""

from hashlib import blake2b
from random import Random

from msgspec import Struct


class Seeds(Struct, frozen=True):
    """One independent stream for each step and purpose."""

    seed: int

    def number(self, step: int, purpose: str) -> int:
        """31 bits, which every library accepts as a seed."""
        digest = blake2b(f"{self.seed}/{step}/{purpose}".encode(), digest_size=4).digest()
        return int.from_bytes(digest) >> 1

    def stream(self, step: int, purpose: str) -> Random:
        return Random(self.number(step, purpose))
