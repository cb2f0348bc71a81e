"""Helps to write the files that the judge adds to an oracle's job."""

import functools
import marshal
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from typing import Any

from ambit_replay.store.trees.entries import Entry, Kind, order_key

# Every Python 3 reads this version of marshal's format.
_MARSHAL_VERSION = 2


def settings_file(settings: Mapping[str, Any]) -> bytes:
    """Encode settings so that the case's Python can read them without importing a module."""
    return marshal.dumps(dict(settings), _MARSHAL_VERSION)


@functools.cache
def inside_files(package: str) -> dict[str, bytes]:
    """Return the files, by name, that a package has in `inside` to run in a sandbox."""
    sources = (resources.files(package) / "inside").iterdir()
    return {each.name: each.read_bytes() for each in sources if each.is_file()}


def with_folders(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Add the folders that some entries need, and put all in a tree's order."""
    given = {entry.path: entry for entry in entries}
    folders = {path[:end] for path in given for end, letter in enumerate(path) if letter == ord("/")}
    for path in sorted({*folders, *given}, key=order_key):
        yield given.get(path) or Entry(path, Kind.FOLDER)
