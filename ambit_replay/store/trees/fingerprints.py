"""Tells whether an unpacked tree has changed, without reading it. Docker's volume container runs this too."""

import hashlib
import os
import stat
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
    pending = [os.fspath(folder)]
    while pending:
        parent, numbers = pending.pop(), []
        # A name is found much faster in an open folder than by its whole path.
        descriptor = os.open(parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            names = os.listdir(descriptor)
            for name in names:
                status = os.lstat(name, dir_fd=descriptor)
                if stat.S_ISREG(status.st_mode):
                    ctimes[status.st_ino] = status.st_ctime_ns
                    numbers += [status.st_ino, status.st_size, 0]
                    continue
                numbers += [status.st_ino, status.st_size, status.st_ctime_ns]
                if stat.S_ISDIR(status.st_mode):
                    pending.append(f"{parent}/{name}")
        finally:
            os.close(descriptor)
        hasher.update(os.fsencode("/".join(names)) + b"\0")
        hasher.update(array("Q", numbers))
    structure = hasher.hexdigest().encode()
    hasher.update(array("q", ctimes.values()))
    return Fingerprint(structure, ctimes, structure + hasher.hexdigest().encode())
