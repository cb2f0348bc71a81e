"""How far compressed data may expand. Readers refuse more, so writers pad."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from ambit_replay.store.trees.entries import CHUNK_BYTES


@dataclass(frozen=True)
class Expansion:
    """Data may unpack to `allowance` bytes, plus `times` its own size."""

    allowance: int
    times: int

    def most_unpacked(self, packed: int) -> int:
        return self.allowance + self.times * packed

    def least_packed(self, unpacked: int) -> int:
        return -((self.allowance - unpacked) // self.times)


def skippable_header(length: int) -> bytes:
    """Return a header that makes zstd skip the next `length` bytes."""
    return struct.pack("<II", 0x184D2A50, length)


def padding(size: int) -> Iterator[bytes]:
    """At least `size` bytes that zstd passes over, or none if that is not positive."""
    for remaining in range(size, 0, -CHUNK_BYTES):
        length = min(remaining, CHUNK_BYTES)
        yield skippable_header(length) + bytes(length)
