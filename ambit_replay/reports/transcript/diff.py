"""What a run changed, as diffs that a person can read. All text is raw: escape it to show it."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from ambit_replay.store.trees.entries import PLAIN_MODES, Entry, Kind, order_key, printable_path

MAX_FILES = 1000
MAX_INSTALLED = 20_000
MAX_FILE_BYTES = 2**20
MAX_TOTAL_BYTES = 32 * 2**20
# Comparing can take the product of two lengths, and the candidate chooses one.
_MAX_LINE_PAIRS = 25_000_000
_CACHES = {b"__pycache__", b".pytest_cache", b".mypy_cache", b".ruff_cache"}
_INSTALLED = re.compile(
    rb"usr/(?!local(/|$))|opt/env/|var/(cache|lib/apt|lib/dpkg)/"
    rb"|(.*/)?(\.cache|site-packages|dist-packages|node_modules)/"
)


@dataclass(frozen=True)
class FileChange:
    """The change to one file.

    A file is "written" where the base is not at hand. `note` says what `diff` cannot.
    """

    path: str
    change: Literal["added", "changed", "deleted", "written"]
    diff: str
    note: str = ""


@dataclass(frozen=True)
class TreeDiff:
    """The changes to one folder.

    `caches` counts the changes in folders such as `__pycache__`, and `left_out` those past the limit.
    `installed` are the paths in folders that package managers fill, which are named but not shown.
    """

    files: tuple[FileChange, ...]
    caches: int = 0
    left_out: int = 0
    installed: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Version:
    kind: Kind
    # None, with a note, for what is not shown as text.
    text: str | None = ""
    note: str = ""
    # Its mode and owner where they are not the usual ones, and whether it is hard linked.
    attributes: tuple[str, ...] = ()


class _Reader:
    def __init__(self) -> None:
        self._room = MAX_TOTAL_BYTES

    def version(self, entry: Entry) -> _Version:
        attributes = [f"mode {entry.mode:03o}"] if entry.mode != PLAIN_MODES.get(entry.kind, 0) else []
        if any(entry.owner):
            attributes.append("owner {}:{}".format(*entry.owner))
        if entry.attributes and entry.attributes.link_group:
            attributes.append("a hard link")
        return replace(self._content(entry), attributes=tuple(attributes))

    def _content(self, entry: Entry) -> _Version:
        if entry.kind is Kind.PIPE:
            return _Version(entry.kind, None, "a named pipe")
        if entry.kind is Kind.LINK:
            return _Version(entry.kind, None, f"a link to {printable_path(entry.target)}")
        if entry.kind is Kind.FOLDER:
            return _Version(entry.kind, None, "a folder")
        if entry.size > min(MAX_FILE_BYTES, self._room):
            return _Version(entry.kind, None, f"{entry.size} bytes, too large to show")
        self._room -= entry.size
        content = b"".join(entry.chunks)
        if b"\0" in content:
            return _Version(entry.kind, None, f"{entry.size} bytes, not text")
        return _Version(entry.kind, content.decode(errors="backslashreplace"))


def diff_changes(
    changes: Iterable[Entry],
    base: Iterable[Entry] | None,
    is_installed: Callable[[bytes], bool] = lambda path: False,
) -> TreeDiff:
    """Describe a run's changes as diffs.

    `changes` are a run's workspace, or its output over an empty base. None is a base not at hand.
    """
    reader, caches, left_out = _Reader(), 0, 0
    new: dict[bytes, _Version] = {}
    installed: list[str] = []
    for entry in changes:
        if _is_cache(entry.path):
            caches += 1
        elif is_installed(entry.path):
            if entry.kind is not Kind.FOLDER:
                installed.append(printable_path(entry.path))
        elif len(new) < MAX_FILES:
            new[entry.path] = reader.version(entry)
        else:
            left_out += 1
    old: dict[bytes, _Version] = {}
    for entry in base if base is not None and new else ():
        if entry.path in new:
            old[entry.path] = reader.version(entry)
    holders = {path.rpartition(b"/")[0] for path in new}
    files = (
        _file_change(printable_path(path), old.get(path), new[path], base is not None)
        for path in sorted(new, key=order_key)
        if path not in holders or path in old or new[path].attributes
    )
    left_out += len(installed[MAX_INSTALLED:])
    return TreeDiff(tuple(files), caches, left_out, tuple(installed[:MAX_INSTALLED]))


def is_installed(path: bytes) -> bool:
    """Whether a path of a machine is in a folder that package managers fill, by the thousand."""
    return _INSTALLED.match(path) is not None


def _is_cache(path: bytes) -> bool:
    return not _CACHES.isdisjoint(path.split(b"/"))


def _file_change(path: str, old: _Version | None, new: _Version, has_base: bool) -> FileChange:
    before = old.text if old else ""
    diff = "" if before is None or new.text is None else "\n".join(_hunks(before, new.text))
    if new.kind is Kind.DELETED:
        return FileChange(path, "deleted", diff, old.note if old else "")
    notes = [new.note, *new.attributes]
    if old is None:
        return FileChange(path, "added" if has_base else "written", diff, "; ".join(filter(None, notes)))
    if old.note and not old.kind is new.kind is Kind.FOLDER:
        notes.append(f"it was {old.note}")
    if {old.kind, new.kind} == {Kind.FILE, Kind.EXECUTABLE}:
        notes.append("now executable" if new.kind is Kind.EXECUTABLE else "no longer executable")
    return FileChange(path, "changed", diff, "; ".join(filter(None, notes)))


def _hunks(before: str, after: str) -> Iterator[str]:
    old, new = _lines(before), _lines(after)
    if len(old) * len(new) > _MAX_LINE_PAIRS:
        yield from _one_hunk(old, new)
    else:
        yield from list(difflib.unified_diff(old, new, lineterm=""))[2:]


def _one_hunk(old: list[str], new: list[str]) -> Iterator[str]:
    """All that lies between the first difference and the last."""
    start, end, shortest = 0, 0, min(len(old), len(new))
    while start < shortest and old[start] == new[start]:
        start += 1
    while end < shortest - start and old[-1 - end] == new[-1 - end]:
        end += 1
    removed, added = old[start : len(old) - end], new[start : len(new) - end]
    if removed or added:
        yield f"@@ -{start + bool(removed)},{len(removed)} +{start + bool(added)},{len(added)} @@"
        yield from (f"-{line}" for line in removed)
        yield from (f"+{line}" for line in added)


def _lines(text: str) -> list[str]:
    *lines, last = text.split("\n")
    return [*lines, f"{last}\n\\ No newline at end of file"] if last else lines
