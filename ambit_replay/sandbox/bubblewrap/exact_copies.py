"""Copies of the trees that cannot be mounted where they lie, because their disk ignores letter case."""

import contextlib
import dataclasses
import os
import tempfile
import threading
from pathlib import Path

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.base import Job
from ambit_replay.store.files import partial_path
from ambit_replay.store.scratch import scratch_folder
from ambit_replay.store.trees.entries import AliasedPath, Tree, walk, write_entries
from ambit_replay.store.trees.unpacked import ignores_case


class ExactCopies:
    """Copies each such tree once into a private temporary folder, which lasts until this is closed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._resources = contextlib.ExitStack()
        self._folder: Path | None = None
        self._copies: dict[Tree, Tree] = {}

    def in_place_of_aliased(self, job: Job) -> Job:
        """Return the job with trees that can be mounted."""
        mounts = [dataclasses.replace(each, tree=each.tree and self.exact(each.tree)) for each in job.mounts]
        return dataclasses.replace(job, root=self.exact(job.root), mounts=mounts)

    def close(self) -> None:
        self._resources.close()

    def exact(self, tree: Tree) -> Tree:
        """Return a tree that can be mounted."""
        if not isinstance(tree.folder, AliasedPath):
            return tree
        with self._lock:
            if tree not in self._copies:
                copy = self._new_folder()
                write_entries(walk(tree.folder), copy)
                self._copies[tree] = Tree(tree.digest, copy)
            return self._copies[tree]

    def _new_folder(self) -> Path:
        if self._folder is None:
            self._folder = self._resources.enter_context(scratch_folder(_own_temporary_folder()))
        folder = partial_path(self._folder)
        folder.mkdir()
        if ignores_case(folder):
            raise MachineError(
                f"bubblewrap needs a case-sensitive disk, and {tempfile.gettempdir()} ignores letter case.",
                "Set TMPDIR to a folder on a case-sensitive disk, or use --sandbox docker.",
            )
        return folder


def _own_temporary_folder() -> Path:
    """Return a folder with a fixed name, so that a later command finds what a killed one left."""
    folder = Path(tempfile.gettempdir(), f"ambit-replay-trees-{os.geteuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise MachineError(f"{folder} is not a private folder of yours.", "Set TMPDIR to another folder.")
    return folder
