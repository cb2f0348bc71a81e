"""Gathering what a job changed, within its disk limit.

Docker's volume container and a machine's supervisor run this too, with only the modules imported here.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ambit_replay.sandbox.overlay import changes_in_upper
from ambit_replay.store.trees.changes import changes_between, make_portable
from ambit_replay.store.trees.entries import Entry, TreeError

# Of each folder. All are held in memory, though not their content.
MAX_CHANGES = 1_000_000


class Written(NamedTuple):
    """A job's writable folder: a copy of `base`, or the upper folder of an overlay on it."""

    folder: Path
    base: Path | None
    overlaid: bool
    # Only for a machine: the overlay itself, which is still mounted.
    merged: Path | None = None


class Collected(NamedTuple):
    """The changes in each folder. `cut` means that files were shortened, and `lost` that none is kept."""

    changes: Sequence[Sequence[Entry]]
    cut: bool = False
    lost: bool = False


def collect_changes(folders: Sequence[Written], room: int) -> Collected:
    """Read each folder's changes, once every process is dead. Reading alters modes, so do it only once.

    If they hold more than `room` bytes, the largest files are cut short, as on a full disk.
    """
    try:
        changes = [_changes_in(written) for written in folders]
    except TreeError:
        return Collected([() for _ in folders], lost=True)
    entries = [entry for each in changes for entry in each]
    make_portable(entries)
    most = _largest_size_that_fits([entry.size for entry in entries], room)
    too_large = [entry for entry in entries if entry.size > most]
    for entry in too_large:
        entry.size, entry.chunks = most, _first_bytes(entry.chunks, most)
    return Collected(changes, cut=bool(too_large))


def _changes_in(written: Written) -> list[Entry]:
    folder, base, overlaid, merged = written
    found = changes_in_upper(base, folder, merged) if base and overlaid else changes_between(base, folder)
    changes = list(islice(found, MAX_CHANGES + 1))
    if len(changes) > MAX_CHANGES:
        raise TreeError(f"A job changed more than the limit of {MAX_CHANGES} entries.")
    return changes


def _largest_size_that_fits(sizes: list[int], room: int) -> int:
    """The size to which every larger file must be cut, if all are to fit."""
    left = room
    for index, size in enumerate(sorted(sizes)):
        if size > (share := left // (len(sizes) - index)):
            return share
        left -= size
    return room


def _first_bytes(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[:size]
        if (size := size - len(chunk)) <= 0:
            return
