"""Trees kept unpacked between commands, and never used once they have been damaged."""

import contextlib
import dataclasses
import heapq
import os
import threading
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import from_hex, to_hex
from ambit_replay.formats.document import Archive
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import atomic_folder, file_lock, partial_path, remove_tree, write_atomically
from ambit_replay.store.trees.archives import archive_entries, tree_digest
from ambit_replay.store.trees.entries import (
    ALIAS_PREFIX,
    AliasedPath,
    Entry,
    Kind,
    Tree,
    TreeError,
    alias_of,
    order_key,
    walk,
    write_entries,
)
from ambit_replay.store.trees.fingerprints import Fingerprint, fingerprint_of
from ambit_replay.store.trees.shared_files import SharedFiles


class UnpackedTrees:
    """A folder of trees by digest. Threads and commands may share it.

    With `shared`, files that are the same in several trees take up space once. `lasting` is as in `Tree`.
    """

    def __init__(self, folder: Path, shared: SharedFiles | None = None, *, lasting: bool = False) -> None:
        self.folder = folder
        self._lasting = lasting
        self._shared = shared
        self._checked: dict[str, Tree] = {}
        self._checking: dict[str, threading.Lock] = {}

    def find(self, digest: str) -> Tree | None:
        """The tree, if it is here and intact. It is checked once for the life of this object."""
        with self._checking.setdefault(digest, threading.Lock()):
            if digest not in self._checked:
                tree = self._tree(digest)
                if not self._is_intact(tree):
                    return None
                self._checked[digest] = tree
            return self._checked[digest]

    def provide(
        self, digest: str, entries: Callable[[], Iterable[Entry]], shared_below: Collection[bytes] = (b"",)
    ) -> Tree:
        """The tree, unpacked from `entries()` unless it is here and intact.

        Only the files in the folders `shared_below` may become hard links to those of other trees.
        """
        if tree := self.find(digest):
            return tree
        self.folder.mkdir(parents=True, exist_ok=True)
        with file_lock(self.folder / f"{to_hex(digest)}.lock"):
            return self.find(digest) or self._unpack(digest, entries(), shared_below)

    def provide_archive(self, archive: Archive, blobs: Blobs, piece: str) -> Tree:
        return self.provide(archive.digest, lambda: archive_entries(archive, blobs, piece))

    def extend(self, base: Tree, added: Iterable[Entry], *, replacing: bool = False) -> Tree:
        """Return one of these trees with more entries. They take the place of its own only with `replacing`.

        The two share their files by hard links, so the cost is that of reading each tree once.
        """
        partial = partial_path(self.folder)
        try:
            staged = self._write(_linked_and_added(base.folder, added, partial, replacing), partial)
            fingerprint, digest = fingerprint_of(staged), tree_digest(walk(staged))
            # Linking moved the ctimes, which hides any write since `base` was checked.
            if tree_digest(walk(base.folder)) != base.digest:
                self._checked.pop(base.digest, None)
                raise VerificationError(
                    f"The tree in {base.folder} changed while it was in use.",
                    "Repeat the command, which will make it again.",
                )
            folder = self.folder / to_hex(digest)
            with file_lock(folder.with_suffix(".lock")):
                if tree := self.find(digest):
                    return tree
                remove_tree(folder)
                partial.rename(folder)
                return self._admit(digest, fingerprint)
        finally:
            remove_tree(partial)

    def remove_unused(self, needed: Collection[str], stale: float) -> set[str]:
        """Remove the trees that are not needed and were last used before `stale`, and give their digests."""
        removed = set()
        for folder in (each for each in self.folder.glob("*") if each.is_dir()):
            tree = Tree(from_hex(folder.name), folder)
            stamp = _stamp_path(tree)
            if tree.digest not in needed and (not stamp.exists() or stamp.stat().st_mtime < stale):
                for path in (stamp, folder, folder.with_suffix(".lock")):
                    remove_tree(path)
                removed.add(tree.digest)
        if self._shared:
            self._shared.remove_unused()
        return removed

    def _tree(self, digest: str) -> Tree:
        return Tree(digest, _as_stored(self.folder / to_hex(digest)), self._lasting)

    def _unpack(self, digest: str, entries: Iterable[Entry], shared_below: Collection[bytes]) -> Tree:
        folder = self.folder / to_hex(digest)
        remove_tree(folder)
        with atomic_folder(folder) as partial:
            staged = self._write(entries, partial, shared_below)
            fingerprint = fingerprint_of(staged)
            found = tree_digest(walk(staged))
            if found != digest:
                raise VerificationError(f"The tree {digest} was expected, but {found} was unpacked.")
        return self._admit(digest, fingerprint)

    def _write(
        self, entries: Iterable[Entry], folder: Path, shared_below: Collection[bytes] = (b"",)
    ) -> Path:
        if (shared := self._shared) is None:
            return write_tree(entries, folder)
        shared.folder.mkdir(parents=True, exist_ok=True)
        starts = tuple(os.path.join(os.fsencode(folder), each, b"") for each in shared_below)
        return write_tree(
            entries, folder, after_file=lambda path: shared.share(path) if path.startswith(starts) else None
        )

    def _admit(self, digest: str, fingerprint: Fingerprint) -> Tree:
        """Record a new tree as intact. `fingerprint` must have been taken before its digest was."""
        tree = self._tree(digest)
        self._stamp(tree, fingerprint)
        self._checked[digest] = tree
        return tree

    def _is_intact(self, tree: Tree) -> bool:
        try:
            fingerprint, stamp = fingerprint_of(tree.folder), _stamp_path(tree)
            stamped = stamp.read_bytes() if stamp.is_file() else b""
            if stamped == fingerprint.stamp:
                # The stamp's time is when the tree was last used.
                with contextlib.suppress(OSError):
                    os.utime(stamp)
                return True
            was_only_linked = (
                self._shared is not None
                and stamped.startswith(fingerprint.structure)
                and self._shared.are_checked(fingerprint.ctimes)
            )
            if not was_only_linked and tree_digest(walk(tree.folder)) != tree.digest:
                return False
        except (OSError, TreeError):
            return False
        if os.access(self.folder, os.W_OK):
            self._stamp(tree, fingerprint)
        return True

    def _stamp(self, tree: Tree, fingerprint: Fingerprint) -> None:
        write_atomically(_stamp_path(tree), fingerprint.stamp)
        if self._shared:
            self._shared.note_checked(fingerprint.ctimes)


def write_tree(
    entries: Iterable[Entry], folder: Path, *, after_file: Callable[[bytes], None] | None = None
) -> Path:
    """Write a whole tree into an empty folder on any disk, and return the path to read it by."""
    folder.mkdir(parents=True, exist_ok=True)
    stored = _as_stored(folder)
    kept = _with_aliases(entries) if isinstance(stored, AliasedPath) else entries
    write_entries(kept, folder, after_file=after_file)
    return stored


def _linked_and_added(base: Path, added: Iterable[Entry], target: Path, replacing: bool) -> Iterator[Entry]:
    """Yield two trees as one, to be written to `target`, less the files of `base` that it links there."""
    sides = (((each, True) for each in walk(base)), ((each, False) for each in added))
    previous = None
    for entry, is_of_base in heapq.merge(
        *(sides[::-1] if replacing else sides), key=lambda pair: order_key(pair[0].path)
    ):
        if previous and (
            entry.path == previous.path
            or (previous.kind is not Kind.FOLDER and entry.path.startswith(previous.path + b"/"))
        ):
            continue
        previous = entry
        # An alias depends on the names beside it, so it may differ between the two trees.
        if is_of_base and entry.kind.has_content and entry.size and not isinstance(base, AliasedPath):
            with contextlib.suppress(OSError):
                os.link(*(os.path.join(os.fsencode(each), entry.path) for each in (base, target)))
                continue
        yield entry


def ignores_case(folder: Path) -> bool:
    """Say whether a folder, whose name has a letter, is on a disk that ignores letter case."""
    try:
        return os.path.samestat(os.lstat(folder), os.lstat(folder.with_name(folder.name.swapcase())))
    except OSError:
        return False


def _as_stored(folder: Path) -> Path:
    return AliasedPath(folder) if ignores_case(folder) else folder


def _with_aliases(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Give an alias to each name that a Mac's disk would refuse, or would take for an earlier one."""
    folders, taken = {b"": b""}, set[tuple[bytes, str]]()
    for entry in entries:
        parent, _, name = entry.path.rpartition(b"/")
        # Such a disk also ignores how an accent is encoded, and takes only UTF-8.
        folded = unicodedata.normalize("NFD", name.decode(errors="replace")).casefold()
        if (parent, folded) in taken or "\ufffd" in folded or folded.startswith(ALIAS_PREFIX.decode()):
            name = alias_of(name)
        taken.add((parent, folded))
        stored = folders.get(parent, parent + b"/") + name
        if entry.kind is Kind.FOLDER:
            folders[entry.path] = stored + b"/"
        yield dataclasses.replace(entry, path=stored)


def _stamp_path(tree: Tree) -> Path:
    return tree.folder.with_suffix(".stamp")
