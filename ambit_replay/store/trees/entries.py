"""Trees of files as streams of entries, read from and written to folders without following a link.

A tree keeps bytes, executable bits, symbolic links, empty folders and names in any encoding. It drops
owners, times and other mode bits, which only a job's changes keep (see `changes`).
Entries come depth first, the names in each folder in byte order.
"""

import enum
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PosixPath
from typing import NamedTuple

from ambit_replay.errors import InputError
from ambit_replay.store.files import remove_tree

CHUNK_BYTES = 2**20
MAX_PATH_BYTES = 3072
MAX_ENTRIES = 5_000_000
# One fixed time keeps runs alike. Changed files are a day newer, so that make and Python notice them.
TREE_MTIME = 946_684_800
CHANGED_MTIME = TREE_MTIME + 86_400
# The last second that a tar header can hold.
MAX_MTIME = 8**11 - 1
NANOSECONDS = 10**9
# A machine has this many user ids, and as many group ids.
MACHINE_IDS = 2**16
ALIAS_PREFIX = b"~ambit-alias~"
_UNSAFE_BYTE = re.compile(rb"[^a-z0-9._-]")
_ESCAPED_BYTE = re.compile(rb"%([0-9a-f]{2})")


class TreeError(InputError):
    """A folder holds what no tree can: a path past the limit, a device, a file that keeps changing."""


class Kind(enum.Enum):
    FILE = "file"
    EXECUTABLE = "executable"
    FOLDER = "folder"
    LINK = "link"
    # These three are found only in changes. A touched file is the base's but for its time.
    DELETED = "deleted"
    PIPE = "pipe"
    TOUCHED = "touched"

    # Enum's own is written in Python, and a tree asks for it once for each entry.
    __hash__ = object.__hash__

    @property
    def has_content(self) -> bool:
        return self in _WITH_CONTENT


_WITH_CONTENT = frozenset({Kind.FILE, Kind.EXECUTABLE})
PLAIN_MODES = {Kind.FILE: 0o644, Kind.EXECUTABLE: 0o755, Kind.FOLDER: 0o755, Kind.LINK: 0o777}


class Attributes(NamedTuple):
    """How a job left an entry. Files with the same `link_group`, unless it is 0, are hard links of one.

    Only a machine has several users. Elsewhere `user` and `group` are 0, and stand for the job's own.
    """

    mode: int
    mtime_ns: int
    link_group: int = 0
    user: int = 0
    group: int = 0


@dataclass(slots=True)
class Entry:
    """One path in a tree. `chunks` can be read once, and only until the next entry is taken."""

    path: bytes
    kind: Kind
    size: int = 0
    target: bytes = b""
    chunks: Iterable[bytes] = ()
    attributes: Attributes | None = None

    @property
    def mode(self) -> int:
        """The permission bits that it has in a sandbox."""
        return self.attributes.mode if self.attributes else PLAIN_MODES.get(self.kind, 0)

    @property
    def owner(self) -> tuple[int, int]:
        """The ids of its user and its group in a machine."""
        return (self.attributes.user, self.attributes.group) if self.attributes else (0, 0)


class AliasedPath(PosixPath):
    """A folder of a tree on a disk that ignores letter case, where names that would clash have aliases.

    `walk`, `entry_below` and `path_below` go by the real names, so read it only through them.
    """


@dataclass(frozen=True, slots=True)
class Tree:
    """An unpacked tree that nothing may change, and the digest of its canonical tar."""

    digest: str
    folder: Path
    # Whether it is no secret, so that a sandbox's copy of it may stay after the command.
    lasting: bool = field(default=False, compare=False)


def file_entry(path: bytes, content: bytes) -> Entry:
    return Entry(path, Kind.FILE, len(content), chunks=(content,))


def order_key(path: bytes) -> bytes:
    """Sorts paths as a tree lists them."""
    return path.replace(b"/", b"\0")


def printable_path(path: bytes) -> str:
    """Return a path as text that is safe to print."""
    return path.decode(errors="backslashreplace")


def walk(
    folder: Path, *, left_by_sandbox: bool = False, skip: Callable[[bytes], bool] | None = None
) -> Iterator[Entry]:
    """The entries of a folder, less those whose path `skip` picks.

    With `left_by_sandbox` they have attributes, unreadable ones are made readable, and sockets are left out.
    """
    root = os.fsencode(folder) + b"/"
    if left_by_sandbox:
        os.chmod(root, 0o700)
    children = _aliased_children if isinstance(folder, AliasedPath) else _children
    pending = children(root, b"", b"")
    count = 0
    while pending:
        path, stored = pending.pop()
        if skip is not None and skip(path):
            continue
        count += 1
        if len(path) > MAX_PATH_BYTES or count > MAX_ENTRIES:
            raise TreeError(
                f"{folder} is past the limit of {MAX_ENTRIES} entries or {MAX_PATH_BYTES} bytes in a path."
            )
        entry = entry_at(root, stored, left_by_sandbox=left_by_sandbox)
        if entry is not None:
            entry.path = path
            yield entry
            if entry.kind is Kind.FOLDER:
                pending += children(root, path + b"/", stored + b"/")


def file_paths(folder: Path, skipped_endings: tuple[bytes, ...]) -> list[bytes]:
    """List the files and links of a tree that is known to be sound, in no order, faster than `walk` can.

    It leaves out all that is at or below a name with one of `skipped_endings`.
    """
    paths, pending, is_aliased = [], [(b"", os.fsencode(folder))], isinstance(folder, AliasedPath)
    while pending:
        prefix, location = pending.pop()
        with os.scandir(location) as children:
            for child in children:
                path = prefix + (_real_name(child.name) if is_aliased else child.name)
                if path.endswith(skipped_endings):
                    continue
                if child.is_dir(follow_symlinks=False):
                    pending.append((path + b"/", child.path))
                else:
                    paths.append(path)
    return paths


def _children(root: bytes, prefix: bytes, stored: bytes) -> list[tuple[bytes, bytes]]:
    """List what a folder holds, last first, each by its path in the tree and its path on the disk."""
    return [(prefix + name,) * 2 for name in sorted(os.listdir(root + stored), reverse=True)]


def _aliased_children(root: bytes, prefix: bytes, stored: bytes) -> list[tuple[bytes, bytes]]:
    names = _stored_names(root + stored)
    return [(prefix + name, stored + names[name]) for name in sorted(names, reverse=True)]


def _stored_names(folder: bytes) -> dict[bytes, bytes]:
    """Map each real name in a folder to its name on the disk."""
    return {_real_name(name): name for name in os.listdir(folder)}


def alias_of(name: bytes) -> bytes:
    """Return a name that any disk keeps apart from all others, and from which the real one can be read."""
    return ALIAS_PREFIX + _UNSAFE_BYTE.sub(lambda found: b"%%%02x" % found[0][0], name)


def _real_name(stored: bytes) -> bytes:
    if not stored.startswith(ALIAS_PREFIX):
        return stored
    return _ESCAPED_BYTE.sub(lambda found: bytes([int(found[1], 16)]), stored.removeprefix(ALIAS_PREFIX))


def entry_at(
    root: bytes, path: bytes, *, left_by_sandbox: bool = False, as_root: bool = False
) -> Entry | None:
    """The entry at `root + path`. The caller knows that each parent is a real folder.

    With `as_root`, what a sandbox left keeps its owner too, and need not be made readable.
    """
    location = root + path
    status = os.lstat(location)
    mode = status.st_mode
    if stat.S_ISREG(mode):
        kind = Kind.EXECUTABLE if mode & stat.S_IXUSR else Kind.FILE
        entry = Entry(path, kind, status.st_size, chunks=read_chunks(location, status.st_size))
    elif stat.S_ISDIR(mode):
        entry = Entry(path, Kind.FOLDER)
    elif stat.S_ISLNK(mode):
        entry = Entry(path, Kind.LINK, target=os.readlink(location))
    elif not left_by_sandbox:
        raise TreeError(
            f"{printable_path(location)} is a socket, pipe or device.",
            "Remove it: a tree holds only files, folders and symbolic links.",
        )
    elif stat.S_ISFIFO(mode):
        entry = Entry(path, Kind.PIPE)
    else:
        return None
    if left_by_sandbox:
        inode = status.st_ino if stat.S_ISREG(mode) and status.st_nlink > 1 else 0
        entry.attributes = Attributes(stat.S_IMODE(mode), status.st_mtime_ns, inode)
        needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
        if as_root:
            entry.attributes = entry.attributes._replace(user=status.st_uid, group=status.st_gid)
        elif mode & needed != needed:
            os.chmod(location, stat.S_IMODE(mode) | needed)
    return entry


def entry_below(folder: Path, path: bytes) -> Entry | None:
    """The entry at a path in a folder, if it can be reached without following a link."""
    root, names = os.fsencode(folder) + b"/", path.split(b"/")
    entry, is_aliased = None, isinstance(folder, AliasedPath)
    for depth, name in enumerate(names):
        if entry is not None and entry.kind is not Kind.FOLDER:
            return None
        try:
            if is_aliased and name not in (b"", b".", b".."):
                names[depth] = _stored_names(root + b"/".join(names[:depth]))[name]
            entry = entry_at(root, b"/".join(names[: depth + 1]))
        except (OSError, ValueError, KeyError):
            return None
    if entry is not None:
        entry.path = path
    return entry


def path_below(folder: Path, path: bytes) -> Path:
    """Return where an entry that is known to be in a folder lies on the disk."""
    if not isinstance(folder, AliasedPath):
        return folder / os.fsdecode(path)
    for name in path.split(b"/"):
        folder /= os.fsdecode(_stored_names(os.fsencode(folder)).get(name, name))
    return folder


def read_chunks(location: bytes, size: int) -> Iterator[bytes]:
    """The content of a file, which is opened only when the first chunk is asked for."""
    descriptor = os.open(location, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        while size:
            chunk = os.read(descriptor, min(size, CHUNK_BYTES))
            if not chunk:
                raise TreeError(f"{printable_path(location)} changed while it was read.", "Try again.")
            size -= len(chunk)
            yield chunk
    finally:
        os.close(descriptor)


def write_entries(
    entries: Iterable[Entry],
    folder: Path,
    *,
    mtime: int = TREE_MTIME,
    after_file: Callable[[bytes], None] | None = None,
) -> None:
    """Lay entries over `folder`, replacing what is in their way. Attributes and the umask are ignored.

    `after_file` is called with the location of each file that has content, once it is written.
    """
    folder.mkdir(parents=True, exist_ok=True)
    root = os.fsencode(folder) + b"/"
    real_folders = {b""}
    for entry in entries:
        _require_real_folder(root, entry.path.rpartition(b"/")[0], real_folders)
        if entry.kind is Kind.FOLDER:
            _require_real_folder(root, entry.path, real_folders)
            continue
        location = root + entry.path
        if entry.path in real_folders:
            raise TreeError(f"A tree names {printable_path(entry.path)} twice.")
        try:
            _create(entry, location, mtime)
        except FileExistsError:
            remove_tree(Path(os.fsdecode(location)))
            _create(entry, location, mtime)
        if after_file and entry.kind.has_content and entry.size:
            after_file(location)
    for path in real_folders:
        os.chmod(root + path, 0o755)
        os.utime(root + path, (mtime, mtime))


def _require_real_folder(root: bytes, path: bytes, known: set[bytes]) -> None:
    """Make `path` and its parents folders, so that no write can pass through a link."""
    unknown = []
    while path not in known:
        unknown.append(path)
        path = path.rpartition(b"/")[0]
    for path in reversed(unknown):
        try:
            os.mkdir(root + path, 0o700)
        except FileExistsError:
            if not stat.S_ISDIR(os.lstat(root + path).st_mode):
                os.unlink(root + path)
                os.mkdir(root + path, 0o700)
        known.add(path)


def _create(entry: Entry, location: bytes, mtime: int) -> None:
    if entry.kind is Kind.DELETED:
        remove_tree(Path(os.fsdecode(location)))
    elif entry.kind is Kind.PIPE:
        os.mkfifo(location, 0o600)
    elif entry.kind is Kind.LINK:
        os.symlink(entry.target, location)
        os.utime(location, (mtime, mtime), follow_symlinks=False)
    else:
        descriptor = os.open(location, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            for chunk in entry.chunks:
                unwritten = memoryview(chunk)
                while unwritten:
                    unwritten = unwritten[os.write(descriptor, unwritten) :]
            os.fchmod(descriptor, PLAIN_MODES.get(entry.kind, 0o644))
            os.utime(descriptor, (mtime, mtime))
        finally:
            os.close(descriptor)
