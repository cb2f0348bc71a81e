"""Counting a running job's processes, from its own `/proc`."""

import os


def has_more_processes(proc: int, limit: int) -> bool:
    """Whether the job is past its limit just now. Threads count as processes, as they do in a cgroup."""
    pids = [name for name in _list(proc, ".") if name.isdigit() and name != "1"]
    return len(pids) > limit or sum(len(_list(proc, f"{pid}/task")) for pid in pids) > limit


def _list(proc: int, folder: str) -> list[str]:
    try:
        return os.listdir(f"/proc/self/fd/{proc}/{folder}")
    except OSError:
        # The process has just ended.
        return []
