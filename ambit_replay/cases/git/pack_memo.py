"""Keeps a repository's longest pack, which starts with the pack of each ancestor on its main line."""

import contextlib
import io
import itertools
import json
from array import array
from pathlib import Path
from typing import Self

from ambit_replay.cases.git.pack import PackTable, PackWriter
from ambit_replay.store.checked_files import open_checked, write_checked
from ambit_replay.store.files import file_lock


class PackMemo:
    """A file of a line of JSON, a pack's table and its records. With no path, it keeps nothing.

    One thread of one command has it at a time, so the others wait and then reuse the work.
    """

    def __init__(self, path: Path | None, cut: frozenset[str]) -> None:
        self._path, self._cut = path, sorted(cut)
        self._resources = contextlib.ExitStack()
        self._file: io.BufferedReader
        self._ids: list[str] = []
        # How many objects the pack of each commit has: as stored, and for the pack that is being made.
        self._stored: dict[str, int] = {}
        self._marks: dict[str, int] = {}
        self._restored = 0

    def __enter__(self) -> Self:
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as resources:
                resources.enter_context(file_lock(self._path.with_suffix(".lock")))
                if file := open_checked(self._path):
                    self._file = resources.enter_context(file)
                    self._read_heading()
                self._resources = resources.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._resources.close()

    def __contains__(self, commit_id: str) -> bool:
        return commit_id in self._stored

    def restore(self, commit_id: str, pack: PackWriter) -> None:
        """Fill an empty pack with the history of a commit that is kept here."""
        count = self._restored = self._stored[commit_id]
        table = PackTable.empty()
        for column in table:
            column.fromfile(self._file, len(self._ids))
            del column[count:]
        pack.fill(self._ids[:count], table, self._file)
        self._marks = {each: objects for each, objects in self._stored.items() if objects <= count}

    def mark(self, commit_id: str, pack: PackWriter) -> None:
        """Note that the pack so far is exactly the history of a commit."""
        self._marks[commit_id] = len(pack)

    def save(self, pack: PackWriter) -> None:
        """Keep an unfinished pack, if it is longer than the one here or shares little with it."""
        if self._path is None or (2 * self._restored > len(pack) and len(pack) <= len(self._ids)):
            return
        heading = json.dumps({"cut": self._cut, "marks": self._marks, "ids": pack.ids}).encode() + b"\n"
        write_checked(self._path, itertools.chain([heading], map(array.tobytes, pack.table), pack.records()))

    def _read_heading(self) -> None:
        heading = json.loads(self._file.readline())
        if heading["cut"] == self._cut:
            self._ids, self._stored = heading["ids"], heading["marks"]
