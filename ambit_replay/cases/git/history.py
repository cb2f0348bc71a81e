"""Packs all that a commit reaches, and remembers the work so that a neighbouring commit need not repeat it.

The order of the objects and the choice of each delta are part of a case's id, and must never change.
"""

import contextlib
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path

from ambit_replay.cases.git import objects
from ambit_replay.cases.git.pack import PackedObject, PackWriter, pack_object
from ambit_replay.cases.git.repository import GitRepository
from ambit_replay.errors import InputError, MachineError
from ambit_replay.store.files import file_lock

MAX_PACK_BYTES = 8 * 2**30
_LONGEST_CHAIN = 50
_MAX_DELTA_BYTES = 16 * 2**20
_MAX_RECENT_BYTES = 128 * 2**20
_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS packed (key TEXT PRIMARY KEY, heading BLOB, stream BLOB, links BLOB, crc INTEGER);
"""

# An object's kind and its path, which together choose the object that it may be a delta of.
_Place = tuple[str, bytes]


def pack_history(
    repository: GitRepository, commit_id: str, cut: frozenset[str], pack: PackWriter, memo: Path | None
) -> None:
    """Add a commit's history to a pack. `memo` is a file that keeps the packed objects for next time."""
    with _opened(memo) as database:
        _HistoryPacker(repository, pack, database).add_history(commit_id, cut)


@contextlib.contextmanager
def _opened(memo: Path | None) -> Iterator[sqlite3.Connection | None]:
    if memo is None:
        yield None
        return
    memo.parent.mkdir(parents=True, exist_ok=True)
    with file_lock(memo.with_suffix(".lock")):
        try:
            with contextlib.closing(sqlite3.connect(memo)) as database:
                database.executescript(_SCHEMA)
                try:
                    yield database
                finally:
                    database.commit()
        except sqlite3.DatabaseError as error:
            memo.unlink(missing_ok=True)
            raise MachineError(
                f"The packed history in {memo} could not be used ({error}), and was removed.",
                "Check that the disk has space, and repeat the command.",
            ) from None


class _HistoryPacker:
    def __init__(
        self, repository: GitRepository, pack: PackWriter, database: sqlite3.Connection | None
    ) -> None:
        self._repository, self._pack, self._database = repository, pack, database
        # The version that was packed last at each place, and how many deltas it may rest on.
        self._latest: dict[_Place, tuple[str, int]] = {}
        self._recent: dict[str, bytes] = {}
        self._recent_bytes = 0

    def add_history(self, commit_id: str, cut: frozenset[str]) -> None:
        for _, commit in self._repository.ancestry(commit_id, cut, self._add_commit):
            pending = [("tree", b"", commit.tree)]
            while pending:
                kind, path, object_id = pending.pop()
                if object_id in self._pack:
                    continue
                links = self._add(object_id, (kind, path))
                pending += [
                    (
                        "tree" if item.mode == objects.FOLDER else "blob",
                        path + b"/" + item.name,
                        item.object_id,
                    )
                    for item in objects.parse_tree(links, len(object_id) // 2)
                    if item.mode != objects.SUBMODULE
                ]
                if self._pack.size > MAX_PACK_BYTES:
                    raise InputError(
                        f"The history of {self._repository.label} is past the limit "
                        f"of {MAX_PACK_BYTES} bytes.",
                        "Use a shallow clone, or leave the history out.",
                    )

    def _add_commit(self, commit_id: str) -> objects.Commit:
        packed, content = self._recall(commit_id, "commit", "") or self._encode(commit_id, "commit", "")[:2]
        self._pack.add(commit_id, packed)
        try:
            return objects.parse_commit(content)
        except ValueError:
            raise self._repository.damaged(commit_id) from None

    def _add(self, object_id: str, place: _Place) -> bytes:
        """Pack a tree or a blob, and return those of a tree's items that may not be in the pack yet."""
        like, chain = self._latest.get(place, ("", _LONGEST_CHAIN))
        like = like if chain < _LONGEST_CHAIN else ""
        if recalled := self._recall(object_id, place[0], like):
            packed, links = recalled
        else:
            packed, links, like = self._encode(object_id, place[0], like)
        self._pack.add(object_id, packed, like)
        self._latest[place] = (object_id, chain + 1 if like else 0)
        return links

    def _recall(self, object_id: str, kind: str, like: str) -> tuple[PackedObject, bytes] | None:
        if self._database is None:
            return None
        key = f"{object_id} {kind} {like}"
        row = self._database.execute("SELECT * FROM packed WHERE key = ?", (key,)).fetchone()
        return (PackedObject(*row[1:3]), row[3]) if row and row[4] == _checksum(*row[:4]) else None

    def _encode(self, object_id: str, kind: str, like: str) -> tuple[PackedObject, bytes, str]:
        """Return the packed object, what it leads to, and `like` unless it is too large for a delta."""
        content = self._repository.read(object_id, kind)
        is_small = len(content) <= _MAX_DELTA_BYTES
        like = like if is_small else ""
        source = self._take_recent(like, kind) if like else None
        packed, links = pack_object(kind, content, source), content if kind == "commit" else b""
        if kind == "tree":
            try:
                # All that the tree before it holds has been packed.
                links = objects.items_missing_from(source or b"", content, len(object_id) // 2)
            except ValueError:
                raise self._repository.damaged(object_id) from None
        if is_small and kind != "commit":
            self._keep_recent(object_id, content)
        if is_small and self._database:
            row = (f"{object_id} {kind} {like}", *packed, links)
            self._database.execute("REPLACE INTO packed VALUES (?, ?, ?, ?, ?)", (*row, _checksum(*row)))
        return packed, links, like

    def _keep_recent(self, object_id: str, content: bytes) -> None:
        if self._recent_bytes > _MAX_RECENT_BYTES:
            self._recent, self._recent_bytes = {}, 0
        self._recent[object_id] = content
        self._recent_bytes += len(content)

    def _take_recent(self, object_id: str, kind: str) -> bytes:
        """An object is the source of one delta at most, so it is forgotten here."""
        if object_id not in self._recent:
            return self._repository.read(object_id, kind)
        content = self._recent.pop(object_id)
        self._recent_bytes -= len(content)
        return content


def _checksum(key: str, *parts: bytes) -> int:
    return zlib.crc32(b"".join([key.encode(), *parts]))
