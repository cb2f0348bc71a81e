"""Copies of trees that stay in a volume between commands, each used only while it is unchanged.

A copy is a folder `DIGEST-RANDOM` with `tree`, and `stamp` once that has been found right. A command holds a
shared lock on each copy that it uses, so that no other removes it.
"""

import fcntl
import hashlib
import os
from pathlib import Path

from ambit_replay.errors import MachineError
from ambit_replay.store.files import file_lock, remove_tree
from ambit_replay.store.trees.entries import walk
from ambit_replay.store.trees.fingerprints import fingerprint_of
from ambit_replay.store.trees.tar import tar_chunks


def find_copy(volume: Path, digest: str) -> Path | None:
    """Return an intact copy of a tree, which stays in use until this process ends."""
    for stamp in volume.glob(f"{digest}-*/stamp"):
        if (lock := _lock(stamp.parent, fcntl.LOCK_SH)) is None:
            continue
        try:
            if stamp.read_bytes() == fingerprint_of(stamp.with_name("tree")).stamp:
                # The stamp's time is when the copy was last used.
                stamp.touch()
                return stamp.with_name("tree")
        except OSError:
            pass
        stamp.unlink(missing_ok=True)
        os.close(lock)
    return None


def make_room(volume: Path, digest: str, most: int) -> Path | None:
    """Return the place for a new copy, unless there would be more than `most` with the others in use."""
    with file_lock(volume / "lock"):
        copies = sorted(volume.glob("*-*"), key=_last_used)
        for copy in list(copies):
            is_unwanted = len(copies) >= most or not _last_used(copy)
            if is_unwanted and (lock := _lock(copy, fcntl.LOCK_EX)) is not None:
                (copy / "stamp").unlink(missing_ok=True)
                remove_tree(copy)
                os.close(lock)
                copies.remove(copy)
        if len(copies) >= most:
            return None
        copy = volume / f"{digest}-{os.urandom(8).hex()}"
        copy.mkdir()
        _lock(copy, fcntl.LOCK_SH)
        return copy / "tree"


def stamp_copy(tree: Path) -> None:
    """Check a new copy against its digest, and mark it as fit for later commands."""
    fingerprint, hasher = fingerprint_of(tree), hashlib.sha256()
    for chunk in tar_chunks(walk(tree)):
        hasher.update(chunk)
    if not tree.parent.name.startswith(f"{hasher.hexdigest()}-"):
        raise MachineError("a tree changed while it was sent")
    tree.with_name("stamp").write_bytes(fingerprint.stamp)


def _last_used(copy: Path) -> float:
    try:
        return (copy / "stamp").stat().st_mtime
    except FileNotFoundError:
        return 0


def _lock(copy: Path, kind: int) -> int | None:
    """Return the descriptor that holds a lock on a copy, if it can be had at once."""
    try:
        descriptor = os.open(copy, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor
