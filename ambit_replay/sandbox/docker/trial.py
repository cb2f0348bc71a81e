"""Whether an engine's overlays work, which depends on its kernel, its file system and its privileges."""

import dataclasses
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
# The kernel must honour the volume container's marks, and leave marks that it can read.
_PROGRAM = """
import posix
assert sorted(posix.listdir()) == ["hidden", "remade"] and not posix.listdir("hidden")
posix.unlink("remade/file"), posix.rmdir("remade"), posix.mkdir("remade")
"""


def overlays_work(run_overlaid: Callable[[Job], Outcome], python: Tree) -> bool:
    """Test whether overlays work, which depends on the engine's kernel, file system and privileges."""
    deleted: list[bytes] = []

    def capture(entries: Iterator[Entry]) -> None:
        deleted.extend(entry.path for entry in entries if entry.kind is Kind.DELETED)

    mount = Mount("/workspace", None, True, lambda: _LAID, capture)
    return _succeeds(run_overlaid, python, _PROGRAM, mount) and tuple(deleted) == _BASE


def ordered_copies_work(run: Callable[[Job], Outcome], python: Tree) -> bool:
    """Whether a folder of an overlay can be renamed, which a rootless engine does not allow."""
    mount = Mount("/workspace", writable=True, ordered=True)
    return _succeeds(run, python, "import posix; posix.rename('remade', 'renamed')", mount)


def _succeeds(run: Callable[[Job], Outcome], python: Tree, program: str, mount: Mount) -> bool:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_entries((file_entry(path, b"") for path in _BASE), folder)
        mounts = [dataclasses.replace(mount, tree=Tree(tree_digest(walk(folder)), folder))]
        try:
            return run(Job(python, ["/opt/env/bin/python", "-ISc", program], _LIMITS, mounts)).exit_code == 0
        except MachineError:
            return False
