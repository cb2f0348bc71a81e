"""The system calls that only a machine needs, beyond those in the launcher's `kernel`."""

import ctypes
import errno
import os
import struct

from ambit_replay.sandbox.bubblewrap.launcher.kernel import checked

NEW_CGROUPS = 0x0200_0000
NEW_HOST_NAME = 0x0400_0000
NEW_MESSAGES = 0x0800_0000
NEW_NETWORK = 0x4000_0000
PRIVATE = 0x4_0000

_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
_OPEN_TREE, _MOVE_MOUNT, _OPENAT2, _MOUNT_SETATTR = 428, 429, 437, 442
_HERE, _EMPTY_PATH = -100, 0x1000
_CLONE, _BETWEEN_DESCRIPTORS, _DETACH = 0x1, 0x44, 0x2
_READ_ONLY, _OTHER_IDS = 0x1, 0x10_0000
_IN_ROOT_WITHOUT_MAGIC_LINKS = 0x12
_SET_DUMPABLE, _DROP_CAPABILITY = 4, 24
_SEIZE, _INTERRUPT = 0x4206, 0x4207

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes) -> int:
    words = [each if isinstance(each, bytes) else ctypes.c_long(each) for each in arguments]
    return int(getattr(_libc, function)(*words))


def unmount(target: str) -> None:
    """Detach a mount and all below it."""
    checked(_call("umount2", target.encode(), _DETACH), f"unmount {target}")


def change_root(folder: str) -> None:
    """Make a mount the root of this mount namespace, and drop every mount outside it."""
    os.chdir(folder)
    checked(_call("syscall", _PIVOT_ROOT[os.uname().machine], b".", b"."), "change the root")
    unmount(".")
    os.chdir("/")


def bind_onto(source: str, target: int, *, writable: bool, ids_of: int | None = None) -> None:
    """Mount a folder on an open one. `ids_of` is a user namespace whose maps translate its owners."""
    mount = checked(_call("syscall", _OPEN_TREE, _HERE, os.fsencode(source), _CLONE), "copy a mount")
    try:
        flags = (0 if writable else _READ_ONLY) | (0 if ids_of is None else _OTHER_IDS)
        settings = struct.pack("4Q", flags, 0, 0, ids_of or 0)
        checked(_call("syscall", _MOUNT_SETATTR, mount, b"", _EMPTY_PATH, settings, len(settings)), "mount")
        checked(_call("syscall", _MOVE_MOUNT, mount, b"", target, b"", _BETWEEN_DESCRIPTORS), "mount")
    finally:
        os.close(mount)


def open_in_root(root: int, folder: bytes) -> int:
    """Open a folder as if `root` were `/`, so that no link leads out of it."""
    how = struct.pack("3Q", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, _IN_ROOT_WITHOUT_MAGIC_LINKS)
    return checked(_call("syscall", _OPENAT2, root, folder, how, len(how)), "open a folder")


def make_dumpable() -> None:
    """Give this process its own files in `/proc` again, which a change of user takes away."""
    checked(_call("prctl", _SET_DUMPABLE, 1, 0, 0, 0), "become dumpable")


def drop_capability(number: int) -> bool:
    """Put a capability out of reach of every later program. Returns whether the kernel has such a one."""
    result = _call("prctl", _DROP_CAPABILITY, number, 0, 0, 0)
    if result < 0 and ctypes.get_errno() == errno.EINVAL:
        return False
    checked(result, "drop a capability")
    return True


def pause_thread(thread: int) -> bool:
    """Stop a thread until this process ends, unseen by its parent. Returns whether that was allowed."""
    return _call("ptrace", _SEIZE, thread, 0, 0) == 0 and _call("ptrace", _INTERRUPT, thread, 0, 0) == 0


def set_command_line(name: bytes) -> None:
    """Replace what `ps` shows for this process, which would otherwise name paths of the host."""
    with open("/proc/self/stat", "rb") as file:
        start, end = map(int, file.read().rpartition(b") ")[2].split()[45:47])
    ctypes.memmove(start, name.ljust(end - start, b"\0"), end - start)
    with open("/proc/self/comm", "wb") as file:
        file.write(name)
