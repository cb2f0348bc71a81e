"""Hides the exact size of what is about to be encrypted."""

from collections.abc import Iterable, Iterator

from ambit_replay.store.trees.entries import (
    CHUNK_BYTES,
)
from ambit_replay.store.trees.expansion_limits import skippable_header

_LEAST_PADDED_BYTES = 4096


def padded(frames: Iterable[bytes]) -> Iterator[bytes]:
    """Pad compressed data to hide its exact size.

    A ciphertext's size is public, and could give away a known file, or how many criteria were missed.

    So it is rounded up, with a frame that zstd skips: to a power of two, or from 1 MiB to an eighth of one.
    """
    chunks = iter(frames)
    last, size = next(chunks), len(skippable_header(0))
    for chunk in chunks:
        yield last
        last, size = chunk, size + len(last)
    size += len(last)
    step = max(_LEAST_PADDED_BYTES, 1 << (size - 1).bit_length())
    if step > CHUNK_BYTES:
        step = min(step // 16, 2**30)
    padding = -size % step
    # One chunk for a small file, which is then encrypted in memory.
    yield last + skippable_header(padding) + bytes(padding % CHUNK_BYTES)
    for _ in range(padding // CHUNK_BYTES):
        yield bytes(CHUNK_BYTES)
