"""Builds the workspace that an oracle sees: the answer's changes, less those that would steer the judging."""

import dataclasses
import functools
import heapq
import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from ambit_replay.formats.oracle import OracleRules
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.workspace.links import Links
from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.oracles.workspace.project import holds_tests
from ambit_replay.oracles.workspace.runner_command import (
    MAX_SOURCE_BYTES,
    RunnerCommand,
    text_of,
    texts_in,
)
from ambit_replay.oracles.workspace.runner_files import RunnerFiles
from ambit_replay.oracles.workspace.runner_settings import restore_sections
from ambit_replay.sandbox.case_setup import CaseSetup
from ambit_replay.store.trees.entries import (
    Entry,
    Kind,
    Tree,
    entry_below,
    file_entry,
    order_key,
    path_below,
    printable_path,
    walk,
)

OVERLAY_FOLDER = "workspace"
MAX_PATHS_LISTED = 1000
# The options must fit in one environment variable.
_MAX_IGNORED_BYTES = 50_000


class WorkspaceProtection:
    """Filters one answer for one run of its oracle.

    A change is kept, set aside, or kept in part: a settings file gets the runner's sections back, and a file
    that is named like a test stays in place while pytest is told not to collect it.
    """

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
        self._rules, self._stage, self._answer = rules, stage, answer
        entry = entry_below(files.folder, OVERLAY_FOLDER.encode())
        is_folder = entry and entry.kind is Kind.FOLDER
        self._overlay_tree = Tree(files.digest, files.folder / OVERLAY_FOLDER) if is_folder else None
        self._overlay = {entry.path: entry.kind is Kind.FOLDER for entry in self.overlay()}
        self._links = Links(stage, self._overlay_tree, answer)
        self._protected, self._unprotected = Patterns(rules.protected), Patterns(rules.unprotected)
        scripts = texts_in(files, left_out=OVERLAY_FOLDER.encode())
        self._command = RunnerCommand(command, stage.variables, scripts, stage.base, self._overlay_tree)
        self._runner = None
        # A black-box oracle's runner sees none of the answer.
        if rules.isolation == "shared":
            self._runner = RunnerFiles(
                self._command,
                stage,
                self._overlay_tree,
                runs_tests=runs_tests,
                has_links=self._links.any_made,
            )
        self._set_aside: dict[str, None] = {}

    @property
    def set_aside(self) -> tuple[str, ...]:
        """The changes that have been left out so far, wholly or in part."""
        return tuple(self._set_aside)

    def has_anything_to_protect(self) -> bool:
        """Whether the oracle's workspace must differ from the answer's, or be out of its processes' reach."""
        may_hold_tests = (
            self._runner and self._runner.runs_tests and next(walk(self._stage.base.folder), None)
        )
        if self._overlay or self._protected or may_hold_tests:
            return True
        for _ in self.allowed(self._answer.workspace_changes()):
            pass
        return bool(self._set_aside)

    def with_ignored_files(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Add to the oracle's variables the options that keep pytest from collecting the answer's files."""
        if not self._ignored:
            return dict(variables)
        options = shlex.join(f"--ignore=/workspace/{path.decode()}" for path in self._ignored)
        return {**variables, "PYTEST_ADDOPTS": f"{variables.get('PYTEST_ADDOPTS', '')} {options}".strip()}

    def overlay(self) -> Iterator[Entry]:
        """Yield the oracle's own files for the workspace."""
        return walk(self._overlay_tree.folder) if self._overlay_tree else iter(())

    def workspace(self, changes: Iterable[Entry]) -> Iterator[Entry]:
        """Yield the changes that stand, with the oracle's own files among them."""
        allowed = (entry for entry in self.allowed(changes) if entry.path not in self._overlay)
        return heapq.merge(allowed, self.overlay(), key=lambda entry: order_key(entry.path))

    def allowed(self, changes: Iterable[Entry]) -> Iterator[Entry]:
        """Yield the changes that stand, and list the others in `set_aside`."""
        for entry, stands in self._sorted_out(changes):
            if stands and not self._would_be_run(entry) and (kept := self._with_runners_settings(entry)):
                yield kept
            else:
                self._note(printable_path(entry.path))

    def output(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Yield what the answer left in /output, but for links to the oracle's files."""
        for entry in entries:
            if entry.kind is Kind.LINK and self._link_reaches_oracle(b"/output", entry):
                self._note(f"/output/{printable_path(entry.path)}")
            else:
                yield entry

    def _note(self, path: str) -> None:
        if len(self._set_aside) < MAX_PATHS_LISTED:
            self._set_aside[path] = None

    def _sorted_out(self, changes: Iterable[Entry]) -> Iterator[tuple[Entry, bool]]:
        """Yield each change and whether its path allows it. What is in a refused folder is left out."""
        refused = None
        for entry in changes:
            if refused is not None and entry.path.startswith(refused):
                continue
            if self._allows(entry):
                yield entry, True
            elif not self._changes_no_content(entry):
                refused = entry.path + b"/"
                yield entry, False

    def _changes_no_content(self, entry: Entry) -> bool:
        original = entry_below(self._stage.base.folder, entry.path)
        return original is not None and original.kind is entry.kind is Kind.FOLDER

    def _allows(self, entry: Entry) -> bool:
        path = entry.path
        if path in self._overlay:
            return self._overlay[path] and entry.kind is Kind.FOLDER
        if entry.kind is Kind.LINK and self._link_reaches_oracle(b"/workspace", entry):
            return False
        if self._unprotected.match(path):
            return True
        if self._protected.match(path) or self._stands_in_for_protected_module(entry):
            return False
        if self._runner and self._steers(entry, self._runner):
            return False
        return entry.kind is Kind.FOLDER or not self._covers_protected_path(path)

    def _steers(self, entry: Entry, runner: RunnerFiles) -> bool:
        if runner.is_restored(entry.path):
            return True
        if entry.kind is Kind.DELETED:
            return False
        if entry.kind is Kind.LINK and runner.runs_tests:
            ends = self._links.destinations(b"/workspace/" + entry.path, entry.target) or ()
            if any(end[:1] == (b"output",) for end in ends):
                return True
        if runner.takes_over(entry):
            return True
        return runner.shadows_module(entry.path) and not self._is_asked_for(entry.path)

    def _is_asked_for(self, path: bytes) -> bool:
        """Whether the task or the oracle names a file, which is then the answer even if it hides a module."""
        name = re.compile(rf"(?<![\w/.-])(/workspace/|\./)?{re.escape(os.fsdecode(path))}(?!\w)")
        texts = chain(self._rules.deliverables or (), texts_in(self._stage.input), [self._command.text])
        return any(map(name.search, texts))

    def _stands_in_for_protected_module(self, entry: Entry) -> bool:
        """Python prefers a package, an extension or cached bytecode to the source file of the same name."""
        folder, _, name = entry.path.rpartition(b"/")
        module, _, suffix = name.partition(b".")
        if entry.kind is Kind.DELETED:
            return False
        if name == b"__pycache__" and entry.kind is Kind.LINK:
            return True
        if posixpath.basename(folder) == b"__pycache__":
            folder = posixpath.dirname(folder)
        elif not (suffix.endswith(b"so") or (not suffix and entry.kind in (Kind.FOLDER, Kind.LINK))):
            return False
        source = posixpath.join(folder, module + b".py")
        if source in self._overlay:
            return True
        is_kept = self._protected.match(source) or bool(self._runner and self._runner.is_restored(source))
        is_kept = is_kept and not self._unprotected.match(source)
        return is_kept and entry_below(self._stage.base.folder, source) is not None

    def _with_runners_settings(self, entry: Entry) -> Entry | None:
        """Return a change with the runner's sections as the base has them, or None if that cannot be done."""
        tools = self._runner.tools_in(entry.path) if self._runner else ()
        if not tools or entry.kind is Kind.FOLDER or self._unprotected.match(entry.path):
            return entry
        original = entry_below(self._stage.base.folder, entry.path)
        sides = [each for each in (original, entry) if each and each.kind is not Kind.DELETED]
        if not all(each.kind.has_content and each.size <= MAX_SOURCE_BYTES for each in sides):
            return None
        changed = b"".join(entry.chunks)
        restored = restore_sections(entry.path, b"".join(original.chunks if original else ()), changed, tools)
        if restored is None:
            return None
        if restored == changed:
            return dataclasses.replace(entry, chunks=(changed,))
        self._note(f"{printable_path(entry.path)} (the test runner's settings only)")
        return file_entry(entry.path, restored)

    def _would_be_run(self, entry: Entry) -> bool:
        """Whether the runner would collect a new file that it could not be told to ignore."""
        if not self._may_be_collected(entry) or self._to_ignore(entry.path) in self._ignored:
            return False
        if entry.kind is Kind.LINK:
            return bool(self._runner and self._runner.is_named_as_test(entry.path))
        return entry_below(self._stage.base.folder, entry.path) is None and (
            entry.path.endswith(b".py") or self._holds_doctest(entry)
        )

    def _holds_doctest(self, entry: Entry) -> bool:
        if entry.size > MAX_SOURCE_BYTES:
            return False
        entry.chunks = (b"".join(entry.chunks),)
        return holds_tests(entry.path, text_of(entry))

    def _may_be_collected(self, entry: Entry) -> bool:
        is_collected = self._runner is not None and self._runner.may_be_collected(entry)
        return is_collected and entry.path not in self._overlay and not self._unprotected.match(entry.path)

    @functools.cached_property
    def _ignored(self) -> dict[bytes, None]:
        """The paths that pytest is told to pass over, in order."""
        ignored: dict[bytes, None] = {}
        if not (self._runner and self._runner.runs_tests and self._command.obeys_ignore):
            return ignored
        room = _MAX_IGNORED_BYTES
        for entry, stands in self._sorted_out(self._answer.workspace_changes()):
            if not (stands and self._may_be_collected(entry)):
                continue
            if holds_tests(entry.path, text_of(entry)):
                self._note(f"{printable_path(entry.path)} (kept, but not run as a test)")
            path = self._to_ignore(entry.path)
            cost = len(shlex.quote(f"--ignore=/workspace/{printable_path(path)} "))
            if path not in ignored and cost <= room and printable_path(path).encode() == path:
                ignored[path], room = None, room - cost
        return ignored

    def _to_ignore(self, path: bytes) -> bytes:
        """Return the topmost new folder that holds a path, so that one option covers a whole new tree."""
        names = path.split(b"/")
        folders = (b"/".join(names[:depth]) for depth in range(1, len(names)))
        new = (
            each
            for each in folders
            if each not in self._overlay and not entry_below(self._stage.base.folder, each)
        )
        # What is unprotected may be anywhere in that folder, and must be collected.
        return path if self._unprotected else next(new, path)

    def _covers_protected_path(self, path: bytes) -> bool:
        """Whether replacing or deleting this path would take a protected one with it."""
        original = entry_below(self._stage.base.folder, path) if self._protected else None
        if original is None or original.kind is not Kind.FOLDER:
            return False
        inside = walk(path_below(self._stage.base.folder, path))
        return any(self._protected.match(path + b"/" + entry.path) for entry in inside)

    def _link_reaches_oracle(self, mount: bytes, link: Entry) -> bool:
        ends = self._links.destinations(mount + b"/" + link.path, link.target)
        if ends is None or () in ends:
            return True
        inside = (b"/".join(end[1:]) for end in ends if end[0] == b"workspace")
        return any(path in self._overlay if path else self._overlay for path in inside)
