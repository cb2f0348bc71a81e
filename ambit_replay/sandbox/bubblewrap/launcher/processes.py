"""A job's processes, as its own `/proc` shows them. Process 1 is the sandbox's, and is left out."""

import contextlib
import itertools
import os
import time

from . import kernel

# Sampling takes at most about a tenth of a core.
REST_PER_WORK = 10
# Of each process. Looking at more could hold the job up for long.
_EXAMINED_DESCRIPTORS = 1024


class JobProcesses:
    """Reads and signals a job's processes. One that has just ended gives nothing, and no error."""

    def __init__(self, proc: int) -> None:
        self._proc = proc
        self._next_count = 0.0

    def ids(self) -> list[int]:
        return [int(name) for name in self._list(".") if name.isdigit() and name != "1"]

    def are_more_than(self, limit: int) -> bool:
        """Whether the job is past its limit just now. Threads count as processes, as they do in a cgroup."""
        pids = self.ids()
        return len(pids) > limit or sum(len(self._list(f"{pid}/task")) for pid in pids) > limit

    def are_sampled_over(self, limit: int) -> bool:
        """`are_more_than`, but a job with many processes is counted less often."""
        if (now := time.monotonic()) < self._next_count:
            return False
        before = time.thread_time()
        is_over = self.are_more_than(limit)
        self._next_count = now + min(REST_PER_WORK * (time.thread_time() - before), 1)
        return is_over

    def living_status(self, pid: int) -> tuple[str, bytes]:
        """Return the folder and status of a process's living thread.

        A process whose first thread has ended shows its memory only under the others.
        """
        status = self.read(f"{pid}/status")
        if b"\nRssAnon:" in status or not (threads := self._list(f"{pid}/task")):
            return str(pid), status
        folder = f"{pid}/task/{threads[-1]}"
        return folder, self.read(f"{folder}/status")

    def is_alive(self, pid: int) -> bool:
        return b"\nRssAnon:" in self.living_status(pid)[1]

    def are_busy(self) -> bool:
        """Whether any thread is running, or waiting for a disk."""
        threads = (f"{pid}/task/{each}" for pid in self.ids() for each in self._list(f"{pid}/task"))
        return any(self.read(f"{each}/stat").rpartition(b") ")[2][:1] in (b"R", b"D") for each in threads)

    def with_descendants(self, first: int) -> list[int]:
        """Return a process and its descendants, parents first."""
        parents = {pid: total(self.living_status(pid)[1], b"PPid") for pid in self.ids()}
        family = [first]
        for member in family:
            family += [pid for pid, parent in parents.items() if parent == member and pid not in family]
        return family

    def open_files(self, folder: str) -> dict[str, str]:
        """Map the path of each of a process's descriptors to what it names."""
        names = {}
        for number in self._list(f"{folder}/fd", _EXAMINED_DESCRIPTORS):
            with contextlib.suppress(OSError):
                names[f"{folder}/fd/{number}"] = os.readlink(f"{folder}/fd/{number}", dir_fd=self._proc)
        return names

    def signal(self, pid: int, number: int) -> None:
        with contextlib.suppress(OSError):
            process = os.open(str(pid), os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._proc)
            kernel.kill_process(process, number)
            os.close(process)

    def read(self, path: str, most: int = -1) -> bytes:
        try:
            with open(os.open(path, os.O_RDONLY, dir_fd=self._proc), "rb", buffering=0) as file:
                return file.read(most)
        except OSError:
            return b""

    def _list(self, folder: str, most: int | None = None) -> list[str]:
        try:
            with os.scandir(f"/proc/self/fd/{self._proc}/{folder}") as children:
                return [child.name for child in itertools.islice(children, most)]
        except OSError:
            return []


def total(table: bytes, *names: bytes) -> int:
    """The sum of some fields in a table of `/proc`. An absent one counts as 0."""
    values = (table.partition(b"\n%s:" % name)[2].split(None, 1) for name in names)
    return sum(int(value[0]) for value in values if value)
