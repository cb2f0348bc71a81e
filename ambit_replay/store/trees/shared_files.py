"""Keeps one copy on disk of each file that several unpacked trees have, by hard links."""

import contextlib
import hashlib
import os
import struct
from collections.abc import Mapping
from pathlib import Path

from ambit_replay.store.files import file_lock, partial_path, write_atomically
from ambit_replay.store.trees.entries import CHUNK_BYTES

_INODE_AND_CTIME = struct.Struct("<Qq")


class SharedFiles:
    """A folder of files named by their content. Threads and commands may share it.

    A tree's check relies on ctimes, and a new link moves a file's ctime just as a write does. So this also
    records the ctime at which each file was last found intact. A lost record only costs a rehash.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._record = folder / "checked"

    def share(self, path: bytes) -> None:
        """Replace a new file with a link to the stored copy, or make it the stored copy."""
        name = _name_for(path)
        stored = os.fsencode(os.path.join(self.folder, name))
        # Where no link can be made, as on FAT or in another user's cache, the tree keeps its own copy.
        with contextlib.suppress(OSError):
            try:
                os.link(path, stored)
            except FileExistsError:
                is_intact = _name_for(stored) == name
                self._replace_with_link(*((path, stored) if is_intact else (stored, path)))

    def are_checked(self, ctimes: Mapping[int, int]) -> bool:
        """Whether each inode was found intact at this ctime."""
        return ctimes.items() <= self._checked().items()

    def note_checked(self, ctimes: Mapping[int, int]) -> None:
        """Record that these inodes were found intact. Their ctimes must have been read before that check."""
        with contextlib.suppress(OSError), file_lock(self.folder / "checked.lock"):
            checked = self._checked()
            checked |= {inode: max(ctime, checked.get(inode, ctime)) for inode, ctime in ctimes.items()}
            write_atomically(self._record, b"".join(_INODE_AND_CTIME.pack(*pair) for pair in checked.items()))

    def remove_unused(self) -> None:
        """Remove the files that no tree has, and the record. No other command may be using the folder."""
        for path in self.folder.glob("*"):
            if path.lstat().st_nlink == 1:
                path.unlink()

    def _checked(self) -> dict[int, int]:
        try:
            return dict(_INODE_AND_CTIME.iter_unpack(self._record.read_bytes()))
        except (OSError, struct.error):
            return {}

    def _replace_with_link(self, replaced: bytes, kept: bytes) -> None:
        link = partial_path(self.folder)
        os.link(kept, link)
        os.replace(link, replaced)


def _name_for(path: bytes) -> str:
    """Return a name that covers all that links share: a file's content, mode and time."""
    with open(path, "rb", buffering=0) as file:
        status, hasher = os.fstat(file.fileno()), hashlib.sha256()
        while chunk := file.read(CHUNK_BYTES):
            hasher.update(chunk)
    return f"{hasher.hexdigest()}-{status.st_mode:o}-{status.st_mtime:.0f}"
