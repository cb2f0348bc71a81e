"""Where a candidate's link may lead in the oracle's sandbox, by way of every other link that is there."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ambit_replay.oracles.answer import Answer
from ambit_replay.sandbox.case_setup import CaseSetup
from ambit_replay.store.trees.entries import Kind, Tree, entry_below, printable_path

Place = tuple[bytes, ...]

MAX_STEPS = 1000
# The oracle's files, the kernel's ways to them, and the folders that hold only what the oracle puts there.
_PRIVATE: tuple[Place, ...] = (
    *((name,) for name in (b"oracle", b"verdict", b"proc", b"dev", b"sys", b"tmp")),
    (b"home", b"sandbox"),
)
# A machine shares its other folders with the oracle, and links to /dev/null or /proc/mounts are usual there.
_PRIVATE_IN_MACHINE = re.compile(
    rb"oracle|verdict|\.oracle(-home)?|proc/[^/]+/(root|cwd|task|map_files)|(dev|proc/[^/]+)/fd"
)


class Links:
    """Follows the symbolic links in an answer.

    Any of the candidate's changes may be set aside, so each path is followed as changed and as it was.
    """

    def __init__(self, stage: CaseSetup, overlay: Tree | None, answer: Answer) -> None:
        self._root, self._answer = stage.root.folder, answer
        self._is_machine = stage.is_machine
        self._oracle_folders = {(os.fsencode(each[1:]),) for each in stage.oracle_folders}
        self._mounts: dict[bytes, list[Path]] = {
            b"workspace": [tree.folder for tree in (stage.base, overlay) if tree],
            b"input": [stage.input.folder],
        }

    @property
    def any_made(self) -> bool:
        """Whether the answer has a link in the workspace or in /output."""
        return any(place[0] in (b"workspace", b"output") for place in self._made)

    def leaks(self) -> Iterator[str]:
        """Yield the links in the rest of a machine that may lead to the oracle's files."""
        for place, target in self._made.items():
            if place[0] not in (b"workspace", b"output"):
                ends = self.destinations(path := b"/".join(place), target)
                if ends is None or () in ends:
                    yield f"/{printable_path(path)}"

    def destinations(self, path: bytes, target: bytes) -> set[Place] | None:
        """Return where a link may lead, or None if it passes through a private place or is too long."""
        start = _followed(_names(path)[:-1], target, ())
        pending, seen, ends = [start], {start}, set[Place]()
        while pending:
            place, rest = pending.pop()
            if self._is_private(place, rest) or len(seen) > MAX_STEPS or len(rest) > MAX_STEPS:
                return None
            if not rest:
                ends.add(place)
                continue
            if rest[0] == b"..":
                ways = {(place[:-1], rest[1:])}
            else:
                inner = (*place, rest[0])
                ways = {(inner, rest[1:]), *(_followed(place, to, rest[1:]) for to in self._targets(inner))}
            pending += ways - seen
            seen |= ways
        return ends

    def _is_private(self, place: Place, rest: Place) -> bool:
        if not self._is_machine:
            return place in _PRIVATE
        is_stream = place[-1:] == (b"fd",) and rest in ((b"0",), (b"1",), (b"2",))
        return place in self._oracle_folders or bool(
            _PRIVATE_IN_MACHINE.fullmatch(b"/".join(place)) and not is_stream
        )

    def _targets(self, place: Place) -> Iterator[bytes]:
        if place in self._made:
            yield self._made[place]
        is_mounted = len(place) > 1 and place[0] in self._mounts
        for folder in self._mounts[place[0]] if is_mounted else [self._root]:
            entry = entry_below(folder, b"/".join(place[1:] if is_mounted else place))
            if entry and entry.kind is Kind.LINK:
                yield entry.target

    @functools.cached_property
    def _made(self) -> dict[Place, bytes]:
        links = ((top, each) for top, each in self._answer.changes() if each.kind is Kind.LINK)
        return {_names(b"%s/%s" % (top.encode(), each.path)): each.target for top, each in links}


def _names(path: bytes) -> Place:
    return tuple(name for name in path.split(b"/") if name not in (b"", b"."))


def _followed(folder: Place, target: bytes, rest: Place) -> tuple[Place, Place]:
    """Where the walk stands on meeting a link in a folder, and the names that it has yet to take."""
    return () if os.path.isabs(target) else folder, (*_names(target), *rest)
