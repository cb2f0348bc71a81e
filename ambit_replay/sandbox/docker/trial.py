"""Whether an engine's overlays work, which depends on its kernel, its file system and its privileges."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.base import Job, Limits, Mount, Outcome
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.entries import Entry, Kind, Tree, file_entry, walk, write_entries

_LIMITS = Limits(seconds=120, memory=2**28, processes=16, output=2**16, disk=2**20)
_BASE = (b"gone", b"hidden/file", b"remade/file")
_LAID = (Entry(b"hidden", Kind.DELETED), Entry(b"hidden", Kind.FOLDER), Entry(b"gone", Kind.DELETED))
# The kernel must honour the keeper's marks, and leave marks that the keeper can read.
_PROGRAM = """
import posix
assert sorted(posix.listdir()) == ["hidden", "remade"] and not posix.listdir("hidden")
posix.unlink("remade/file"), posix.rmdir("remade"), posix.mkdir("remade")
"""


def overlays_work(run_overlaid: Callable[[Job], Outcome], python: Tree) -> bool:
    deleted: list[bytes] = []

    def capture(entries: Iterator[Entry]) -> None:
        deleted.extend(entry.path for entry in entries if entry.kind is Kind.DELETED)

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_entries((file_entry(path, b"") for path in _BASE), folder)
        mount = Mount("/workspace", Tree(tree_digest(walk(folder)), folder), True, lambda: _LAID, capture)
        try:
            outcome = run_overlaid(Job(python, ["/opt/env/bin/python", "-ISc", _PROGRAM], _LIMITS, [mount]))
        except MachineError:
            return False
    return outcome.exit_code == 0 and tuple(deleted) == _BASE
