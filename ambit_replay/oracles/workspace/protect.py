"""The workspace that an oracle sees: the candidate's changes, less those that could rig the judging."""

import heapq
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ambit_replay.formats.oracle import OracleRules
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.workspace.links import Links
from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.oracles.workspace.runner_files import PYTHON_HOOKS, RunnerFiles, oracle_test_folders
from ambit_replay.sandbox.case_setup import CaseSetup
from ambit_replay.store.trees.entries import Entry, Kind, Tree, entry_below, order_key, printable_path, walk

OVERLAY_FOLDER = "workspace"
MAX_PATHS_LISTED = 1000


class WorkspaceProtection:
    """Filters one answer. `set_aside` lists the changes that it left out."""

    def __init__(
        self,
        rules: OracleRules,
        stage: CaseSetup,
        files: Tree,
        answer: Answer,
        command: Sequence[str],
        *,
        runs_tests: bool,
    ) -> None:
        self._stage = stage
        self._runs_tests = runs_tests
        entry = entry_below(files.folder, OVERLAY_FOLDER.encode())
        is_folder = entry and entry.kind is Kind.FOLDER
        self._overlay_tree = Tree(files.digest, files.folder / OVERLAY_FOLDER) if is_folder else None
        self._overlay = {entry.path: entry.kind is Kind.FOLDER for entry in self.overlay()}
        self._links = Links(stage, self._overlay_tree, answer)
        defaults = [*PYTHON_HOOKS]
        self._runner = None
        if runs_tests or not _keeps_workspace_off_path(command, stage.variables):
            self._runner = RunnerFiles(command, stage.variables, stage.root, stage.base, self._overlay_tree)
        if runs_tests and self._runner:
            defaults += [*self._runner.patterns, *oracle_test_folders(self._overlay)]
        self._defaults = Patterns(defaults)
        self._protected = Patterns(rules.protected)
        self._unprotected = Patterns(rules.unprotected)
        self._set_aside: dict[str, None] = {}

    @property
    def set_aside(self) -> tuple[str, ...]:
        return tuple(self._set_aside)

    def overlay(self) -> Iterator[Entry]:
        """The oracle's own files for the workspace."""
        return walk(self._overlay_tree.folder) if self._overlay_tree else iter(())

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
        if self._is_protected(path) or self._stands_in_for_protected_module(entry):
            return False
        if self._runner and entry.kind is not Kind.DELETED and self._takes_over_runner(entry, self._runner):
            return False
        return entry.kind is Kind.FOLDER or not self._covers_protected_path(path)

    def _is_protected(self, path: bytes) -> bool:
        return self._protected.match(path) or self._defaults.match(path)

    def _stands_in_for_protected_module(self, entry: Entry) -> bool:
        """Python prefers a package or an extension to the source file of the same name."""
        folder, _, name = entry.path.rpartition(b"/")
        module, _, suffix = name.partition(b".")
        if not (suffix.endswith(b"so") or (not suffix and entry.kind in (Kind.FOLDER, Kind.LINK))):
            return False
        source = posixpath.join(folder, module + b".py")
        if source in self._overlay:
            return True
        is_kept = self._is_protected(source) and not self._unprotected.match(source)
        return is_kept and entry_below(self._stage.base.folder, source) is not None

    def _takes_over_runner(self, entry: Entry, runner: RunnerFiles) -> bool:
        if entry.kind is not Kind.LINK:
            return runner.shadows_module(entry.path)
        # A link can bring files in under names that were never checked.
        folder, _, name = entry.path.rpartition(b"/")
        ends = self._links.destinations(b"/workspace/" + entry.path, entry.target) or ()
        return (
            (self._runs_tests and any(end[:1] == (b"output",) for end in ends))
            or runner.is_on_search_path(entry.path)
            or runner.is_foreign(folder, name)
            or runner.shadows_module(entry.path)
        )

    def _covers_protected_path(self, path: bytes) -> bool:
        """Whether replacing or deleting this path would take a protected one with it."""
        original = entry_below(self._stage.base.folder, path) if self._protected else None
        if original is None or original.kind is not Kind.FOLDER:
            return False
        inside = walk(self._stage.base.folder / os.fsdecode(path))
        return any(self._protected.match(path + b"/" + entry.path) for entry in inside)

    def _link_reaches_oracle(self, mount: bytes, link: Entry) -> bool:
        ends = self._links.destinations(mount + b"/" + link.path, link.target)
        if ends is None or () in ends:
            return True
        inside = (b"/".join(end[1:]) for end in ends if end[0] == b"workspace")
        return any(path in self._overlay if path else self._overlay for path in inside)


def _keeps_workspace_off_path(command: Sequence[str], variables: Mapping[str, str]) -> bool:
    """`python -c`, `python -m` and whatever a shell script starts would import a candidate's `json.py`."""
    runs_own_script = len(command) > 1 and command[1].startswith("/oracle/")
    return (
        runs_own_script
        and posixpath.basename(command[0]).startswith("python")
        and "PYTHONPATH" not in variables
    )
