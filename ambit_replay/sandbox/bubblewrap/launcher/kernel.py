"""System calls that Python 3.11 lacks, or that its portable builds leave out."""

import ctypes
import os

NEW_MOUNTS = 0x0002_0000
NEW_USERS = 0x1000_0000
NEW_PROCESSES = 0x2000_0000

READ_ONLY = 0x1
NO_SETUID = 0x2
NO_DEVICES = 0x4
NO_PROGRAMS = 0x8
REMOUNT = 0x20
BIND = 0x1000
RECURSIVE = 0x4000

# For os.waitid: P_PIDFD.
BY_DESCRIPTOR = 3

_PIDFD_SEND_SIGNAL = 424
_PIDFD_OPEN = 434
_SIGKILL = 9
_SET_SECCOMP = 22
_SECCOMP_FILTER = 2
_INSTRUCTION_BYTES = 8
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLY = 1, 0x8, 0x20

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mount.argtypes = (ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_ulong, ctypes.c_char_p)
_libc.prctl.argtypes = (ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p)
_libc.syscall.argtypes = (ctypes.c_long,) * 5


class _FilterProgram(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def checked(result: int, action: str) -> int:
    """Return a C function's result, or raise its error."""
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"cannot {action}: {os.strerror(code)}")
    return result


def unshare(namespaces: int) -> None:
    checked(_libc.unshare(namespaces), "create a namespace")


def join(namespace: int) -> None:
    """Move this thread alone into a namespace."""
    checked(_libc.setns(namespace, 0), "join a namespace")


def mount(kind: str, target: str, flags: int, options: str = "") -> None:
    name = kind.encode()
    checked(_libc.mount(name, target.encode(), name, flags, options.encode()), f"mount {kind} on {target}")


def bind(source: str, target: str, flags: int = 0) -> None:
    checked(_libc.mount(source.encode(), target.encode(), None, BIND | flags, None), f"mount {source}")


def make_read_only(target: str) -> None:
    # A flag that the host set on a mount may not be dropped. statvfs gives these with mount's own values.
    kept = os.statvfs(target).f_flag & (NO_DEVICES | NO_PROGRAMS)
    bind(target, target, REMOUNT | READ_ONLY | NO_SETUID | kept)


def open_process(pid: int) -> int:
    """A descriptor that is readable once the process has ended, and never names another."""
    return checked(_libc.syscall(_PIDFD_OPEN, pid, 0, 0, 0), "watch a process")


def kill_process(process: int, signal: int = _SIGKILL) -> None:
    """Signal a process from `open_process`, unless it has ended."""
    _libc.syscall(_PIDFD_SEND_SIGNAL, process, signal, 0, 0)


def filter_system_calls(instructions: bytes) -> None:
    program = _FilterProgram(len(instructions) // _INSTRUCTION_BYTES, instructions)
    checked(_libc.prctl(_SET_SECCOMP, _SECCOMP_FILTER, ctypes.byref(program)), "filter system calls")


def listen_to_system_calls(instructions: bytes) -> int | None:
    """Add a filter, and return the descriptor on which its paused calls arrive. None if that is refused."""
    program = _FilterProgram(len(instructions) // _INSTRUCTION_BYTES, instructions)
    # From Linux 5.19, a signal need not interrupt a call that is being answered.
    for flags in (_NEW_LISTENER | _WAIT_KILLABLY, _NEW_LISTENER):
        listener: int = _libc.syscall(
            _SECCOMP[os.uname().machine], _SET_FILTER, flags, ctypes.addressof(program), 0
        )
        if listener >= 0:
            return listener
    return None
