"""A tree under construction, kept off the host's file system so that no name or link can touch it."""

import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

from ambit_replay.store.trees.archives import MAX_TREE_BYTES
from ambit_replay.store.trees.entries import (
    CHUNK_BYTES,
    MAX_PATH_BYTES,
    Entry,
    Kind,
    TreeError,
    printable_path,
)

_MAX_LINKS = 40
_MAX_NAME_BYTES = 255
# An archive need not list a path's parents, so a few entries can stand for very many folders.
MAX_FOLDERS = 1_000_000


@dataclass(frozen=True, slots=True)
class File:
    """A file, as a range of the builder's spool.

    `modified` is the time that its archive gave, which no tree keeps.
    """

    offset: int
    size: int
    executable: bool
    modified: int | None = None


@dataclass(frozen=True, slots=True)
class Link:
    target: bytes


Folder: TypeAlias = dict[bytes, "Node"]
Node: TypeAlias = File | Link | Folder


class TreeBuilder:
    """Builds a tree of files without writing them to the host's file system.

    Paths are relative to the top. A link on the way to one is followed, as if the top were `/`.
    """

    def __init__(self, scratch: Path) -> None:
        scratch.mkdir(parents=True, exist_ok=True)
        self._spool = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._top: Folder = {}
        self._implied_folders = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def store(self, chunks: Iterable[bytes], *, executable: bool = False) -> File:
        """Keep some content, to be given a path with `put`."""
        offset = self._spool.tell()
        for chunk in chunks:
            self._spool.write(chunk)
            if self._spool.tell() > MAX_TREE_BYTES:
                raise TreeError(f"The environment is larger than the limit of {MAX_TREE_BYTES} bytes.")
        return File(offset, self._spool.tell() - offset, executable)

    def read(self, file: File) -> bytes:
        return b"".join(self.chunks(file))

    def chunks(self, file: File) -> Iterator[bytes]:
        self._spool.flush()
        for done in range(0, file.size, CHUNK_BYTES):
            yield os.pread(self._spool.fileno(), min(CHUNK_BYTES, file.size - done), file.offset + done)

    def write(self, path: bytes, content: bytes, *, executable: bool = False) -> None:
        self.put(path, self.store((content,), executable=executable))

    def put(self, path: bytes, node: Node) -> None:
        """Replace what is at `path`, except that a folder joins a folder that is already there."""
        parent, _, name = path.rpartition(b"/")
        folder = self.make_folder(parent)
        if not (isinstance(node, dict) and isinstance(folder.get(name), dict)):
            folder[name] = node

    def get(self, path: bytes) -> Node | None:
        parent, _, name = path.rpartition(b"/")
        return self.listing(parent).get(name)

    def is_file(self, path: bytes) -> bool:
        """Say whether a path leads to a file, through any links."""
        for _ in range(_MAX_LINKS):
            if not isinstance(node := self.get(path), Link):
                return isinstance(node, File)
            path = posixpath.join(posixpath.dirname(path), node.target)
        return False

    def remove(self, path: bytes) -> None:
        parent, _, name = path.rpartition(b"/")
        self.listing(parent).pop(name, None)

    def listing(self, path: bytes) -> Folder:
        """Return the folder at `path`, or an empty one that is no part of the tree."""
        return self._descend(path, create=False)

    def make_folder(self, path: bytes) -> Folder:
        return self._descend(path, create=True)

    def _descend(self, path: bytes, *, create: bool) -> Folder:
        trail, names, links = [self._top], path.split(b"/")[::-1], 0
        while names:
            name = names.pop()
            if name in (b"", b".", b".."):
                if name == b".." and len(trail) > 1:
                    trail.pop()
                continue
            node = trail[-1].get(name)
            if isinstance(node, Link):
                links += 1
                if links > _MAX_LINKS:
                    raise TreeError(f"The links on the way to {printable_path(path)} form a loop.")
                if node.target.startswith(b"/"):
                    del trail[1:]
                names += node.target.split(b"/")[::-1]
                continue
            if not isinstance(node, dict):
                if not create:
                    return {}
                self._admit_folder(len(trail), path)
                node = trail[-1][name] = {}
            trail.append(node)
        return trail[-1]

    def _admit_folder(self, depth: int, path: bytes) -> None:
        self._implied_folders += 1
        if self._implied_folders > MAX_FOLDERS:
            raise TreeError(f"An archive implies more than the limit of {MAX_FOLDERS} folders.")
        if depth > MAX_PATH_BYTES // 2:
            raise TreeError(f"The links on the way to {printable_path(path[:200])} lead too deep for a tree.")

    def lay(self, entries: Iterable[Entry], under: bytes = b"") -> None:
        """Add a tree, or changes to one."""
        for entry in entries:
            path = under + b"/" + entry.path
            if entry.kind is Kind.DELETED:
                self.remove(path)
            elif entry.kind is Kind.FOLDER:
                self.put(path, {})
            elif entry.kind is Kind.LINK:
                self.put(path, Link(entry.target))
            else:
                self.put(path, self.store(entry.chunks, executable=entry.kind is Kind.EXECUTABLE))

    def nodes(self, under: bytes = b"") -> Iterator[tuple[bytes, Node]]:
        """All that is below a folder, in a tree's order, by its path from there."""
        pending = sorted(self.listing(under).items(), reverse=True)
        while pending:
            path, node = pending.pop()
            yield path, node
            if isinstance(node, dict):
                pending += [(path + b"/" + name, node[name]) for name in sorted(node, reverse=True)]

    def entries(self, under: bytes = b"") -> Iterator[Entry]:
        for path, node in self.nodes(under):
            if len(path) > MAX_PATH_BYTES or len(path.rpartition(b"/")[2]) > _MAX_NAME_BYTES:
                raise TreeError(f"The name {printable_path(path[:200])}... is too long for a tree.")
            if isinstance(node, File):
                kind = Kind.EXECUTABLE if node.executable else Kind.FILE
                yield Entry(path, kind, node.size, chunks=self.chunks(node))
            elif isinstance(node, Link):
                yield Entry(path, Kind.LINK, target=node.target)
            else:
                yield Entry(path, Kind.FOLDER)
