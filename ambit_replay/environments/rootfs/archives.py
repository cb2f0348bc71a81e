"""Reads untrusted tar and zip files into a tree, within limits."""

import bz2
import contextlib
import gzip
import io
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import zstandard

from ambit_replay.environments.rootfs.tree_builder import File, Link, Node, TreeBuilder
from ambit_replay.errors import InputError
from ambit_replay.sandbox.image_permissions import Permissions
from ambit_replay.store.trees.archives import ChunkStream
from ambit_replay.store.trees.entries import CHUNK_BYTES, MAX_PATH_BYTES, printable_path
from ambit_replay.store.trees.expansion_limits import Expansion

# No name or extended header is longer, and `tarfile` would read one whole into memory.
_MAX_HEADER_BYTES = 2**20
# `tarfile` copies the global headers into every member. git writes one.
_MAX_GLOBAL_HEADERS = 64
_EXPANSION = Expansion(allowance=2**30, times=100)
_TOO_MUCH = f"it unpacks to more than {_EXPANSION.allowance} bytes plus {_EXPANSION.times} times its own size"
DAMAGE = (
    EOFError,
    NotImplementedError,
    OverflowError,
    RecursionError,
    ValueError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    zstandard.ZstdError,
)


@dataclass(frozen=True, slots=True)
class HardLink:
    """Another name for an earlier member."""

    path: bytes


Member = tuple[bytes, Node | HardLink]


class ForeignArchive:
    """Reads an archive's entries, and stores their content in a tree. Devices and pipes are skipped."""

    def __init__(self, builder: TreeBuilder, piece: str, *, max_bytes: int, max_entries: int) -> None:
        self._builder = builder
        self._piece = piece
        self._max_bytes, self._max_entries = max_bytes, max_entries
        self._bytes = self._entries = 0
        self._header_bytes: int | None = None
        self._room = _EXPANSION.allowance
        # Of the tar members that were read, by path. The last one at a path counts.
        self.permissions: dict[bytes, Permissions] = {}

    def refused(self, cause: str) -> InputError:
        return InputError(f"{self._piece} cannot be unpacked: {cause}.")

    @contextlib.contextmanager
    def refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            raise self.refused(str(error) or type(error).__name__) from None
        except OSError as error:
            # The bzip2 module reports bad data so. A failure of the disk has a number.
            if error.errno is not None:
                raise
            raise self.refused(str(error)) from None

    def tar_members(
        self, chunks: Iterable[bytes], wanted: Callable[[bytes], bool] = lambda path: True
    ) -> Iterator[Member]:
        """The members of a tar, which may be compressed."""
        self._header_bytes = 0
        with self.refusing_damage():
            stream: Any = ChunkStream(self._metered(_decompressed(self._credited(chunks))))
            with tarfile.open(fileobj=stream, mode="r|", encoding="utf-8", bufsize=2**16) as tar:
                for member in members_of(tar):
                    self._header_bytes = None
                    path = self._admit(member.name, member.size)
                    if member.issparse():
                        self._spend(member.size)
                    if path and wanted(path) and (node := self._tar_node(tar, member)) is not None:
                        self.permissions[path] = Permissions(member.mode & 0o7777, member.uid, member.gid)
                        yield path, node
                    # What was not read of this member is read on the way to the next.
                    self._header_bytes = 0 if wanted(path) else -member.size

    def _credited(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Raise the limit on unpacked size as compressed chunks arrive.

        A stream's size is not known until it ends, so each chunk earns its room as it comes.
        """
        for chunk in chunks:
            self._room += _EXPANSION.times * len(chunk)
            yield chunk

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise self.refused(_TOO_MUCH)

    def _metered(self, source: Any) -> Iterator[bytes]:
        while chunk := source.read(2**16):
            self._spend(len(chunk))
            if self._header_bytes is not None:
                self._header_bytes += len(chunk)
                if self._header_bytes > _MAX_HEADER_BYTES:
                    raise self.refused(f"a header is larger than {_MAX_HEADER_BYTES} bytes")
            yield chunk

    def _tar_node(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> Node | HardLink | None:
        if member.isdir():
            return {}
        if member.issym():
            return self._link(_bytes(member.linkname))
        if member.islnk():
            return HardLink(self._plain_path(member.linkname))
        content = tar.extractfile(member) if member.isreg() else None
        if content is None:
            return None
        return replace(self._file(content, member.mode), modified=int(member.mtime))

    def zip_members(self, file: IO[bytes]) -> Iterator[Member]:
        with self.refusing_damage(), open_zip(file) as archive:
            for member in archive.infolist():
                path, mode = self._admit(member.filename, member.file_size), member.external_attr >> 16
                if not path:
                    continue
                if member.is_dir():
                    yield path, {}
                    continue
                with archive.open(member) as content:
                    is_link = stat.S_ISLNK(mode)
                    yield path, self._link(content.read(2**16)) if is_link else self._file(content, mode)

    def _file(self, content: IO[bytes], mode: int) -> File:
        return self._builder.store(chunks_of(content), executable=bool(mode & 0o111))

    def _link(self, target: bytes) -> Link:
        if not target or b"\0" in target or len(target) > MAX_PATH_BYTES:
            raise self.refused("a link has no valid target")
        return Link(target)

    def _admit(self, name: str, size: int) -> bytes:
        self._entries += 1
        self._bytes += size
        if size < 0 or self._bytes > self._max_bytes or self._entries > self._max_entries:
            raise self.refused(
                f"it is past the limit of {self._max_bytes} bytes or {self._max_entries} entries"
            )
        return self._plain_path(name)

    def _plain_path(self, name: str) -> bytes:
        path = _bytes(name)
        names = [part for part in path.split(b"/") if part not in (b"", b".")]
        if b".." in names or b"\0" in path or len(path) > MAX_PATH_BYTES:
            raise self.refused(f"the path {printable_path(path[:200])!r} is too long or leads outside it")
        return b"/".join(names)

    def without_hard_links(self, members: Iterator[Member]) -> dict[bytes, Node]:
        nodes: dict[bytes, Node] = {}
        for path, member in members:
            nodes[path] = (
                self.linked(path, nodes.get(member.path)) if isinstance(member, HardLink) else member
            )
        return nodes

    def linked(self, path: bytes, original: Node | None) -> Node:
        if not isinstance(original, File | Link):
            raise self.refused(f"{printable_path(path)!r} is a hard link to a file that it does not hold")
        return original


def members_of(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Each member in turn, where iterating over the tar itself would keep them all. Raises `ValueError`."""
    while member := tar.next():
        if len(tar.pax_headers) > _MAX_GLOBAL_HEADERS:
            raise ValueError(f"it has more than {_MAX_GLOBAL_HEADERS} global headers")
        tar.members.clear()  # type: ignore[attr-defined]
        yield member


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """A zip file that is safe to read in chunks. Raises one of `DAMAGE`."""
    size = file.seek(0, io.SEEK_END)
    archive = zipfile.ZipFile(file)
    for member in archive.infolist():
        if member.flag_bits & 1:
            raise ValueError("it is encrypted")
        # `zipfile` unpacks bzip2 and LZMA into memory with no bound, whatever size a member states.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("an entry is neither stored nor deflated")
        if not member.filename or not 0 <= member.header_offset < size:
            raise ValueError("an entry has no name, or lies outside it")
    if sum(member.file_size for member in archive.infolist()) > _EXPANSION.most_unpacked(size):
        raise ValueError(_TOO_MUCH)
    return archive


def _bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _decompressed(chunks: Iterable[bytes]) -> Any:
    file = io.BufferedReader(ChunkStream(chunks), 2**16)
    magic = file.peek(10)[:10]
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if magic.startswith(b"BZh") and magic[4:] == b"1AY&SY":
        return bz2.BZ2File(file)
    if magic.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(file)
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return file


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_BYTES), b"")
