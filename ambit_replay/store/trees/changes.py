"""What differs between two folders, as entries that turn the first into the second.

Changes have one spelling, whichever sandbox they came from: each path that is new or differs, and a
deletion for the topmost path of whatever is gone. A folder that both sides have is not listed.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from ambit_replay.store.trees.entries import (
    CHANGED_MTIME,
    Entry,
    Kind,
    entry_at,
    order_key,
    walk,
    write_entries,
)


def changes_between(base: Path | None, changed: Path) -> Iterator[Entry]:
    """The changes from `base` (None is an empty tree) to a folder that a sandbox left."""
    before = walk(base) if base else iter(())
    old = next(before, None)
    for new in walk(changed, left_by_sandbox=True):
        while old is not None and order_key(old.path) < order_key(new.path):
            yield Entry(old.path, Kind.DELETED)
            old = _next_outside(before, old.path)
        if old is None or old.path != new.path:
            yield new
            continue
        if not is_same_entry(old, new):
            # Comparing used up the content, so read it afresh.
            yield entry_at(os.fsencode(changed) + b"/", new.path) or new
        old = next(before, None) if new.kind is Kind.FOLDER else _next_outside(before, old.path)
    while old is not None:
        yield Entry(old.path, Kind.DELETED)
        old = _next_outside(before, old.path)


def _next_outside(entries: Iterator[Entry], folder: bytes) -> Entry | None:
    return next((entry for entry in entries if not entry.path.startswith(folder + b"/")), None)


def is_same_entry(old: Entry, new: Entry) -> bool:
    """Whether two entries read from folders are alike. Uses up their content."""
    if (old.kind, old.size, old.target) != (new.kind, new.size, new.target):
        return False
    return all(left == right for left, right in zip_longest(old.chunks, new.chunks))


def apply_changes(changes: Iterable[Entry], folder: Path) -> None:
    write_entries(changes, folder, mtime=CHANGED_MTIME)
