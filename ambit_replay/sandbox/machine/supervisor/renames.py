"""Letting a job rename a folder of its image.

An overlay refuses that unless it may record redirects, which needs the host's root. So every rename is
paused, and a folder that still lies in the image is first rebuilt in the upper layer.
"""

import contextlib
import ctypes
import errno
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from ambit_replay.sandbox.bubblewrap.launcher import kernel
from ambit_replay.sandbox.machine.supervisor import calls, ids
from ambit_replay.sandbox.machine.supervisor.children import child_doing
from ambit_replay.sandbox.machine.supervisor.init import folder_of
from ambit_replay.sandbox.machine.supervisor.messages import Place
from ambit_replay.store.trees.entries import entry_below

_WORKING_FOLDER = -100
_MAX_PATH_BYTES = 4096


class Renames:
    """Prepares the renames of the job whose first process is `init`."""

    def __init__(self, init: int, places: Sequence[Place], first_id: int) -> None:
        self._init = init
        self._first_id = first_id
        self._bases = {each["target"].rstrip("/").encode() + b"/": folder_of(each) for each in places}

    def prepare(self, pid: int, folder: int | None, address: int) -> None:
        """Make movable what a process is about to rename. If that fails, so will the rename."""
        with contextlib.suppress(OSError, OverflowError):
            path = self._folder_named(pid, _WORKING_FOLDER if folder is None else folder, address)
            if path and self._is_in_image(path):
                with child_doing(lambda: self._rebuild(path), ()):
                    pass

    def _folder_named(self, pid: int, folder: int, address: int) -> bytes | None:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            path = os.pread(memory.fileno(), _MAX_PATH_BYTES, address).partition(b"\0")[0]
        folder = ctypes.c_int(folder).value
        start = "root" if path.startswith(b"/") else "cwd" if folder == _WORKING_FOLDER else f"fd/{folder}"
        path = os.readlink(f"/proc/{pid}/{start}".encode()) + b"/" + path
        parent, _, name = path.rstrip(b"/").rpartition(b"/")
        if name in (b"", b".", b".."):
            return None
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(os.close, root := os.open(f"/proc/{self._init}/root", os.O_PATH))
            cleanup.callback(os.close, opened := calls.open_in_root(root, parent + b"/"))
            if not stat.S_ISDIR(os.lstat(name, dir_fd=opened).st_mode):
                return None
            return os.path.join(os.readlink(b"/proc/self/fd/%d" % opened), name)

    def _is_in_image(self, path: bytes) -> bool:
        target = max(filter(path.startswith, self._bases), key=len, default=None)
        return bool(target and entry_below(Path(self._bases[target], "base"), path.removeprefix(target)))

    def _rebuild(self, path: bytes) -> None:
        users = ids.machine_namespace(self._first_id)
        # Only among the job's own mounts does the kernel refuse to move one of its mount points.
        kernel.join(os.open(f"/proc/{self._init}/ns/mnt", os.O_RDONLY))
        ids.become_root_of(users)
        _make_movable(path)


def _make_movable(folder: bytes) -> None:
    spare = os.path.join(os.path.dirname(folder), b"." + os.urandom(8).hex().encode())
    status = os.lstat(folder)
    try:
        os.rename(folder, spare)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _move_content(folder, spare)
        os.chown(spare, status.st_uid, status.st_gid)
        os.chmod(spare, stat.S_IMODE(status.st_mode))
        os.utime(spare, ns=(status.st_atime_ns, status.st_mtime_ns))
    os.rename(spare, folder)


def _move_content(folder: bytes, new: bytes) -> None:
    children = list(os.scandir(folder))
    for child in children:
        if child.is_dir(follow_symlinks=False):
            _make_movable(child.path)
    os.mkdir(new, 0o700)
    try:
        for child in children:
            os.rename(child.path, os.path.join(new, child.name))
    except OSError:
        for name in os.listdir(new):
            os.rename(os.path.join(new, name), os.path.join(folder, name))
        os.rmdir(new)
        raise
