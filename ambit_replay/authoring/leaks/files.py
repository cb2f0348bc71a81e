"""Every file in a tree, and in the archives that it holds. Nothing is unpacked to the disk."""

import bz2
import functools
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import zstandard

from ambit_replay.environments.rootfs.archives import members_of, open_zip
from ambit_replay.store.trees.entries import Tree, path_below, printable_path, walk

MAX_FILE_BYTES = 256 * 2**20
# For each archive of the tree itself, with all that is nested in it.
MAX_UNPACKED_BYTES = 2**30
MAX_DEPTH = 6
INSIDE = "!/"

_MEMBER_COST = 4096
_SUFFIXES = re.compile(r"\.(zip|whl|egg|jar|pyz|conda|tar|tgz|crate|gz|bz2|xz|zst)$")
_DECOMPRESSORS: Mapping[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: zstandard.ZstdDecompressor().stream_reader(
        stream, read_across_frames=True
    ),
}
_UNREADABLE = (
    *(OSError, EOFError, ValueError, RuntimeError, OverflowError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, zstandard.ZstdError),
)


@dataclass(frozen=True)
class ScannedFile:
    """A file that the leak scan reads.

    `place` is its path in the sandbox, with `INSIDE` after the name of each archive.
    """

    place: str
    size: int
    read: Callable[[], bytes]

    @property
    def name(self) -> str:
        return self.place.rpartition("/")[2]


class FileReader:
    """Reads the files of a tree, including those inside archives.

    `unread` lists the files that are too large, and the archives that could not be searched to the end.
    """

    def __init__(self) -> None:
        self.unread: dict[str, None] = {}
        self._room = 0

    def files(
        self, tree: Tree, mount: str, *, by_content: bool, skip: Callable[[bytes], bool] = lambda path: False
    ) -> Iterator[ScannedFile]:
        """Yield each file of a tree that `skip` does not pick, and the files of its archives.

        An archive is known by its first bytes if `by_content`, and otherwise by its name.
        """
        for path, size in _listing(tree):
            if skip(path):
                continue
            read = functools.partial(_read, tree, path)
            self._room = MAX_UNPACKED_BYTES
            file = self._file(f"{mount}/{printable_path(path)}", size, read)
            yield from self._with_members(file, by_content, 0)

    def _file(self, place: str, size: int, read: Callable[[], bytes]) -> ScannedFile:
        @functools.cache
        def careful() -> bytes:
            try:
                if size <= MAX_FILE_BYTES:
                    return read()
            except _UNREADABLE:
                pass
            self.unread[place] = None
            return b""

        return ScannedFile(place, size, careful)

    def _with_members(self, file: ScannedFile, by_content: bool, depth: int) -> Iterator[ScannedFile]:
        yield file
        if not (by_content or _SUFFIXES.search(file.name)):
            return
        try:
            for member in self._members(file):
                self._room -= member.size + _MEMBER_COST
                if self._room < 0 or depth == MAX_DEPTH:
                    raise ValueError("past a limit")
                yield from self._with_members(member, by_content, depth + 1)
        except _UNREADABLE:
            self.unread[file.place] = None

    def _members(self, file: ScannedFile) -> Iterator[ScannedFile]:
        content, inside = file.read(), file.place + INSIDE
        if content.startswith(b"PK\x03\x04"):
            with open_zip(io.BytesIO(content)) as zipped:
                for info in zipped.infolist():
                    yield self._file(
                        inside + info.filename, info.file_size, functools.partial(_unzip, zipped, info)
                    )
        elif content[257:262] == b"ustar":
            with tarfile.open(fileobj=io.BytesIO(content), mode="r:", errors="backslashreplace") as tar:
                for item in filter(tarfile.TarInfo.isfile, members_of(tar)):
                    yield self._file(inside + item.name, item.size, functools.partial(_untar, tar, item))
        elif content.startswith((b"# v2 git bundle\n", b"# v3 git bundle\n", b"7z\xbc\xaf", b"Rar!\x1a")):
            raise ValueError("a kind of archive that is not read")
        for magic, decompressor in _DECOMPRESSORS.items():
            if content.startswith(magic):
                plain = decompressor(io.BytesIO(content)).read(MAX_FILE_BYTES + 1)
                stem, _, suffix = file.name.rpartition(".")
                name = f"{stem}.tar" if suffix in ("tgz", "crate") else stem or suffix
                yield self._file(inside + name, len(plain), functools.partial(bytes, plain))


def _read(tree: Tree, path: bytes) -> bytes:
    return path_below(tree.folder, path).read_bytes()


def _unzip(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    with archive.open(info) as member:
        return member.read(info.file_size)


def _untar(archive: tarfile.TarFile, item: tarfile.TarInfo) -> bytes:
    member = archive.extractfile(item)
    return member.read() if member else b""


# The cases of a suite mostly share one environment.
@functools.lru_cache(maxsize=4)
def _listing(tree: Tree) -> list[tuple[bytes, int]]:
    return [(entry.path, entry.size) for entry in walk(tree.folder) if entry.kind.has_content]
