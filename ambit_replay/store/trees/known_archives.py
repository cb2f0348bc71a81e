"""Checking archives without decompressing those that a home has found valid before."""

import contextlib
from pathlib import Path

from ambit_replay.formats.digests import to_hex
from ambit_replay.formats.document import Archive
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import check_archive

# A smaller tree is checked about as soon as its note is found.
_NOTED_FROM_BYTES = 2**20


class KnownArchives:
    """A folder of empty notes, each saying that the bytes with one digest unpack to one valid tree.

    That can never stop being true. A note says nothing of any file, so the blob is still hashed whole each
    time, and no size or time is relied on. Without a folder, every archive is checked in full.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def check(self, archive: Archive, blobs: Blobs, piece: str) -> None:
        """Raise `VerificationError` unless an archive is intact."""
        if self._folder is None or archive.size < _NOTED_FROM_BYTES:
            check_archive(archive, blobs, piece)
            return
        archive = blobs.as_held(archive)
        note = self._folder / to_hex(archive.content_digest())
        if note.exists():
            blobs.check(archive.blob, piece)
            return
        check_archive(archive, blobs, piece)
        # A command that only reads creates no home, and may have one that it cannot write to.
        with contextlib.suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            note.touch()
