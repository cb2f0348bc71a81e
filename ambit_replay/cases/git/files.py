"""A commit's files, as they were committed, with its submodules and LFS objects vendored."""

import contextlib
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.cases.git import objects
from ambit_replay.cases.git.objects import TreeItem
from ambit_replay.cases.git.repository import MAX_EXPECTED, GitRepository
from ambit_replay.errors import InputError
from ambit_replay.store.trees.archives import MAX_TREE_BYTES
from ambit_replay.store.trees.entries import (
    MAX_ENTRIES,
    MAX_PATH_BYTES,
    Entry,
    Kind,
    entry_at,
    printable_path,
)

_MAX_DEPTH = 200
_HOLDING_OTHERS = (objects.FOLDER, objects.SUBMODULE)
_POINTER = re.compile(rb"version \S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n")
MAX_POINTER_BYTES = 1024
# Every name that some file system takes for `.`, `..` or `.git`.
_FORBIDDEN_NAME = re.compile(rb"(?is)\.\.?|\.git[. ]*|git~1|.*/.*")


@dataclass(frozen=True)
class Checked:
    """One entry of a checked-out commit.

    `item` is what the commit itself lists at the entry's path, which is nothing inside a submodule.
    """

    entry: Entry
    item: TreeItem | None
    from_lfs: bool = False


def require_within_limits(repository: GitRepository, commit_id: str) -> None:
    """Refuse a commit that has too many files or bytes.

    A tree may name one subtree many times, so a tiny repository can hold an endless checkout.
    """

    @functools.cache
    def measure(mode: int, object_id: str, depth: int) -> tuple[int, int]:
        if mode == objects.SUBMODULE or depth > _MAX_DEPTH + 1:
            return 1, 0
        if mode != objects.FOLDER:
            return 1, len(repository.read(object_id, "blob"))
        items = _reading_ahead(repository, repository.tree(object_id))
        inner = [measure(item.mode, item.object_id, depth + 1) for item in items]
        return 1 + sum(count for count, _ in inner), sum(size for _, size in inner)

    count, size = measure(objects.FOLDER, repository.commit(commit_id).tree, 0)
    if count > MAX_ENTRIES or size > MAX_TREE_BYTES:
        raise InputError(
            f"{repository.label} has more than {MAX_ENTRIES} files or {MAX_TREE_BYTES} bytes at {commit_id}.",
            "Choose another commit.",
        )


def checked_out(repository: GitRepository, commit_id: str, prefix: bytes = b"") -> Iterator[Checked]:
    """Yield a commit's files in tree order. No filter or attribute changes a file or leaves one out."""
    root = repository.commit(commit_id).tree
    for count, checked in enumerate(_Checkout(repository, root, prefix).below(root, prefix, False)):
        if count >= MAX_ENTRIES:
            raise InputError(f"{repository.label} has more than {MAX_ENTRIES} files at {commit_id}.")
        yield checked


def lfs_digest(content: bytes) -> str | None:
    """Return the digest that a Git LFS pointer names, or None if `content` is not a pointer."""
    pointer = len(content) < MAX_POINTER_BYTES and _POINTER.fullmatch(content)
    return pointer[1].decode() if pointer else None


def lfs_object(common_folder: Path, digest: str) -> Entry | None:
    """Return a repository's copy of a Git LFS object, if it has an intact one."""
    stored = common_folder / "lfs" / "objects" / digest[:2] / digest[2:4] / digest
    if not stored.is_file():
        return None
    with stored.open("rb") as file:
        is_intact = hashlib.file_digest(file, "sha256").hexdigest() == digest
    return entry_at(b"", os.fsencode(stored.resolve())) if is_intact else None


def _reading_ahead(repository: GitRepository, items: Sequence[TreeItem]) -> Iterator[TreeItem]:
    """Yield a tree's items, having asked git for each run of files at once."""
    for is_file, run in itertools.groupby(items, lambda item: item.mode not in _HOLDING_OTHERS):
        while some := list(itertools.islice(run, MAX_EXPECTED)):
            if is_file:
                repository.expect([item.object_id for item in some])
            yield from some


@dataclass
class _Checkout:
    repository: GitRepository
    root: str
    # Where this repository's top is in the whole tree.
    prefix: bytes

    def below(self, tree_id: str, folder: bytes, uses_lfs: bool) -> Iterator[Checked]:
        items = sorted(self.repository.tree(tree_id), key=lambda item: item.name)
        uses_lfs = uses_lfs or b"filter=lfs" in self._content_of(items, b".gitattributes")
        for number, item in enumerate(_reading_ahead(self.repository, items)):
            path = folder + item.name
            is_repeated = number > 0 and item.name == items[number - 1].name
            too_long = len(path) > MAX_PATH_BYTES or path.count(b"/") > _MAX_DEPTH
            if is_repeated or too_long or _FORBIDDEN_NAME.fullmatch(item.name):
                raise InputError(
                    f"{self.repository.label} has a path that cannot be checked out safely: "
                    f"{printable_path(path)!r}.",
                    "Choose another commit.",
                )
            if item.mode == objects.FOLDER:
                yield Checked(Entry(path, Kind.FOLDER), item)
                yield from self.below(item.object_id, path + b"/", uses_lfs)
            elif item.mode == objects.SUBMODULE:
                yield Checked(Entry(path, Kind.FOLDER), item)
                yield from self._submodule(path, item.object_id)
            else:
                yield self._file(path, item, uses_lfs)

    def _content_of(self, items: list[TreeItem], name: bytes) -> bytes:
        files = [
            item for item in items if item.name == name and item.mode in (objects.FILE, objects.EXECUTABLE)
        ]
        return self.repository.read(files[0].object_id, "blob") if files else b""

    def _file(self, path: bytes, item: TreeItem, uses_lfs: bool) -> Checked:
        content = self.repository.read(item.object_id, "blob")
        if item.mode == objects.LINK:
            if not 0 < len(content) <= MAX_PATH_BYTES or b"\0" in content:
                raise InputError(
                    f"The link {printable_path(path)} in {self.repository.label} has no usable target."
                )
            return Checked(Entry(path, Kind.LINK, target=content), item)
        kind = Kind.EXECUTABLE if item.mode == objects.EXECUTABLE else Kind.FILE
        if not (digest := uses_lfs and lfs_digest(content)):
            return Checked(Entry(path, kind, len(content), chunks=(content,)), item)
        if stored := lfs_object(self.repository.common_folder, digest):
            return Checked(Entry(path, kind, stored.size, chunks=stored.chunks), item, from_lfs=True)
        raise InputError(
            f"{printable_path(path)} is kept in Git LFS, and {self.repository.label} "
            "has no intact copy of it.",
            "Run `git lfs fetch --all` in a clone on this machine, and name that clone.",
        )

    def _submodule(self, path: bytes, commit_id: str) -> Iterator[Checked]:
        """Yield a submodule's files, without its `.git`, which holds its later history."""
        for place in self._submodule_places(path.removeprefix(self.prefix)):
            with contextlib.ExitStack() as stack:
                try:
                    inner = stack.enter_context(GitRepository(place))
                except InputError:
                    continue
                if inner.find(commit_id):
                    for checked in checked_out(inner, commit_id, path + b"/"):
                        yield Checked(checked.entry, None)
                    return
        raise InputError(
            f"The submodule {printable_path(path)} is at {commit_id}, "
            f"which {self.repository.label} does not have.",
            "Run `git submodule update --init --recursive` at that commit in a clone on this machine, "
            "and name that clone. No address in .gitmodules is fetched for you.",
        )

    def _submodule_places(self, path: bytes) -> list[Path]:
        listing = self._content_of(self.repository.tree(self.root), b".gitmodules")
        names = re.findall(
            rb'\[submodule "(.*)"\][^\[]*?path *= *"?%b"?\s*$' % re.escape(path), listing, re.M
        )
        usable = [
            name for name in (*names, path) if not {b"", b".."} & set(name.split(b"/")) and b"\0" not in name
        ]
        stores = (self.repository.git_folder, self.repository.common_folder)
        places = [store / "modules" / os.fsdecode(name) for store in stores for name in usable]
        return [place for place in (*places, self.repository.path / os.fsdecode(path)) if place.is_dir()]
