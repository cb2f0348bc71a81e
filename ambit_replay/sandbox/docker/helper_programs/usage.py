"""How much a job's folders hold, measured while it may still be changing them."""

import contextlib
import os
import stat
from collections.abc import Iterable

# An empty file costs its disk something too.
_LEAST_ENTRY_BYTES = 512
_LONG_PATH_BYTES = 2048
_MAX_ANCHORS = 512
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def used_bytes(folders: Iterable[str], ceiling: int) -> int:
    """The size of all below `folders`, or any number above `ceiling` if it is more or cannot be told.

    A sparse file counts in full, and a file once for each name, since that is what a capture would hold.
    """
    total = 0
    # Paths are relative to an open folder, an anchor, so that no depth makes them too long.
    anchors: list[int] = []
    pending: list[tuple[int | None, bytes]] = [(None, os.fsencode(folder)) for folder in folders]
    try:
        while pending and total <= ceiling:
            anchor, path = pending.pop()
            try:
                descriptor = os.open(path, _OPEN_FOLDER, dir_fd=anchor)
            except OSError:
                continue
            anchors.append(descriptor)
            try:
                size, children = _survey(descriptor)
            finally:
                if len(path) < _LONG_PATH_BYTES:
                    os.close(anchors.pop())
                else:
                    anchor, path = descriptor, b"."
            total += size
            pending += [(anchor, path + b"/" + name) for name in children]
            if len(anchors) > _MAX_ANCHORS:
                return ceiling + 1
    finally:
        for descriptor in anchors:
            os.close(descriptor)
    return total


def _survey(folder: int) -> tuple[int, list[bytes]]:
    size, folders = 0, []
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as children:
        for child in children:
            with contextlib.suppress(FileNotFoundError):
                status = child.stat(follow_symlinks=False)
                size += max(status.st_size, status.st_blocks * 512, _LEAST_ENTRY_BYTES)
                if stat.S_ISDIR(status.st_mode):
                    folders.append(os.fsencode(child.name))
    return size, folders
