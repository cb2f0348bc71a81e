"""Many trees in one blob, which stores once what they share.

The pool is a file with each distinct content once, and a listing of each tree. A listing is a canonical tar
in which a file's content is replaced by its place in the pool. The blob has the pool's pieces, each after its
place, sorted by path. Versions of one file thus lie together, where zstd's long window finds what they share.
"""

import dataclasses
import hashlib
import io
import itertools
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import zstandard

from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import Digest
from ambit_replay.formats.document import MAX_SAFE_INTEGER, Blob, Count, Document
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import TREE_EXPANSION, ChunkStream, Measure, decompress, entries_of
from ambit_replay.store.trees.entries import CHUNK_BYTES, Entry
from ambit_replay.store.trees.expansion_limits import padding
from ambit_replay.store.trees.tar import tar_chunks

# An offset in the pool, and a size.
_PLACE = struct.Struct(">QQ")
# Both the writer and the reader need a window's worth of memory.
_LEAST_WINDOW_LOG, _MOST_WINDOW_LOG = 27, 30
_LEVEL = 3
_LEAST_ENTRY_BYTES = 512
_AFTER_EVERY_PATH = b"\xff" * 4


class PooledTree(Document):
    """A tree in a pool: the digest and size of its canonical tar, and the offset and size of its listing."""

    digest: Digest
    size: Count
    listing: tuple[Count, Count]


class Pool(Document):
    """A pool at rest. `size` is that of the unpacked file."""

    blob: Blob
    size: Count
    trees: tuple[PooledTree, ...]


class PoolWriter:
    """Gathers trees in an empty temporary file, and then packs them."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        # By the digest of each piece: the first path that had it, its offset and its size.
        self._pieces: dict[bytes, tuple[bytes, int, int]] = {}
        self._trees: dict[str, PooledTree] = {}

    def add(self, digest: str, entries: Iterable[Entry]) -> None:
        """Add the tree with this digest. Its entries are not read if it has been added before."""
        if digest in self._trees:
            return
        listed = [self._listed(entry) for entry in entries]
        listing = self._store(_AFTER_EVERY_PATH, tar_chunks(listed))
        self._file.flush()
        found = Measure.of(tar_chunks(_entries(self._file, listing, "A tree")))
        if found.digest != digest:
            raise VerificationError(f"The tree {digest} changed while it was read.", "Try again.")
        self._trees[digest] = PooledTree(digest=digest, size=found.size, listing=listing)

    def pack(self, blobs: Blobs) -> Pool | None:
        """Store the pool as a blob, unless it has no tree."""
        if not self._trees:
            return None
        size, trees = self._file.tell(), tuple(self._trees.values())
        least = TREE_EXPANSION.least_packed(_work(size, trees))
        return Pool(blob=blobs.put_chunks(self._compressed(least)), size=size, trees=trees)

    def _listed(self, entry: Entry) -> Entry:
        if not entry.size:
            return dataclasses.replace(entry, chunks=())
        place = _PLACE.pack(*self._store(entry.path, entry.chunks))
        return dataclasses.replace(entry, size=len(place), chunks=(place,))

    def _store(self, path: bytes, chunks: Iterable[bytes]) -> tuple[int, int]:
        start, hasher = self._file.tell(), hashlib.sha256()
        for chunk in chunks:
            hasher.update(chunk)
            self._file.write(chunk)
        _, offset, size = self._pieces.setdefault(hasher.digest(), (path, start, self._file.tell() - start))
        if offset != start:
            self._file.seek(start)
        return offset, size

    def _compressed(self, least_bytes: int) -> Iterator[bytes]:
        largest = max(size for _, _, size in self._pieces.values())
        window_log = min(max(largest.bit_length() + 1, _LEAST_WINDOW_LOG), _MOST_WINDOW_LOG)
        settings = zstandard.ZstdCompressionParameters.from_level(
            _LEVEL, window_log=window_log, enable_ldm=True, write_checksum=True
        )
        stream = zstandard.ZstdCompressor(compression_params=settings).compressobj()
        for _, offset, size in sorted(self._pieces.values()):
            for chunk in itertools.chain(
                [_PLACE.pack(offset, size)], _read(self._file, offset, size, "A tree")
            ):
                least_bytes -= len(frame := stream.compress(chunk))
                yield frame
        yield (frame := stream.flush())
        yield from padding(least_bytes - len(frame))


def unpack_pool(pool: Pool, blobs: Blobs, path: Path, piece: str) -> None:
    """Write a pool's file, within limits on its size and on that of its trees."""
    if _work(pool.size, pool.trees) > (limit := TREE_EXPANSION.most_unpacked(pool.blob.size)):
        raise VerificationError(f"{piece} unpacks to more than {limit} bytes.")
    blobs.check(pool.blob, piece)
    chunks = decompress(blobs.chunks(pool.blob, piece), piece, limit, window_log=_MOST_WINDOW_LOG)
    stream, written = io.BufferedReader(ChunkStream(chunks)), 0
    with path.open("xb") as file:
        while place := stream.read(_PLACE.size):
            offset, size = _place_in(place, piece)
            written += size
            if not size or max(offset + size, written) > pool.size:
                raise _malformed(piece)
            file.seek(offset)
            for start in range(0, size, CHUNK_BYTES):
                file.write(stream.read(min(size - start, CHUNK_BYTES)))
    if written != pool.size:
        raise _malformed(piece)


def pooled_entries(tree: PooledTree, path: Path, piece: str) -> Iterator[Entry]:
    """Yield a tree's entries from a pool's file. They are the right ones only if `pooled_tar` says so."""
    size = 0
    with path.open("rb") as file:
        for entry in _entries(file, tree.listing, piece):
            size += entry.size + _LEAST_ENTRY_BYTES
            if size > tree.size:
                raise _malformed(piece)
            yield entry


def pooled_tar(tree: PooledTree, path: Path, piece: str) -> Iterator[bytes]:
    """Yield a tree's canonical tar from a pool's file. The check of its digest comes last."""
    found = Measure()
    yield from found.watch(tar_chunks(pooled_entries(tree, path, piece)))
    if (found.digest, found.size) != (tree.digest, tree.size):
        raise VerificationError(f"{piece} does not unpack to the tree {tree.digest}.")


def _entries(file: BinaryIO, listing: tuple[int, int], piece: str) -> Iterator[Entry]:
    for entry in entries_of(_read(file, *listing, piece), piece):
        if entry.size:
            offset, entry.size = _place_in(next(iter(entry.chunks)), piece)
            entry.chunks = _read(file, offset, entry.size, piece)
        yield entry


def _place_in(data: bytes, piece: str) -> tuple[int, int]:
    if len(data) != _PLACE.size or max(place := _PLACE.unpack(data)) > MAX_SAFE_INTEGER:
        raise _malformed(piece)
    return place


def _read(file: BinaryIO, offset: int, size: int, piece: str) -> Iterator[bytes]:
    for start in range(0, size, CHUNK_BYTES):
        wanted = min(size - start, CHUNK_BYTES)
        if len(chunk := os.pread(file.fileno(), wanted, offset + start)) != wanted:
            raise _malformed(piece)
        yield chunk


def _work(size: int, trees: Iterable[PooledTree]) -> int:
    """Return how many bytes a reader of a pool and of all its trees goes through."""
    return size + sum(tree.size for tree in trees)


def _malformed(piece: str) -> VerificationError:
    return VerificationError(f"{piece} is damaged: a part of it is out of place.", "Get a fresh copy.")
