"""Finds copies of a case's hidden files in a candidate, by their content. It takes the case's key."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from ambit_replay.cases.candidate_folder import CANDIDATE_FILE
from ambit_replay.cases.candidates import Candidate
from ambit_replay.cases.path_lists import is_listed
from ambit_replay.cases.vault import read_vault
from ambit_replay.cases.verify import SealedCase
from ambit_replay.store.trees.archives import archive_entries
from ambit_replay.store.trees.entries import Entry
from ambit_replay.trust.encryption import SecretKey

# Less text than this can be the same by chance, so it counts only under the same name.
_DISTINCTIVE_BYTES = 16
_BOILERPLATE = re.compile(
    r"(LICEN[CS]E|COPYING|NOTICE)[\w.-]*|\.git\w+|\.DS_Store|\.python-version|__init__\.py|py\.typed"
    r"|requirements[\w-]*\.txt"
)


@dataclass(frozen=True)
class _Copy:
    """A copy of a hidden file.

    `path` is in the candidate, and `original` in the case.
    """

    path: str
    original: str


@dataclass(frozen=True)
class _File:
    """A file to compare.

    `content` is a digest that leaves out white space, so that other line endings do not hide a copy.
    """

    path: PurePosixPath
    content: bytes
    size: int


def find_oracle_copies(
    candidates: Iterable[Candidate], cases: Iterable[SealedCase], keys: Mapping[str, SecretKey]
) -> dict[tuple[str, str], str]:
    """Describe the copies that each candidate holds of each case, by candidate digest and case id.

    `keys` are by case id. A case whose key is not there cannot be searched for.
    """
    searches = [_Search(candidate) for candidate in candidates] if keys else []
    found = {}
    for case in (each for each in cases if each.case_id in keys and each.has_vault):
        hidden = list(_files(read_vault(case, keys[case.case_id])))
        for search in searches:
            if copies := search.copies_of(case, hidden):
                paths = ", ".join(f"{each.path} ({each.original})" for each in copies)
                found[search.definition.content_digest(), case.case_id] = (
                    f"The candidate {search.definition.name} holds hidden files "
                    f"of the case {case.name}: {paths}."
                )
    return found


class _Search:
    """Searches one candidate, whose files it reads once."""

    def __init__(self, candidate: Candidate) -> None:
        self.definition = definition = candidate.definition
        piece = f"The candidate {definition.name}"
        self._by_content: dict[bytes, list[PurePosixPath]] = defaultdict(list)
        for file in _files(archive_entries(candidate.package.files, candidate.blobs, piece)):
            if not is_listed(str(file.path), definition.allow_secrets or ()):
                self._by_content[file.content].append(file.path)

    def copies_of(self, case: SealedCase, hidden: list[_File]) -> list[_Copy]:
        """List the candidate's copies of the oracle's files, and of whole controls.

        A candidate may share any file with the base or the input. It may also be one of the controls, so a
        file that a control has at the same path is no copy.
        """
        controls = [file for file in hidden if file.path.parts[0] == "controls"]
        as_a_control = {(PurePosixPath(*file.path.parts[2:]), file.content) for file in controls}
        copies = [
            (path, file)
            for file in hidden
            if file.path.parts[0] == "oracle" and not _BOILERPLATE.fullmatch(file.path.name)
            for path in self._by_content.get(file.content, ())
            if (file.size >= _DISTINCTIVE_BYTES or path.name == file.path.name)
            and (path, file.content) not in as_a_control
        ]
        visible = _visible_contents(case) if copies else set()
        found = [_Copy(str(path), str(file.path)) for path, file in copies if file.content not in visible]
        return [*found, *self._nested_controls(controls)]

    def _nested_controls(self, controls: list[_File]) -> Iterator[_Copy]:
        for settings in (file for file in controls if file.path.parts[2:] == (CANDIDATE_FILE,)):
            control = settings.path.parent
            for folder in (path.parent for path in self._by_content.get(settings.content, ())):
                if all(
                    folder / file.path.relative_to(control) in self._by_content.get(file.content, ())
                    for file in controls
                    if file.path.is_relative_to(control)
                ):
                    yield _Copy(str(folder), str(control))


def _visible_contents(case: SealedCase) -> set[bytes]:
    task, piece = case.require_task(), f"A part of the case {case.name}"
    trees = (archive_entries(tree, task.blobs, piece) for tree in (task.contents.base, task.contents.input))
    return {file.content for entries in trees for file in _files(entries)}


def _files(entries: Iterable[Entry]) -> Iterator[_File]:
    """Digest each file that holds more than white space."""
    for entry in entries:
        hasher, size = hashlib.sha256(), 0
        for chunk in entry.chunks:
            text = chunk.translate(None, b" \t\r\n")
            hasher.update(text)
            size += len(text)
        if size:
            yield _File(PurePosixPath(os.fsdecode(entry.path)), hasher.digest(), size)
