"""Large files that only save work, with a checksum in front so that a damaged one is made again."""

import hashlib
import io
from collections.abc import Iterable
from pathlib import Path

from ambit_replay.store.files import atomic_file

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def write_checked(path: Path, chunks: Iterable[bytes]) -> None:
    """Write a file atomically, after its checksum."""
    checksum = hashlib.sha256()
    with atomic_file(path) as file:
        file.seek(_CHECKSUM_BYTES)
        for chunk in chunks:
            checksum.update(chunk)
            file.write(chunk)
        file.seek(0)
        file.write(checksum.digest())


def open_checked(path: Path) -> io.BufferedReader | None:
    """Open a file at the start of its content, or return None if it is missing or damaged."""
    if not path.is_file():
        return None
    file = path.open("rb")
    if file.read(_CHECKSUM_BYTES) != hashlib.file_digest(file, "sha256").digest():
        file.close()
        return None
    file.seek(_CHECKSUM_BYTES)
    return file
