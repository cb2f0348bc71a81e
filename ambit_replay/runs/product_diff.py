"""Compares what two runs left: their files, and in a machine their processes."""

import enum
import hashlib
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ambit_replay.formats.document import Archive
from ambit_replay.formats.evidence import Products
from ambit_replay.oracles.machine_paths import CACHES, LOGS, from_top
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import archive_entries
from ambit_replay.store.trees.entries import PLAIN_MODES, Entry, Kind, order_key, printable_path

# Folders whose contents hold times and inode numbers, and are no part of anyone's work.
_BOOKKEEPING = {b".git", b"__pycache__", b".pytest_cache", b".mypy_cache", b".ruff_cache", b".hypothesis"}
# These hold a random salt or id, or the day on which a user was added.
_MADE_AFRESH = from_top(["/etc/shadow*", "/etc/machine-id", "/var/lib/dbus/machine-id"])
# Where servers keep their databases and queues, whose files and names hold times and random ids.
_SERVER_STATE = from_top(["/var/lib", "/var/spool", "/var/mail"])
# How a key, a certificate or an SQLite file starts.
_UNREPEATABLE = re.compile(
    rb"-----BEGIN [A-Z0-9 ]+-----|(ssh-(rsa|dss|ed25519)|ecdsa-sha2-\w+) AAAA"
    rb"|SQLite format 3\0|7\x7f\x06[\x82\x83]"
)
_TIME = re.compile(rb"(\d{4}-\d\d-\d\d[T ]|(\w{3},? ){1,2} ?\d\d? (\w{3} \d{4} )?)\d\d:\d\d:\d\d([.,]\d+)?")
_MAX_TEXT_BYTES = 2**16


class Differs(enum.IntEnum):
    """What differs between two runs' files, from the least to the most telling."""

    LOG = 1
    # What no two runs make alike: a key, a server's database, or the time in a text.
    UNREPEATABLE = 2
    WORK = 3


@dataclass(frozen=True)
class FileDifference:
    """A path at which two runs' files differ."""

    what: Differs
    path: str

    def __str__(self) -> str:
        return f"{self.path} differs"


class _Summary(NamedTuple):
    # Its kind, mode and owner.
    shape: tuple[object, ...]
    digest: bytes
    # The same, without what no two runs make alike.
    repeatable_digest: bytes


def files_difference(
    old: Products, old_blobs: Blobs, new: Products, new_blobs: Blobs
) -> FileDifference | None:
    """Return the first of the most telling differences. In a workspace case, every one is in the work."""
    is_machine, most = old.machine is not None, None
    before, after = old.trees(), new.trees()
    if before.keys() != after.keys():
        return FileDifference(Differs.WORK, "/")
    for mount in (each for each in before if before[each].digest != after[each].digest):
        # Version 1 of the format kept no modes or hard links to compare.
        exact = any(entry.attributes for entry in archive_entries(before[mount], old_blobs, "A run's files"))
        left = dict(_work_in(before[mount], old_blobs, exact))
        right = dict(_work_in(after[mount], new_blobs, exact))
        for path in sorted({path for path, _ in left.items() ^ right.items()}, key=order_key):
            place = f"{mount}/".encode() + path
            what = _what_differs(place[1:], left.get(path), right.get(path)) if is_machine else Differs.WORK
            if what and (most is None or what > most.what):
                most = FileDifference(what, printable_path(place))
            if what is Differs.WORK:
                return most
    return most


def running_difference(old: Products, new: Products) -> str | None:
    """Name a program that only one of two runs left running. Its arguments and its copies may differ."""
    before, after = (
        {posixpath.basename(line.partition(" ")[0]) for line in each.machine.running}
        if each.machine
        else set()
        for each in (old, new)
    )
    for program in sorted(before ^ after):
        return f"only the {'recorded run' if program in before else 'replay'} left {program} running"
    return None


def _what_differs(path: bytes, old: _Summary | None, new: _Summary | None) -> Differs | None:
    if CACHES.match(path):
        return None
    if LOGS.match(path):
        return Differs.LOG
    if _SERVER_STATE.match(path):
        return Differs.UNREPEATABLE
    if not (old and new and old.shape == new.shape):
        return Differs.WORK
    is_alike = old.repeatable_digest == new.repeatable_digest or _MADE_AFRESH.match(path)
    return Differs.UNREPEATABLE if is_alike else Differs.WORK


def _work_in(archive: Archive, blobs: Blobs, exact: bool) -> Iterator[tuple[bytes, _Summary]]:
    """Sum up each changed entry. A folder that only leads to other entries is left out."""
    folder = None
    for entry in archive_entries(archive, blobs, "A run's files"):
        if folder and not entry.path.startswith(folder[0] + b"/"):
            yield folder
        folder = None
        if _BOOKKEEPING.isdisjoint(entry.path.split(b"/")):
            summary = entry.path, _summary_of(entry, exact)
            is_plain = (entry.mode, entry.owner) == (PLAIN_MODES[Kind.FOLDER], (0, 0))
            if entry.kind is Kind.FOLDER and (is_plain or not exact):
                folder = summary
            else:
                yield summary
    if folder:
        yield folder


def _summary_of(entry: Entry, exact: bool) -> _Summary:
    """Sum up an entry. With `exact` that covers its mode, owner and hard links.

    It never covers the time: two writes may fall in one tick of the clock in one run, and in two in the next.
    """
    found = entry.attributes if exact else None
    shape = (entry.kind, found and (found.mode, entry.owner, found.link_group != 0))
    hasher, start = hashlib.sha256(entry.target), None
    for chunk in entry.chunks:
        start = start or chunk
        hasher.update(chunk)
    repeatable = digest = hasher.digest()
    if start and _UNREPEATABLE.match(start):
        repeatable = b""
    elif start and len(start) == entry.size <= _MAX_TEXT_BYTES:
        repeatable = hashlib.sha256(_TIME.sub(b"", start)).digest()
    return _Summary(shape, digest, repeatable)
