"""Paths of a machine: where a name really leads, and which files are no part of anyone's work."""

import os
import posixpath
from collections.abc import Iterable
from pathlib import Path

from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.store.trees.entries import Kind, entry_below

_MAX_LINKS = 40


def from_top(patterns: Iterable[str]) -> Patterns:
    """Match paths from the top of the machine, where `Patterns` alone would start at /workspace."""
    return Patterns(f".{each}" if each.startswith("/") else each for each in patterns)


# What programs keep to be quicker next time, and the temporary names that they leave behind.
CACHES = from_top(["/var/cache", "/root/.cache", "/home/*/.cache", "/root/.npm", "/tmp/tmp*", "/tmp/pip-*"])
# Files that hold the time or a process id, and so differ between any two runs.
LOGS = from_top(
    [
        *("/var/log", "/run", "/var/run", "/var/lock", "/var/lib/logrotate", "*/conda-meta/history"),
        *("*.log", "*_log", "*.pid", "nohup.out", ".*_history", ".lesshst", ".viminfo", ".wget-hsts"),
    ]
)


def real_paths(path: str, root: Path) -> set[str]:
    """Return the names under which a change to an absolute path is recorded, given the links in a root.

    A change to /bin/ls is one to /usr/bin/ls where /bin is a link. If the last name is a link, both it and
    what it leads to count.
    """
    found: set[str] = set()
    place, rest, links = "/", path.split("/")[::-1], 0
    while rest and links <= _MAX_LINKS:
        parent, place = place, posixpath.normpath(posixpath.join(place, rest.pop()))
        if not any(rest):
            found.add(place)
        entry = entry_below(root, os.fsencode(place[1:])) if place != "/" else None
        if entry and entry.kind is Kind.LINK:
            target = os.fsdecode(entry.target)
            place, links = "/" if target.startswith("/") else parent, links + 1
            rest += target.split("/")[::-1]
    return found or {path}
