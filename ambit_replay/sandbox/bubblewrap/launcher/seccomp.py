"""Filters that refuse the few system calls that reach past namespaces, and pause a job at some others."""

import errno
import os
import socket
import struct

MACHINES = ("x86_64", "aarch64")
# Each pair is in the order of MACHINES.
_ARCHITECTURE = (0xC000_003E, 0xC000_00B7)
_ABSENT = {
    # The user's keyrings belong to no namespace.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # These see the host's kernel, or do work that this filter would not see.
    "syslog": (103, 116),
    "perf_event_open": (298, 241),
    "bpf": (321, 280),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
    "pidfd_getfd": (438, 438),
}
# Numbers, then the argument and the value at which the call is refused.
_REFUSED = {
    # A virtual machine's sockets to its host ignore network namespaces.
    "socket": ((41, 198), 0, socket.AF_VSOCK),
    # Process 1 is bubblewrap, whose memory holds the host's table of mounts.
    "ptrace": ((101, 117), 1, 1),
    "process_vm_readv": ((310, 270), 0, 1),
    "process_vm_writev": ((311, 271), 0, 1),
}
_EXIT_GROUP, _MUNMAP, _OPENAT = (231, 94), (11, 215), (257, 56)
_GET_AFFINITY, _SET_AFFINITY = (204, 123), (203, 122)
_RENAMES = ({82: False, 264: True, 316: True}, {38: True, 276: True})
# Releasing less than this is too frequent to pause at.
_LARGE_RELEASE_BYTES = 2**20

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _PAUSE, _FAIL = 0x7FFF_0000, 0x7FC0_0000, 0x0005_0000
_FIRST_X32_NUMBER = 0x4000_0000


def build_filter(machine: str) -> bytes:
    """The filter that every job inherits. 32-bit calls have other numbers, so they are all absent."""
    column = MACHINES.index(machine)
    absent = _step(_RETURN, _FAIL | errno.ENOSYS)
    steps = [
        _step(_LOAD, _ARCHITECTURE_AT),
        _step(_IF_EQUAL, _ARCHITECTURE[column], skip_if_so=1),
        absent,
        _step(_LOAD, _NUMBER_AT),
        _step(_IF_AT_LEAST, _FIRST_X32_NUMBER, skip_if_not=1),
        absent,
    ]
    for numbers in _ABSENT.values():
        steps += [_step(_IF_EQUAL, numbers[column], skip_if_not=1), absent]
    for numbers, argument, value in _REFUSED.values():
        steps += [
            _step(_IF_EQUAL, numbers[column], skip_if_not=4),
            _step(_LOAD, _ARGUMENTS_AT + 8 * argument),
            _step(_IF_EQUAL, value, skip_if_not=1),
            _step(_RETURN, _FAIL | errno.EPERM),
            _step(_RETURN, _ALLOW),
        ]
    return b"".join([*steps, _step(_RETURN, _ALLOW)])


def build_pausing_filter(
    machine: str, *, at_writes: bool, at_affinity: bool, at_renames: bool = False
) -> bytes:
    """One job's own filter. It pauses a process that is about to end or to release much memory.

    `at_writes` adds opening a file for writing, and `at_affinity` asking which processors it may use.
    `at_renames` adds renaming.
    """
    column = MACHINES.index(machine)
    pause, allow = _step(_RETURN, _PAUSE), _step(_RETURN, _ALLOW)
    actions = {
        _EXIT_GROUP: [pause],
        _MUNMAP: [
            _step(_LOAD, _ARGUMENTS_AT + 8 + 4),
            _step(_IF_EQUAL, 0, skip_if_not=2),
            _step(_LOAD, _ARGUMENTS_AT + 8),
            _step(_IF_AT_LEAST, _LARGE_RELEASE_BYTES, skip_if_not=1),
            pause,
            allow,
        ],
    }
    if at_writes:
        is_write = _step(_IF_ANY_BIT, os.O_WRONLY | os.O_RDWR | os.O_CREAT, skip_if_not=1)
        actions[_OPENAT] = [_step(_LOAD, _ARGUMENTS_AT + 16), is_write, pause, allow]
    if at_affinity:
        # The job's numbers for processors are not the host's, so choosing some succeeds and does nothing.
        actions |= {_GET_AFFINITY: [pause], _SET_AFFINITY: [_step(_RETURN, _FAIL)]}
    steps = [_step(_LOAD, _NUMBER_AT)]
    for numbers, action in actions.items():
        steps += [_step(_IF_EQUAL, numbers[column], skip_if_not=len(action)), *action]
    for number in rename_calls(machine) if at_renames else ():
        steps += [_step(_IF_EQUAL, number, skip_if_not=1), pause]
    return b"".join([*steps, allow])


def rename_calls(machine: str) -> dict[int, bool]:
    """Return the number of each system call that renames, and whether it takes a folder first."""
    return _RENAMES[MACHINES.index(machine)]


def affinity_call(machine: str) -> int:
    """Return the number of the system call that reads a process's processors."""
    return _GET_AFFINITY[MACHINES.index(machine)]


def _step(operation: int, operand: int, *, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_so, skip_if_not, operand)
