"""Writes that happen whole or not at all, and reads that have a limit."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ambit_replay.errors import VerificationError

PARTIAL_PREFIX = ".partial-"


def partial_path(folder: Path) -> Path:
    return folder / f"{PARTIAL_PREFIX}{secrets.token_hex(8)}"


@contextlib.contextmanager
def atomic_file(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file that appears at `path` only if the block ends normally."""
    partial = partial_path(path.parent)
    try:
        with create_file(partial, private=private) as file:
            yield file
        os.replace(partial, path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def create_file(path: Path, *, private: bool = False) -> BinaryIO:
    flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666
    try:
        return open(os.open(path, flags, mode), "wb")
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        return open(os.open(path, flags, mode), "wb")


def write_atomically(path: Path, data: bytes, *, private: bool = False) -> None:
    with atomic_file(path, private=private) as file:
        file.write(data)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder that appears at `path`, which must be absent or empty, only if the block ends normally."""
    partial = partial_path(path.absolute().parent)
    partial.mkdir(parents=True)
    try:
        yield partial
        os.rename(partial, path)
    finally:
        remove_tree(partial)


def open_piece(path: Path, piece: str) -> BinaryIO:
    """Open part of a stranger's folder. A link could lead to our own files, and a pipe could hang us."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except (FileNotFoundError, NotADirectoryError):
        raise VerificationError(f"{piece} is missing: there is no {path}.", "Get a complete copy.") from None
    except OSError as error:
        raise VerificationError(f"{piece} cannot be read from {path}: {error.strerror}.") from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise VerificationError(f"{piece} is not a regular file: {path}.")
    return open(descriptor, "rb")


def read_piece(path: Path, piece: str, limit: int) -> bytes:
    with open_piece(path, piece) as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            raise VerificationError(f"{piece} ({path}) is larger than the limit of {limit} bytes.")
        return file.read(size)


def remove_tree(path: Path) -> None:
    """Remove a folder, however deep and whatever its modes, without following a link."""
    try:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
    except FileNotFoundError:
        return
    os.chmod(path, 0o700)
    pending = [os.fspath(path)]
    while pending:
        folder = pending.pop()
        with os.scandir(folder) as children:
            for child in list(children):
                if not child.is_dir(follow_symlinks=False):
                    os.unlink(child.path)
                    continue
                # Hoisting each folder to the top keeps every path short.
                os.chmod(child.path, 0o700)
                hoisted = os.path.join(path, secrets.token_hex(8))
                os.rename(child.path, hoisted)
                pending.append(hoisted)
        if folder != os.fspath(path):
            os.rmdir(folder)
    os.rmdir(path)
