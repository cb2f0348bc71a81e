"""Splits a change in two: the tests, which become the oracle, and the rest, which is the answer."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.authoring.history.event import SourceEvent
from ambit_replay.authoring.history.snapshot import MAX_TEXT_BYTES
from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.oracles.workspace.protect import OVERLAY_FOLDER
from ambit_replay.store.trees.entries import Entry, Kind, file_entry, write_entries

PYTEST_MODULES = ("test_*.py", "*_test.py", "test.py", "tests.py")
_TEST_NAMES = (
    *PYTEST_MODULES,
    *("conftest.py", "*_test.go", "*.test.*", "*.spec.*", "*_spec.rb", "*_test.rb"),
    *("tests", "__tests__", "__snapshots__", "testdata", "test_data"),
)
# A package of one of these names may be part of the product, as `numpy.testing` is.
_MAYBE_TEST_FOLDERS = ("test", "testing", "spec")
_BY_PRODUCTS = Patterns(["PKG-INFO", "*.egg-info", "__pycache__"])
# In a UTF-8 locale, `read` takes the delimiter after a stray byte for part of a character.
_DELETE = """\
set -eu
while LC_ALL=C IFS= read -r -d '' path; do rm -rf -- "./$path"; done < "${0%/*}/deleted"
"""
_COPY = (
    "if [ -d /candidate/files ]; then cp -RPT --preserve=mode --remove-destination /candidate/files .; fi\n"
)
# Goes before the test command where the fix deletes files of the tests, which an overlay cannot do.
WITHOUT_DELETED_TESTS = ["bash", "/oracle/without-deleted.sh"]


class TestFiles:
    """Which of a project's paths belong to its tests."""

    def __init__(self, paths: Collection[str], extra: Sequence[str], project: str = "") -> None:
        """`paths` are files of the project, from its own top, and `extra` are the author's patterns."""
        folders = {folder for path in paths for folder in _test_folders_above(path)}
        self._given = [*("/" + glob.escape(folder) for folder in sorted(folders)), *extra]
        self._in_use = [
            name for name in _TEST_NAMES if any(map(Patterns([name]).match, map(os.fsencode, paths)))
        ]
        self._patterns = Patterns([*self._in_use, *self._given])
        self._project = project

    @classmethod
    def of(cls, event: SourceEvent, extra: Sequence[str]) -> "TestFiles":
        paths = [*event.before.below(event.project).files, *event.after.below(event.project).files]
        return cls(paths, extra, event.project)

    def among(self, paths: Iterable[str]) -> list[str]:
        """Return the tests' paths among some that start at the top of the workspace."""
        prefix = self._project + "/" if self._project else ""
        return [path for path in paths if path.startswith(prefix) and path[len(prefix) :] in self]

    def __contains__(self, path: str) -> bool:
        return self._patterns.match(os.fsencode(path))

    def protected(self) -> list[str]:
        """Return the tests' paths as patterns from the top of the workspace."""
        top = f"/{glob.escape(self._project)}" if self._project else ""
        anchored = [f"{top}/{each.lstrip('/')}" if "/" in each.rstrip("/") else each for each in self._given]
        return [pattern for pattern in (*self._in_use, *anchored) if pattern.isprintable()]


def _test_folders_above(path: str) -> Iterator[str]:
    *folders, name = path.split("/")
    holds_a_test = re.fullmatch(r"test_.*\.py|.*_test\.py|.*(Tests?|_spec|\.spec|\.test)\.\w+", name)
    for depth, folder in enumerate(folders):
        if folder in _MAYBE_TEST_FOLDERS and (holds_a_test or (depth, folder) == (0, "test")):
            yield "/".join(folders[: depth + 1])


@dataclass(frozen=True)
class Changes:
    """The paths that a fix changes, split into tests and code.

    Paths from the top of the workspace. `elsewhere` are other projects', and go nowhere.
    """

    tests: list[str]
    deleted_tests: list[str]
    written: list[str]
    deleted: list[str]
    elsewhere: list[str]


def part_changes(event: SourceEvent, test_files: TestFiles) -> Changes:
    """Split a fix's changes into tests and code."""
    before, after = event.before, event.after
    prefix = event.project + "/" if event.project else ""
    changes = Changes([], [], [], [], [])
    for path in sorted(before.files.keys() | after.files.keys()):
        if before.files.get(path) == after.files.get(path):
            continue
        if event.versions and _BY_PRODUCTS.match(os.fsencode(path)):
            continue
        if not path.startswith(prefix):
            changes.elsewhere.append(path)
        elif path[len(prefix) :] in test_files:
            if path in after.files:
                changes.tests.append(path)
            elif not _goes_with_its_folder(event, path):
                changes.deleted_tests.append(path)
        else:
            if before.kind(path) not in (None, after.kind(path)) and not _goes_with_its_folder(event, path):
                changes.deleted.append(path)
            changes.written.extend([path] if path in after.files else [])
    return changes


def _goes_with_its_folder(event: SourceEvent, path: str) -> bool:
    parent = path.rpartition("/")[0]
    return bool(parent) and event.after.kind(parent) is not Kind.FOLDER


def write_oracle(event: SourceEvent, changes: Changes, others: Sequence[str], folder: Path) -> None:
    """Write the fix's tests as the case's oracle.

    Only what differs from the base, whose other tests are protected where they are.
    """
    write_entries(event.after.entries({*changes.tests, *others}), folder / OVERLAY_FOLDER)
    if changes.deleted_tests:
        (folder / "without-deleted.sh").write_text(_DELETE + 'exec "$@"\n')
        (folder / "deleted").write_bytes(_listed(changes.deleted_tests))


def _listed(paths: Sequence[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def write_reference(event: SourceEvent, changes: Changes, folder: Path) -> None:
    """Write the rest of the fix as the reference control."""
    folder.mkdir(parents=True)
    (folder / "candidate.toml").write_text('name = "reference"\ncommand = ["bash", "/candidate/solve.sh"]\n')
    (folder / "solve.sh").write_text(_DELETE + _COPY)
    (folder / "deleted").write_bytes(_listed(changes.deleted))
    entries = event.after.entries(changes.written)
    write_entries((_without_new_version(each, event.versions) for each in entries), folder / "files")


def _without_new_version(entry: Entry, versions: tuple[str, str] | None) -> Entry:
    """Undo a fix's change of the version number.

    No candidate can know the next version's number, so no test of it may come to decide the case.
    """
    if not versions or not entry.kind.has_content or entry.size > MAX_TEXT_BYTES:
        return entry
    old, new = (version.encode() for version in versions)
    assignment = rb"""(?im)^(\w*version\w*\s*(?::\s*\w+\s*)?=[ \w=]*["'])%b(?=["'])""" % re.escape(new)
    kept = file_entry(entry.path, re.sub(assignment, lambda found: found[1] + old, b"".join(entry.chunks)))
    kept.kind = entry.kind
    return kept
