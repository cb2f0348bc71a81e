"""The files that would give a case away: the oracle's, the valid controls', and what those controls write."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ambit_replay.authoring.leaks.working_folder import WorkingFolder
from ambit_replay.cases.candidate_folder import CANDIDATE_FILE, LOCK_FILE
from ambit_replay.cases.folder import CASE_FILE, CaseFolder
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.oracles.workspace.protect import OVERLAY_FOLDER
from ambit_replay.store.trees.entries import Entry, Kind, entry_below, printable_path, walk

MAX_SPOILER_BYTES = 64 * 2**20
MAX_TEXT_BYTES = 4 * 2**20
# Files shorter than the first are alike by chance, and those shorter than the second often are.
LEAST_BYTES = 16
SMALL_BYTES = 200
TEST_FOLDERS = Patterns(["test", "tests", "testing", "testdata", "__tests__", "spec"])

_BOILERPLATE = Patterns(["LICEN[CS]E*", "COPYING*", ".git*", "py.typed", "__pycache__", ".pytest_cache"])

# A "test" is laid over the workspace by the oracle. A "fix" changes a file of the base. A new file is an
# "addition" if the control brought it along, and a "product" if it may be made of what the task supplies.
SpoilerKind = Literal["oracle", "test", "control", "fix", "addition", "product"]


@dataclass(frozen=True)
class Spoiler:
    """A file that would give the answer away.

    `added` has the lines that the base's version of the file lacks, stripped.
    """

    kind: SpoilerKind
    path: str
    title: str
    size: int
    added: frozenset[bytes]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Spoilers:
    """All the files that would give a case away.

    Each is known by git's ids for its content, so that a repository's list of objects shows it.
    """

    def __init__(self, case: CaseFolder, base: WorkingFolder, answers: Mapping[str, Answer | None]) -> None:
        """`answers` has what each valid control did, by its name."""
        self.by_id: dict[str, Spoiler] = {}
        self.sizes: set[int] = set()
        self._base = base
        self._removed: list[str] = []
        self._written: set[Spoiler] = set()
        # The first to claim some content names it, so the most telling come first.
        self._add_oracle(case)
        for name, answer in answers.items():
            self._add_answer(name, answer)
        for name in answers:
            self._add_control(name, case.path / "controls" / name)
        self._add("oracle", CASE_FILE, CASE_FILE, (case.path / CASE_FILE).read_bytes())
        self.all = list(dict.fromkeys(self.by_id.values()))

    def find(self, content: bytes) -> Spoiler | None:
        return self.by_id.get(blob_id(content, "sha1"))

    def is_removed(self, place: str) -> bool:
        """Whether a valid answer deletes this file of the base, as it would in moving it."""
        return f"{place}/".startswith(tuple(self._removed))

    def is_written(self, spoiler: Spoiler) -> bool:
        """Whether a valid answer writes this content in the working folder."""
        return spoiler in self._written

    def _add_oracle(self, case: CaseFolder) -> None:
        for path, content in _contents(case.entries("oracle")):
            top, _, rest = path.partition(b"/")
            name = printable_path(path)
            if top == OVERLAY_FOLDER.encode():
                self._add("test", printable_path(rest), f"oracle/{name}", content, self._original(rest))
            else:
                self._add("oracle", name, f"oracle/{name}", content)

    def _add_answer(self, control: str, answer: Answer | None) -> None:
        if answer is None:
            return
        for entry in self._base.changes(answer):
            if entry.kind is Kind.DELETED:
                self._removed.append(f"{self._base.place}/{printable_path(entry.path)}/")
        for path, content in _contents(self._base.changes(answer)):
            name, original = printable_path(path), self._original(path)
            title = f"{name} as the control {control} leaves it"
            self._add("product" if original is None else "fix", name, title, content, original)
            if content != original and (spoiler := self.find(content)):
                self._written.add(spoiler)
        for path, content in _contents(answer.output_entries()):
            name = f"/output/{printable_path(path)}"
            self._add("product", name, f"{name} as the control {control} writes it", content)

    def _add_control(self, control: str, folder: Path) -> None:
        for path, content in _contents(walk(folder, skip=_BOILERPLATE.match)):
            name, parts = printable_path(path), path.split(b"/")
            # A control may carry a whole later tree in a folder, most of it as the base has it.
            tails = (b"/".join(parts[start:]) for start in range(1, len(parts)))
            if name in (CANDIDATE_FILE, LOCK_FILE) or content in map(self._original, tails):
                continue
            known = self.find(content)
            if known and known.kind == "product":
                self._forget(known)
                self._add("addition", known.path, known.title, content)
            self._add("control", name, f"controls/{control}/{name}", content)

    def _add(
        self, kind: SpoilerKind, path: str, title: str, content: bytes, original: bytes | None = None
    ) -> None:
        least = SMALL_BYTES if path.endswith("__init__.py") else LEAST_BYTES
        if content == original or len(content.strip()) < least:
            return
        is_text = len(content) <= MAX_TEXT_BYTES and b"\0" not in content
        added = lines_of(content) - lines_of(original or b"") if is_text else frozenset()
        spoiler = Spoiler(kind, path, title, len(content), added)
        variants = {content}
        if is_text:
            variants |= {re.sub(rb"\r?\n", ending, content) for ending in (b"\n", b"\r\n")}
        for variant in variants - {original}:
            self.sizes.add(len(variant))
            for algorithm in ("sha1", "sha256"):
                self.by_id.setdefault(blob_id(variant, algorithm), spoiler)

    def _forget(self, spoiler: Spoiler) -> None:
        self.by_id = {key: each for key, each in self.by_id.items() if each is not spoiler}

    def _original(self, path: bytes) -> bytes | None:
        entry = entry_below(self._base.tree.folder, path)
        if entry and entry.kind.has_content and entry.size <= MAX_SPOILER_BYTES:
            return b"".join(entry.chunks)
        return None


def blob_id(content: bytes, algorithm: str) -> str:
    """Return the id that git would give this content."""
    return hashlib.new(algorithm, b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def lines_of(content: bytes) -> frozenset[bytes]:
    return frozenset(map(bytes.strip, content.splitlines())) - {b""}


def _contents(entries: Iterable[Entry]) -> Iterator[tuple[bytes, bytes]]:
    for entry in entries:
        if entry.kind.has_content and entry.size <= MAX_SPOILER_BYTES and not _BOILERPLATE.match(entry.path):
            yield entry.path, b"".join(entry.chunks)
