"""What differs between two folders, as entries that turn the first into the second.

Changes have one encoding, whichever sandbox they came from: each path that is new or differs, and a
deletion for the topmost path of whatever is gone. A folder that both sides have is listed only if its
mode differs. Unlike a base, changes keep pipes and each entry's `Attributes`.
"""

import dataclasses
import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from ambit_replay.store.trees.entries import (
    CHANGED_MTIME,
    MAX_MTIME,
    NANOSECONDS,
    TREE_MTIME,
    Attributes,
    Entry,
    Kind,
    entry_below,
    order_key,
    read_chunks,
    walk,
    write_entries,
)

# No job runs for this long, so a time that is further from the present was set on purpose.
_RECENT_SECONDS = 31 * 86_400


def changes_between(base: Path | None, changed: Path) -> Iterator[Entry]:
    """The changes from `base` (None is an empty tree) to a folder that a sandbox left.

    Their attributes are the host's until they have been through `make_portable`.
    """
    before = walk(base) if base else iter(())
    old = next(before, None)
    root = os.fsencode(changed) + b"/"
    for new in walk(changed, left_by_sandbox=True):
        while old is not None and order_key(old.path) < order_key(new.path):
            yield Entry(old.path, Kind.DELETED)
            old = _next_outside(before, old.path)
        if old is None or old.path != new.path:
            yield new
            continue
        if change := change_of(old, new, root):
            yield change
        old = next(before, None) if new.kind is Kind.FOLDER else _next_outside(before, old.path)
    while old is not None:
        yield Entry(old.path, Kind.DELETED)
        old = _next_outside(before, old.path)


def _next_outside(entries: Iterator[Entry], folder: bytes) -> Entry | None:
    return next((entry for entry in entries if not entry.path.startswith(folder + b"/")), None)


def change_of(old: Entry, new: Entry, root: bytes) -> Entry | None:
    """The change, if any, that turns an entry of a base into one that a sandbox left below `root`."""
    assert new.attributes
    if new.attributes.link_group or (
        (old.kind, old.size, old.target, old.mode, old.owner)
        != (new.kind, new.size, new.target, new.mode, new.owner)
    ):
        return new
    if any(left != right for left, right in zip_longest(old.chunks, new.chunks)):
        # Comparing used up the content, so read it afresh.
        return dataclasses.replace(new, chunks=read_chunks(root + new.path, new.size))
    if new.kind.has_content and new.attributes.mtime_ns != TREE_MTIME * NANOSECONDS:
        return Entry(new.path, Kind.TOUCHED, attributes=Attributes(0, new.attributes.mtime_ns))
    return None


def make_portable(changes: Sequence[Entry]) -> None:
    """Replace the host's inode numbers and clock in the attributes of all that one job changed.

    Link groups are numbered from 1. Recent times become consecutive seconds, in the same order and after
    every older time, so they do not depend on when or how fast the job ran. Other times are kept.
    """
    now, latest = time.time(), CHANGED_MTIME - 1
    seconds: dict[int, int] = {}
    for moment in sorted({entry.attributes.mtime_ns for entry in changes if entry.attributes}):
        if abs(moment / NANOSECONDS - now) < _RECENT_SECONDS:
            seconds[moment] = latest + 1
        else:
            seconds[moment] = min(max(moment // NANOSECONDS, 0), MAX_MTIME)
        latest = max(latest, seconds[moment])
    groups: dict[int, Attributes] = {}
    for entry in changes:
        if found := entry.attributes:
            portable = found._replace(mtime_ns=seconds[found.mtime_ns] * NANOSECONDS)
            if found.link_group:
                # Reading the first name may have changed the mode that the others show.
                portable = groups.setdefault(found.link_group, portable._replace(link_group=len(groups) + 1))
            entry.attributes = portable


def normalised(changes: Iterable[Entry]) -> Iterator[Entry]:
    """Changes with only what a base can hold: no attributes and no pipes."""
    for entry in changes:
        if entry.kind is not Kind.TOUCHED:
            kind = Kind.DELETED if entry.kind is Kind.PIPE else entry.kind
            yield dataclasses.replace(entry, kind=kind, attributes=None)


def apply_changes(changes: Iterable[Entry], folder: Path) -> None:
    """Lay changes over a folder of the host's, which must not get a stranger's modes or pipes."""
    write_entries(normalised(changes), folder, mtime=CHANGED_MTIME)


def restore_changes(changes: Iterable[Entry], folder: Path) -> None:
    """Lay changes over a sandbox's folder, with their attributes.

    An entry without any, such as a hidden test, becomes newer than all the others.
    """
    root = os.fsencode(folder) + b"/"
    written: dict[bytes, Entry] = {}
    # A hard link is made only between entries that were both written here, with the same content.
    linked: dict[bytes, bytes] = {}

    def noting() -> Iterator[Entry]:
        for entry in changes:
            written.pop(entry.path, None)
            linked.pop(entry.path, None)
            if entry.kind is not Kind.DELETED:
                written[entry.path] = Entry(entry.path, entry.kind, attributes=entry.attributes)
            if entry.kind is not Kind.TOUCHED:
                yield entry
            if entry.attributes and entry.attributes.link_group and entry.kind.has_content:
                with open(root + entry.path, "rb") as file:
                    linked[entry.path] = hashlib.file_digest(file, "sha256").digest()

    write_entries(noting(), folder, mtime=CHANGED_MTIME)
    first_names: dict[tuple[Attributes | None, bytes], bytes] = {}
    for path, digest in linked.items():
        first = first_names.setdefault((written[path].attributes, digest), path)
        if first != path:
            _replace_with_link(root + path, root + first)
    _restore_attributes(list(written.values()), folder)


def _replace_with_link(location: bytes, original: bytes) -> None:
    os.unlink(location)
    os.link(original, location, follow_symlinks=False)
    os.utime(os.path.dirname(location), (CHANGED_MTIME, CHANGED_MTIME))


def _restore_attributes(entries: Sequence[Entry], folder: Path) -> None:
    times = [entry.attributes.mtime_ns for entry in entries if entry.attributes]
    if not times:
        return
    newest = max(max(times) + NANOSECONDS, CHANGED_MTIME * NANOSECONDS)
    # A folder comes after what it holds, since its mode may shut us out.
    for entry in sorted(entries, key=lambda entry: order_key(entry.path), reverse=True):
        # Nothing was written for this kind, so its path may be absent or lead through a link.
        if entry.kind is Kind.TOUCHED and entry_below(folder, entry.path) is None:
            continue
        location = os.fsencode(folder) + b"/" + entry.path
        mtime = entry.attributes.mtime_ns if entry.attributes else newest
        os.utime(location, ns=(mtime, mtime), follow_symlinks=False)
        if entry.attributes and entry.kind not in (Kind.LINK, Kind.TOUCHED):
            os.chmod(location, entry.mode)
