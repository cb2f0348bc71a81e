"""Keeps a zstd copy of each large bzip2 package, since unpacking bzip2 is most of the cost of an old root."""

import bz2
import contextlib
import io
from collections.abc import Iterator
from pathlib import Path

from ambit_replay.environments.rootfs.archives import chunks_of
from ambit_replay.store.checked_files import open_checked, write_checked
from ambit_replay.store.trees.archives import compress

_FROM_BYTES = 2**18
# No real package comes near this. One that passes it is left to the reader and its limits.
_MAX_EXPANSION = 20


def open_quickest(package: Path) -> io.BufferedReader:
    """Open a downloaded `.tar.bz2`, or a copy of the same tar that is quicker to unpack."""
    copy = package.with_suffix(".zst")
    if package.stat().st_size >= _FROM_BYTES:
        # A damaged package, or a cache that cannot be written, is for the reader of the original to meet.
        with contextlib.suppress(OSError, EOFError, OverflowError):
            if file := open_checked(copy):
                return file
            write_checked(copy, compress(_unpacked(package)))
            return open_checked(copy) or package.open("rb")
    return package.open("rb")


def _unpacked(package: Path) -> Iterator[bytes]:
    limit = _MAX_EXPANSION * package.stat().st_size
    with bz2.open(package) as tar:
        for chunk in chunks_of(tar):
            if tar.tell() > limit:
                raise OverflowError
            yield chunk
