"""Writes that happen whole or not at all, and reads that have a limit."""

import contextlib
import fcntl
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Self

from ambit_replay.errors import InputError, VerificationError

PARTIAL_PREFIX = ".partial-"
# Making a `Path` costs about as much as reading a small file, so code that reads thousands passes text.
Location = Path | str


def partial_path(folder: Path) -> Path:
    """Return a new temporary name in a folder, for something that is being written."""
    return folder / _partial_name()


def _partial_name() -> str:
    return PARTIAL_PREFIX + os.urandom(8).hex()


@contextlib.contextmanager
def atomic_file(path: Location, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file that appears at `path` only if the block ends normally."""
    partial = os.path.join(os.path.dirname(path), _partial_name())
    try:
        with create_file(partial, private=private) as file:
            yield file
        os.replace(partial, path)
    except BaseException as error:
        Path(partial).unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno and error.filename is None:
            # A failed write names no file, and the user must know which disk is full.
            error.filename = os.fspath(path)
        raise


def create_file(path: Location, *, private: bool = False) -> BinaryIO:
    flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666
    try:
        return open(os.open(path, flags, mode), "wb")
    except FileNotFoundError:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        return open(os.open(path, flags, mode), "wb")


def write_atomically(path: Location, data: bytes, *, private: bool = False) -> None:
    with atomic_file(path, private=private) as file:
        file.write(data)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder that appears at `path`, which must be absent or empty, only if the block ends normally."""
    # An existing folder is filled and not replaced: it may be a mount point, or where the user's shell is.
    filling = path.is_dir()
    partial = partial_path(path if filling else path.absolute().parent)
    partial.mkdir(parents=True)
    try:
        yield partial
        for name in sorted(os.listdir(partial)) if filling else ():
            os.rename(partial / name, path / name)
        if not filling:
            os.rename(partial, path)
    finally:
        remove_tree(partial)


def open_piece(path: Location, piece: str) -> BinaryIO:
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


def require_no_links(folder: Path, *patterns: str) -> None:
    """In a stranger's folder, a link to one of ours would have us read, move or overwrite our own files."""
    for pattern in patterns:
        for path in (each for each in folder.glob(pattern) if each.is_symlink()):
            raise VerificationError(
                f"{path} is a symbolic link, but only files and folders are allowed there."
            )


def read_piece(path: Location, piece: str, limit: int) -> bytes:
    """Read a regular file of at most `limit` bytes. `piece` names it in errors."""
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


@contextlib.contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Keep other commands from writing to a folder. The lock leaves no file, and dies with its process."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another command is writing to {folder}.", "Wait for it to end.") from None
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """Wait for a turn among threads and commands. The lock dies with its process."""
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class SharedFolder:
    """Marks a folder as in use, and waits while another command has it alone."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __enter__(self) -> Self:
        self._descriptor = os.open(self._folder, os.O_RDONLY)
        fcntl.flock(self._descriptor, fcntl.LOCK_SH)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def take_alone(self) -> None:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another command is using {self._folder}.", "Wait for it to end.") from None


def is_vacant(path: Path) -> bool:
    """Whether nothing is at `path` but, at most, a folder holding what an interrupted write left."""
    if not os.path.lexists(path):
        return True
    return path.is_dir() and all(name.startswith(PARTIAL_PREFIX) for name in os.listdir(path))


def require_vacant(path: Path, wanted: str) -> None:
    """Raise `InputError` if something is already at `path`."""
    if not is_vacant(path):
        raise InputError(
            f"{path} already holds something that is not {wanted}.",
            "Name a new or empty folder. Nothing there was changed.",
        )
