"""Tells whether an unpacked tree has changed, without reading it. Docker's volume container runs this too."""

import hashlib
import os
from array import array
from pathlib import Path
from typing import NamedTuple


class Fingerprint(NamedTuple):
    """A cheap summary of a tree's file metadata, which shows whether it has changed.

    Any write moves a file's ctime, which no user can set back. So an equal fingerprint spares a rehash.
    """

    # A digest of all but the ctimes of regular files.
    structure: bytes
    # Those ctimes, by inode.
    ctimes: dict[int, int]
    # `structure`, followed by a digest that covers both.
    stamp: bytes


def fingerprint_of(folder: Path) -> Fingerprint:
    hasher, ctimes = hashlib.sha256(), {}
    pending = [os.fsencode(folder)]
    start = len(pending[0])
    while pending:
        with os.scandir(pending.pop()) as children:
            for child in children:
                status = child.stat(follow_symlinks=False)
                hasher.update(b"%s\0%d %d\0" % (child.path[start:], status.st_ino, status.st_size))
                if child.is_file(follow_symlinks=False):
                    ctimes[status.st_ino] = status.st_ctime_ns
                    continue
                hasher.update(b"%d\0" % status.st_ctime_ns)
                if child.is_dir(follow_symlinks=False):
                    pending.append(child.path)
    structure = hasher.hexdigest().encode()
    hasher.update(array("q", ctimes.values()))
    return Fingerprint(structure, ctimes, structure + hasher.hexdigest().encode())
