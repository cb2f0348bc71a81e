"""Holding a job to its memory limit, from its own `/proc`. It needs no cgroup, and so no privilege.

As a cgroup does, it kills the largest process and lets the others go on.
"""

import contextlib
import os
import signal
import time

from .processes import REST_PER_WORK, JobProcesses, total

# Under a smaller limit, a job can pass it by a good share and write its answer between two samples.
TIGHT_MEMORY_BYTES = 2**30
# No job takes memory faster, so none can pass its limit sooner than this allows.
_BYTES_PER_SECOND = 16 * 2**30
_LEAST_REST_SECONDS = 0.002
# A job that costs more than this to measure is not measured at every checkpoint.
_CHEAP_SECONDS = 0.005
# These two bound a check, so that no job can keep the launcher from hearing that it must end.
_MOST_KILLS_PER_CHECK = 4
_DYING_SECONDS = 2
_BLOCK_BYTES = 512
# Pages of mapped files are left out, since the kernel can drop them.
_RESIDENT = (b"RssAnon", b"RssShmem", b"VmSwap")


class MemoryWatch:
    """Measures a job's memory, and kills processes that take it over the limit.

    Call `check` at each checkpoint, and at `next_sample` on the monotonic clock.
    """

    def __init__(self, proc: int, limit: int) -> None:
        self._proc = proc
        self._job = JobProcesses(proc)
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
        rest = min(max(REST_PER_WORK * cost, _LEAST_REST_SECONDS), 1)
        self.next_sample = max(self._safe_until, time.monotonic() + rest)
        if cost > _CHEAP_SECONDS:
            self._safe_until = self.next_sample

    def _processes(self) -> dict[int, tuple[str, bytes]]:
        """Each process's folder and status."""
        return {pid: self._job.living_status(pid) for pid in self._job.ids()}

    def _used(self, processes: dict[int, tuple[str, bytes]]) -> int:
        """The bytes in use, or a larger number that is still within the limit."""
        in_files = self._memory_file_bytes([folder for folder, _ in processes.values()])
        at_most = 1024 * sum(total(status, *_RESIDENT) for _, status in processes.values()) + in_files
        if at_most <= self._limit:
            return at_most
        # That sum counts a page once for each process that shares it. The exact one is slow to take.
        rollups = {pid: self._job.read(f"{folder}/smaps_rollup") for pid, (folder, _) in processes.items()}
        shares = [
            rollup
            for pid, rollup in rollups.items()
            if not _borrows_memory(rollup, rollups.get(total(processes[pid][1], b"PPid"), b""))
        ]
        private = 1024 * sum(total(share, b"Pss_Anon", b"SwapPss") for share in shares)
        return private + max(1024 * sum(total(share, b"Pss_Shmem") for share in shares), in_files)

    def _memory_file_bytes(self, folders: list[str]) -> int:
        """Add up the job's in-memory files.

        A file from memfd_create holds memory that no process need map.
        """
        sizes = {}
        for folder in folders:
            for link, name in self._job.open_files(folder).items():
                if name.startswith("/memfd:"):
                    with contextlib.suppress(OSError):
                        status = os.stat(link, dir_fd=self._proc)
                        sizes[status.st_ino] = status.st_blocks * _BLOCK_BYTES
        return sum(sizes.values())

    def _kill_largest(self, processes: dict[int, tuple[str, bytes]]) -> None:
        """Kill the process that uses the most memory.

        Its children go too, since it may have started them while it was over the limit.
        """

        def held(pid: int) -> int:
            folder, status = processes[pid]
            return 1024 * total(status, *_RESIDENT) + self._memory_file_bytes([folder])

        victims = self._job.with_descendants(max(processes, key=held))
        for victim in victims:
            self._job.signal(victim, signal.SIGKILL)
        deadline = time.monotonic() + _DYING_SECONDS
        while any(map(self._job.is_alive, victims)):
            if time.monotonic() > deadline:
                return
            time.sleep(_LEAST_REST_SECONDS)


def _borrows_memory(rollup: bytes, parents: bytes) -> bool:
    """Whether this is a child of vfork, which shows all of its parent's memory as its own."""
    has_same_addresses = rollup.partition(b" ")[0] == parents.partition(b" ")[0]
    return has_same_addresses and total(rollup, b"Pss_Anon") == total(rollup, b"Anonymous")
