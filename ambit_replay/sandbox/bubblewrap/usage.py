"""Measuring a running job's processes and memory, from its own `/proc`."""

import contextlib
import itertools
import os
import re

from ambit_replay.formats.sandbox import Limit
from ambit_replay.sandbox.base import Limits

_THREADS = re.compile(rb"^Threads:\s+(\d+)", re.MULTILINE)
# Pages of mapped files are left out, since the kernel can drop them.
_RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", re.MULTILINE)
_PRIVATE_SHARE = re.compile(rb"^(?:Pss_Anon|SwapPss):\s+(\d+)", re.MULTILINE)
_SHARED_SHARE = re.compile(rb"^Pss_Shmem:\s+(\d+)", re.MULTILINE)
_BLOCK_BYTES = 512
# Of each process. Looking at more could keep the runner from the job's deadline.
_EXAMINED_DESCRIPTORS = 1024


def passed_limit(proc: int, limits: Limits) -> Limit | None:
    """The limit that the job is past just now. Threads count as processes, as they do in a cgroup."""
    pids = [name for name in _list(proc, ".") if name.isdigit() and name != "1"]
    if len(pids) > limits.processes:
        return "processes"
    statuses = dict(_living_status(proc, pid) for pid in pids)
    if sum(_total(_THREADS, status) for status in statuses.values()) > limits.processes:
        return "processes"
    in_files = _memory_file_bytes(proc, list(statuses))
    if 1024 * sum(_total(_RESIDENT, status) for status in statuses.values()) + in_files <= limits.memory:
        return None
    # That sum counts a page once for each process that shares it. The exact one is slow to take.
    shares = [_read(proc, f"{folder}/smaps_rollup") for folder in statuses]
    private = 1024 * sum(_total(_PRIVATE_SHARE, share) for share in shares)
    shared = 1024 * sum(_total(_SHARED_SHARE, share) for share in shares)
    return "memory" if private + max(shared, in_files) > limits.memory else None


def _living_status(proc: int, pid: str) -> tuple[str, bytes]:
    """A process whose first thread has ended shows its memory only under the others."""
    status = _read(proc, f"{pid}/status")
    if _RESIDENT.search(status) or not (threads := _list(proc, f"{pid}/task")):
        return pid, status
    folder = f"{pid}/task/{threads[-1]}"
    return folder, _read(proc, f"{folder}/status")


def _memory_file_bytes(proc: int, folders: list[str]) -> int:
    """A file from memfd_create holds memory that no process need map."""
    sizes = {}
    for folder in folders:
        for number in _list(proc, f"{folder}/fd", _EXAMINED_DESCRIPTORS):
            link = f"{folder}/fd/{number}"
            with contextlib.suppress(OSError):
                if os.readlink(link, dir_fd=proc).startswith("/memfd:"):
                    status = os.stat(link, dir_fd=proc)
                    sizes[status.st_ino] = status.st_blocks * _BLOCK_BYTES
    return sum(sizes.values())


def _total(pattern: re.Pattern[bytes], text: bytes) -> int:
    return sum(map(int, pattern.findall(text)))


def _list(proc: int, folder: str, most: int | None = None) -> list[str]:
    """Like `_read`, gives nothing for a process that has just ended."""
    try:
        with os.scandir(f"/proc/self/fd/{proc}/{folder}") as children:
            return [child.name for child in itertools.islice(children, most)]
    except OSError:
        return []


def _read(proc: int, path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY, dir_fd=proc), "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
