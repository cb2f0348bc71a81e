"""The workspace that an oracle sees: the candidate's changes, less those that could rig the judging."""

import heapq
import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

from ambit_replay.formats.oracle import OracleRules
from ambit_replay.oracles import runner_files
from ambit_replay.oracles.patterns import Patterns
from ambit_replay.sandbox.stage import Stage
from ambit_replay.store.trees import Entry, Kind, entry_below, order_key, printable_path, walk

OVERLAY_FOLDER = "workspace"
MAX_PATHS_LISTED = 1000
# A link into one of these, or to the root, could read the oracle on the candidate's behalf.
_PRIVATE_FOLDERS = (b"", b"oracle", b"verdict", b"proc", b"dev", b"sys")


class Guard:
    """Filters one answer. `set_aside` lists the changes that it left out."""

    def __init__(self, rules: OracleRules, stage: Stage, oracle_files: Path, *, runs_pytest: bool) -> None:
        self._stage = stage
        self._runs_pytest = runs_pytest
        overlay = entry_below(oracle_files, OVERLAY_FOLDER.encode())
        self._overlay_folder = (
            oracle_files / OVERLAY_FOLDER if overlay and overlay.kind is Kind.FOLDER else None
        )
        self._overlay = {entry.path: entry.kind is Kind.FOLDER for entry in self.overlay()}
        defaults = [*runner_files.PYTHON_HOOKS]
        if runs_pytest:
            defaults += [*runner_files.PYTEST_SETTINGS, *runner_files.oracle_test_folders(self._overlay)]
        self._defaults = Patterns(defaults)
        self._protected = Patterns(rules.protected)
        self._unprotected = Patterns(rules.unprotected)
        self._set_aside: dict[str, None] = {}

    @property
    def set_aside(self) -> tuple[str, ...]:
        return tuple(self._set_aside)

    def overlay(self) -> Iterator[Entry]:
        """The oracle's own files for the workspace."""
        return walk(self._overlay_folder) if self._overlay_folder else iter(())

    def workspace(self, changes: Iterable[Entry]) -> Iterator[Entry]:
        """The changes that stand, with the oracle's own files among them."""
        allowed = (entry for entry in self.allowed(changes) if entry.path not in self._overlay)
        return heapq.merge(allowed, self.overlay(), key=lambda entry: order_key(entry.path))

    def allowed(self, changes: Iterable[Entry]) -> Iterator[Entry]:
        refused = None
        for entry in changes:
            if refused is not None and entry.path.startswith(refused):
                continue
            if self._allows(entry):
                yield entry
            else:
                refused = entry.path + b"/"
                self._note(printable_path(entry.path))

    def output(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            if entry.kind is Kind.LINK and self._link_reaches_oracle(b"/output", entry):
                self._note(f"/output/{printable_path(entry.path)}")
            else:
                yield entry

    def _note(self, path: str) -> None:
        if len(self._set_aside) < MAX_PATHS_LISTED:
            self._set_aside[path] = None

    def _allows(self, entry: Entry) -> bool:
        path = entry.path
        if path in self._overlay:
            return self._overlay[path] and entry.kind is Kind.FOLDER
        if entry.kind is Kind.LINK and self._link_reaches_oracle(b"/workspace", entry):
            return False
        if self._unprotected.match(path):
            return True
        if self._protected.match(path) or self._defaults.match(path):
            return False
        stage = self._stage
        if self._runs_pytest and runner_files.shadows_installed_module(
            path, stage.root, stage.base, stage.variables
        ):
            return False
        return entry.kind is Kind.FOLDER or not self._covers_protected_path(path)

    def _covers_protected_path(self, path: bytes) -> bool:
        """Whether replacing or deleting this path would take a protected one with it."""
        original = entry_below(self._stage.base.folder, path) if self._protected else None
        if original is None or original.kind is not Kind.FOLDER:
            return False
        inside = walk(self._stage.base.folder / os.fsdecode(path))
        return any(self._protected.match(path + b"/" + entry.path) for entry in inside)

    def _link_reaches_oracle(self, mount: bytes, link: Entry) -> bool:
        names = [name for name in link.target.split(b"/") if name not in (b"", b".")]
        # Only a leading `..` means what it says: after another link, it could climb anywhere.
        if b".." in names[next((n for n, name in enumerate(names) if name != b".."), len(names)) :]:
            return True
        parent = posixpath.dirname(mount + b"/" + link.path)
        top, _, rest = posixpath.normpath(posixpath.join(parent, link.target)).lstrip(b"/").partition(b"/")
        if top == b"workspace":
            return rest in self._overlay or (not rest and bool(self._overlay))
        return top in _PRIVATE_FOLDERS
