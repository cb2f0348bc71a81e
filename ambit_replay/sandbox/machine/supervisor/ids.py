"""The ids that a machine's users have outside it, none of which is the host's root."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Callable, Sequence

from ambit_replay.sandbox.bubblewrap.launcher import kernel
from ambit_replay.sandbox.machine.supervisor import calls
from ambit_replay.sandbox.machine.supervisor.children import child_doing
from ambit_replay.store.trees.entries import MACHINE_IDS

# In a range that neither useradd nor systemd hands out.
_FIRST_UNUSED_ID = 0x7AB1_0000


def gain_privilege(mappers: Sequence[Sequence[str]]) -> int:
    """Enter a mount namespace with the right to mount, and return the id there of the machine's root.

    A user who is not root needs `mappers`: newuidmap and newgidmap, each with its arguments after the pid.
    """
    is_host_root = os.stat("/proc/sys").st_uid == os.geteuid()

    def run_mappers(pid: int) -> None:
        for program, *ranges in mappers:
            answer = subprocess.run([program, str(pid), *ranges], capture_output=True, text=True)
            if answer.returncode:
                raise OSError(answer.stderr.strip())

    try:
        kernel.unshare(kernel.NEW_MOUNTS)
    except PermissionError:
        same = [_same_ids(name) for name in ("uid_map", "gid_map")]
        _join_and_close(user_namespace(run_mappers if mappers else mapping(*same)))
        kernel.unshare(kernel.NEW_MOUNTS)
    if _has_ids_from(_FIRST_UNUSED_ID):
        return _FIRST_UNUSED_ID
    if not is_host_root and _has_ids_from(0):
        return 0
    raise OSError(f"its user namespace does not have {MACHINE_IDS} user ids")


def user_namespace(write_maps: Callable[[int], None]) -> int:
    """Make a user namespace and return its descriptor. `write_maps` is given a process that is in it."""
    ours, theirs = socket.socketpair()

    def hold() -> None:
        kernel.unshare(kernel.NEW_USERS)
        theirs.send(b"\0")
        theirs.recv(1)

    with ours, child_doing(hold, [theirs.fileno()]) as pid:
        theirs.close()
        try:
            ours.recv(1)
            write_maps(pid)
            return os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
        finally:
            with contextlib.suppress(OSError):
                ours.shutdown(socket.SHUT_WR)


def mapping(users: str, groups: str) -> Callable[[int], None]:
    """Return a `write_maps` for two maps in the kernel's form."""

    def write(pid: int) -> None:
        for name, text in (("uid_map", users), ("gid_map", groups)):
            with open(f"/proc/{pid}/{name}", "wb", buffering=0) as file:
                file.write(text.encode())

    return write


def machine_namespace(first_id: int) -> int:
    """Make a user namespace with all of a machine's ids, of which 0 is `first_id` in this one."""

    def lines(name: str) -> str:
        # The kernel takes no line that spans two of this namespace's own.
        parts = _machine_ranges(name, first_id)
        return "\n".join(f"{each.start - first_id} {each.start} {len(each)}" for each in parts)

    return user_namespace(mapping(lines("uid_map"), lines("gid_map")))


def become_root_of(namespace: int) -> None:
    """Become root in a user namespace, which gives up every privilege outside it."""
    _join_and_close(namespace)
    os.setgroups([])
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)
    calls.make_dumpable()


def _join_and_close(namespace: int) -> None:
    kernel.join(namespace)
    os.close(namespace)


def _ranges(name: str) -> list[range]:
    with open(f"/proc/self/{name}", "rb") as file:
        return [range(int(first), int(first) + int(count)) for first, _, count in map(bytes.split, file)]


def _same_ids(name: str) -> str:
    return "\n".join(f"{each.start} {each.start} {len(each)}" for each in _ranges(name))


def _machine_ranges(name: str, first: int) -> list[range]:
    parts = (range(max(each.start, first), min(each.stop, first + MACHINE_IDS)) for each in _ranges(name))
    return [part for part in parts if part]


def _has_ids_from(first: int) -> bool:
    return all(sum(map(len, _machine_ranges(name, first))) == MACHINE_IDS for name in ("uid_map", "gid_map"))
