"""Trees at rest: the canonical tar, compressed with zstd and kept as a blob."""

import hashlib
import io
import threading
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import zstandard

from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import digest_of, from_hex
from ambit_replay.formats.document import Archive, Blob
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.entries import CHUNK_BYTES, Entry, Kind
from ambit_replay.store.trees.expansion_limits import Expansion, padding
from ambit_replay.store.trees.tar import check_tar, read_tar, tar_chunks

MAX_TREE_BYTES = 64 * 2**30
TREE_EXPANSION = Expansion(allowance=2**16, times=100)
EMPTY_TREE = digest_of(b"".join(tar_chunks(())))
_LEVEL = 3
# zstd's own limit on the memory that a reader may be asked for.
_WINDOW_LOG = 27
_READ_AHEAD_FROM_BYTES = 16 * 2**20
_CHUNKS_AHEAD = 8


class _PerThread(threading.local):
    """Keeps one compressor for each thread.

    Making a compressor costs more than using it on a small tree.
    """

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(_LEVEL, write_checksum=True)


_per_thread = _PerThread()


class Measure:
    """The digest and size of the chunks that pass through."""

    def __init__(self) -> None:
        self._hasher = hashlib.sha256()
        self.size = 0

    @classmethod
    def of(cls, chunks: Iterable[bytes]) -> "Measure":
        measure = cls()
        for _ in measure.watch(chunks):
            pass
        return measure

    def watch(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._hasher.update(chunk)
            self.size += len(chunk)
            yield chunk

    @property
    def digest(self) -> str:
        return from_hex(self._hasher.hexdigest())


class ChunkStream(io.RawIOBase):
    """Chunks as a file to read from."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size


def tree_digest(entries: Iterable[Entry]) -> str:
    """Return the digest of a tree's canonical tar."""
    return Measure.of(tar_chunks(entries)).digest


def compress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    chunks = iter(chunks)
    first, second = next(chunks, b""), next(chunks, None)
    if second is None:
        # Most trees are tiny, and worker threads would cost more than the work.
        yield _per_thread.compressor.compress(first)
        return
    stream = zstandard.ZstdCompressor(_LEVEL, write_checksum=True, threads=2).compressobj()
    for chunk in chain((first, second), chunks):
        yield stream.compress(chunk)
    yield stream.flush()


def compress_within(expansion: Expansion, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Compress data, and pad it if it compresses so well that a reader would refuse it."""
    unpacked = packed = 0

    def counted() -> Iterator[bytes]:
        nonlocal unpacked
        for chunk in chunks:
            unpacked += len(chunk)
            yield chunk

    for frame in compress(counted()):
        packed += len(frame)
        yield frame
    yield from padding(expansion.least_packed(unpacked) - packed)


def most_tree_bytes(blob: Blob) -> int:
    """Return the largest size that this blob may unpack to."""
    return min(MAX_TREE_BYTES, TREE_EXPANSION.most_unpacked(blob.size))


def decompress(
    chunks: Iterable[bytes], piece: str, limit: int = MAX_TREE_BYTES, *, window_log: int = _WINDOW_LOG
) -> Iterator[bytes]:
    source: Any = ChunkStream(chunks)
    reader = zstandard.ZstdDecompressor(max_window_size=2**window_log).stream_reader(
        source, min(limit + 1, CHUNK_BYTES), read_across_frames=True
    )
    size = 0
    try:
        while chunk := reader.read(min(CHUNK_BYTES, limit - size + 1)):
            size += len(chunk)
            if size > limit:
                raise VerificationError(f"{piece} unpacks to more than {limit} bytes.")
            yield chunk
    except zstandard.ZstdError as error:
        raise VerificationError(f"{piece} is damaged: {error}.", "Get a fresh copy.") from None


def entries_of(tar: Iterable[bytes], piece: str) -> Iterator[Entry]:
    return read_tar(tar, piece)


def pack(entries: Iterable[Entry], blobs: Blobs) -> Archive:
    """Store a tree as a compressed archive."""
    measure = Measure()
    blob = blobs.put_chunks(compress_within(TREE_EXPANSION, measure.watch(tar_chunks(entries))))
    return Archive(digest=measure.digest, size=measure.size, blob=blob)


def archive_entries(archive: Archive, blobs: Blobs, piece: str, *, touched: bool = False) -> Iterator[Entry]:
    """An archive's entries. The digests are checked last, so stage them until the stream has ended.

    A file that was only touched is no part of a job's work, and is left out unless `touched` is set.
    """
    if archive.digest == EMPTY_TREE:
        return iter(())
    entries = entries_of(_checked_tar(archive, blobs, piece), piece)
    return entries if touched else (entry for entry in entries if entry.kind is not Kind.TOUCHED)


def check_archive(archive: Archive, blobs: Blobs, piece: str) -> None:
    """Check that an archive is intact, without unpacking it to disk."""
    check_tar(_checked_tar(archive, blobs, piece), piece)


def _checked_tar(archive: Archive, blobs: Blobs, piece: str) -> Iterator[bytes]:
    archive = blobs.as_held(archive)
    if archive.size > (limit := most_tree_bytes(archive.blob)):
        raise VerificationError(
            f"{piece} is larger than the limit of {limit} bytes for a tree packed into {archive.blob.size}.",
            "Ask for a smaller one, written by `ambit-replay`, which pads a tree that compresses too well.",
        )
    measure, tar = Measure(), decompress(blobs.chunks(archive.blob, piece), piece, archive.size)
    try:
        yield from measure.watch(_read_ahead(tar) if archive.size > _READ_AHEAD_FROM_BYTES else tar)
    except VerificationError:
        # That the blob is not the signed one is the plainer thing to say, where it is so.
        blobs.check(archive.blob, piece)
        raise
    if (measure.digest, measure.size) != (archive.digest, archive.size):
        raise VerificationError(f"{piece} does not unpack to the tree {archive.digest}.")


def _read_ahead(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Has another processor make the next chunks while these are used."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(chunks, _CHUNKS_AHEAD))
        while batch := coming.result():
            coming = pool.submit(list, islice(chunks, _CHUNKS_AHEAD))
            yield from batch
