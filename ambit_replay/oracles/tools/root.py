"""Reads a root by the absolute paths that a sandbox shows, following links only within it."""

import posixpath
from collections.abc import Callable, Iterator

from ambit_replay.store.trees.entries import Entry, Kind, Tree, entry_below, path_below, walk

_MAX_LINKS = 40
_MAX_TEXT_BYTES = 2**20


class Root:
    """A root file system. A path that leads nowhere reads as missing or empty."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def resolve(self, path: bytes, on_link: Callable[[bytes], None] | None = None) -> bytes | None:
        """Return the path with no link in it, and call `on_link` with each link on the way."""
        pending, resolved, links = path.split(b"/")[::-1], b"", 0
        while pending:
            name = pending.pop()
            if name == b"..":
                resolved = resolved.rpartition(b"/")[0]
            elif name not in (b"", b"."):
                entry = self.entry(resolved + b"/" + name)
                if entry is None or links > _MAX_LINKS:
                    return None
                if entry.kind is not Kind.LINK:
                    resolved += b"/" + name
                    continue
                if on_link:
                    on_link(resolved + b"/" + name)
                resolved, links = b"" if entry.target.startswith(b"/") else resolved, links + 1
                pending += entry.target.split(b"/")[::-1]
        return resolved or None

    def entry(self, resolved: bytes) -> Entry | None:
        return entry_below(self.tree.folder, resolved[1:])

    def file(self, path: bytes) -> Entry | None:
        resolved = self.resolve(path)
        entry = self.entry(resolved) if resolved else None
        return entry if entry and entry.kind.has_content else None

    def text(self, path: bytes) -> bytes:
        entry = self.file(path)
        return b"".join(entry.chunks) if entry and entry.size <= _MAX_TEXT_BYTES else b""

    def below(self, folder: bytes, skip: Callable[[bytes], bool] | None = None) -> Iterator[Entry]:
        """Yield all that a folder holds, by paths from that folder."""
        resolved = self.resolve(folder)
        entry = self.entry(resolved) if resolved else None
        if folder == b"/":
            yield from walk(self.tree.folder, skip=skip)
        elif entry and entry.kind is Kind.FOLDER:
            yield from walk(path_below(self.tree.folder, entry.path), skip=skip)

    def names(self, folder: bytes) -> list[bytes]:
        return [entry.path for entry in self.below(folder, skip=lambda path: b"/" in path)]


def prefix_of(program: bytes) -> bytes:
    """Return the folder that holds a program's `bin`."""
    return posixpath.dirname(posixpath.dirname(program)).rstrip(b"/")
