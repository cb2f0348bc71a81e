"""Holding a job to its memory limit, from its own `/proc`. It needs no cgroup, and so no privilege.

As a cgroup does, it kills the largest process and lets the others go on.
"""

import contextlib
import itertools
import os
import time

from . import kernel

# No job takes memory faster, so none can pass its limit sooner than this allows.
_BYTES_PER_SECOND = 16 * 2**30
_LEAST_REST_SECONDS = 0.002
# Sampling takes at most about a tenth of a core.
_REST_PER_WORK = 10
# A job that costs more than this to measure is not measured at every checkpoint.
_CHEAP_SECONDS = 0.005
# These two bound a check, so that no job can keep the launcher from hearing that it must end.
_MOST_KILLS_PER_CHECK = 4
_DYING_SECONDS = 2
_BLOCK_BYTES = 512
# Of each process. Looking at more could hold the job up for long.
_EXAMINED_DESCRIPTORS = 1024
# Pages of mapped files are left out, since the kernel can drop them.
_RESIDENT = (b"RssAnon", b"RssShmem", b"VmSwap")


class MemoryWatch:
    """Measures a job's memory, and kills processes that take it over the limit.

    Call `check` at each checkpoint, and at `next_sample` on the monotonic clock.
    """

    def __init__(self, proc: int, limit: int) -> None:
        self._proc = proc
        self._limit = limit
        self._safe_until = self.next_sample = time.monotonic() + limit / _BYTES_PER_SECOND
        self.has_killed = False

    def check(self) -> None:
        """Kill processes until the job is within its limit."""
        began, work = time.monotonic(), time.thread_time()
        if began < self._safe_until:
            return
        for _ in range(_MOST_KILLS_PER_CHECK):
            processes = self._processes()
            if (room := self._limit - self._used(processes)) >= 0:
                break
            self.has_killed = True
            self._kill_largest(processes)
        cost = time.thread_time() - work
        self._safe_until = began + max(room, 0) / _BYTES_PER_SECOND
        rest = min(max(_REST_PER_WORK * cost, _LEAST_REST_SECONDS), 1)
        self.next_sample = max(self._safe_until, time.monotonic() + rest)
        if cost > _CHEAP_SECONDS:
            self._safe_until = self.next_sample

    def _processes(self) -> dict[int, tuple[str, bytes]]:
        """Each process's folder and status. Process 1 is bubblewrap's."""
        pids = [int(name) for name in self._list(".") if name.isdigit() and name != "1"]
        return {pid: self._living_status(pid) for pid in pids}

    def _living_status(self, pid: int) -> tuple[str, bytes]:
        """Return the folder and status of a process's living thread.

        A process whose first thread has ended shows its memory only under the others.
        """
        status = self._read(f"{pid}/status")
        if b"\nRssAnon:" in status or not (threads := self._list(f"{pid}/task")):
            return str(pid), status
        folder = f"{pid}/task/{threads[-1]}"
        return folder, self._read(f"{folder}/status")

    def _used(self, processes: dict[int, tuple[str, bytes]]) -> int:
        """The bytes in use, or a larger number that is still within the limit."""
        in_files = self._memory_file_bytes([folder for folder, _ in processes.values()])
        at_most = 1024 * sum(_total(status, *_RESIDENT) for _, status in processes.values()) + in_files
        if at_most <= self._limit:
            return at_most
        # That sum counts a page once for each process that shares it. The exact one is slow to take.
        rollups = {pid: self._read(f"{folder}/smaps_rollup") for pid, (folder, _) in processes.items()}
        shares = [
            rollup
            for pid, rollup in rollups.items()
            if not _borrows_memory(rollup, rollups.get(_total(processes[pid][1], b"PPid"), b""))
        ]
        private = 1024 * sum(_total(share, b"Pss_Anon", b"SwapPss") for share in shares)
        return private + max(1024 * sum(_total(share, b"Pss_Shmem") for share in shares), in_files)

    def _memory_file_bytes(self, folders: list[str]) -> int:
        """Add up the job's in-memory files.

        A file from memfd_create holds memory that no process need map.
        """
        sizes = {}
        for folder in folders:
            for number in self._list(f"{folder}/fd", _EXAMINED_DESCRIPTORS):
                link = f"{folder}/fd/{number}"
                with contextlib.suppress(OSError):
                    if os.readlink(link, dir_fd=self._proc).startswith("/memfd:"):
                        status = os.stat(link, dir_fd=self._proc)
                        sizes[status.st_ino] = status.st_blocks * _BLOCK_BYTES
        return sum(sizes.values())

    def _kill_largest(self, processes: dict[int, tuple[str, bytes]]) -> None:
        """Kill the process that uses the most memory.

        Its children go too, since it may have started them while it was over the limit.
        """

        def held(pid: int) -> int:
            folder, status = processes[pid]
            return 1024 * _total(status, *_RESIDENT) + self._memory_file_bytes([folder])

        victims = [max(processes, key=held)]
        parents = {pid: _total(status, b"PPid") for pid, (_, status) in processes.items()}
        for victim in victims:
            victims += [pid for pid, parent in parents.items() if parent == victim and pid not in victims]
        for victim in victims:
            with contextlib.suppress(OSError):
                process = os.open(str(victim), os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._proc)
                kernel.kill_process(process)
                os.close(process)
        deadline = time.monotonic() + _DYING_SECONDS
        while any(b"\nRssAnon:" in self._living_status(victim)[1] for victim in victims):
            if time.monotonic() > deadline:
                return
            time.sleep(_LEAST_REST_SECONDS)

    def _list(self, folder: str, most: int | None = None) -> list[str]:
        """List a folder of `/proc`. A process that has just ended gives nothing."""
        try:
            with os.scandir(f"/proc/self/fd/{self._proc}/{folder}") as children:
                return [child.name for child in itertools.islice(children, most)]
        except OSError:
            return []

    def _read(self, path: str) -> bytes:
        try:
            with open(os.open(path, os.O_RDONLY, dir_fd=self._proc), "rb", buffering=0) as file:
                return file.read()
        except OSError:
            return b""


def _borrows_memory(rollup: bytes, parents: bytes) -> bool:
    """Whether this is a child of vfork, which shows all of its parent's memory as its own."""
    has_same_addresses = rollup.partition(b" ")[0] == parents.partition(b" ")[0]
    return has_same_addresses and _total(rollup, b"Pss_Anon") == _total(rollup, b"Anonymous")


def _total(table: bytes, *names: bytes) -> int:
    """The sum of some fields in a table of `/proc`. An absent one counts as 0."""
    values = (table.partition(b"\n%s:" % name)[2].split(None, 1) for name in names)
    return sum(int(value[0]) for value in values if value)
