"""Where a candidate's link may lead in the oracle's sandbox, by way of every other link that is there."""

import functools
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ambit_replay.oracles.answer import Answer
from ambit_replay.sandbox.case_setup import CaseSetup
from ambit_replay.store.trees.entries import Kind, Tree, entry_below

Place = tuple[bytes, ...]

MAX_STEPS = 1000
# The oracle's files, the kernel's ways to them, and the folders that hold only what the oracle puts there.
_PRIVATE: tuple[Place, ...] = (
    *((name,) for name in (b"oracle", b"verdict", b"proc", b"dev", b"sys", b"tmp")),
    (b"home", b"sandbox"),
)


class Links:
    """Follows the symbolic links in an answer.

    Any of the candidate's changes may be set aside, so each path is followed as changed and as it was.
    """

    def __init__(self, stage: CaseSetup, overlay: Tree | None, answer: Answer) -> None:
        self._root, self._answer = stage.root.folder, answer
        self._mounts: dict[bytes, list[Path]] = {
            b"workspace": [tree.folder for tree in (stage.base, overlay) if tree],
            b"input": [stage.input.folder],
        }

    @property
    def any_made(self) -> bool:
        """Whether the answer has a link at all."""
        return bool(self._made)

    def destinations(self, path: bytes, target: bytes) -> set[Place] | None:
        """Return where a link may lead, or None if it passes through a private place or is too long."""
        start = _followed(_names(path)[:-1], target, ())
        pending, seen, ends = [start], {start}, set[Place]()
        while pending:
            place, rest = pending.pop()
            if place in _PRIVATE or len(seen) > MAX_STEPS or len(rest) > MAX_STEPS:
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
        entries = chain(
            ((b"workspace", entry) for entry in self._answer.workspace_changes()),
            ((b"output", entry) for entry in self._answer.output_entries()),
        )
        return {(top, *_names(each.path)): each.target for top, each in entries if each.kind is Kind.LINK}


def _names(path: bytes) -> Place:
    return tuple(name for name in path.split(b"/") if name not in (b"", b"."))


def _followed(folder: Place, target: bytes, rest: Place) -> tuple[Place, Place]:
    """Where the walk stands on meeting a link in a folder, and the names that it has yet to take."""
    return () if os.path.isabs(target) else folder, (*_names(target), *rest)
