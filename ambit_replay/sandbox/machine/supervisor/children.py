"""Child processes, which do what a process with threads cannot: enter a user namespace or a root."""

import array  # noqa: F401  `socket` imports it only when it sends descriptors, which a child does.
import contextlib
import gc
import os
import sys
from collections.abc import Callable, Collection, Iterator


def start_child(work: Callable[[], object], keep: Collection[int]) -> int:
    """Do some work in a fork that has only the descriptors in `keep`, and return its id."""
    if pid := os.fork():
        return pid
    try:
        # A collected object would close a number that has since been reused.
        gc.disable()
        # The child may enter a root that a job controls, where an import would run the job's code.
        sys.meta_path.clear()
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - set(keep):
            with contextlib.suppress(OSError):
                os.close(descriptor)
        work()
        os._exit(0)
    finally:
        os._exit(1)


@contextlib.contextmanager
def child_doing(work: Callable[[], object], keep: Collection[int]) -> Iterator[int]:
    """Do some work in a fork during the block, then wait for it. Its failure is raised as `OSError`."""
    complaints, complain = os.pipe()

    def reporting() -> None:
        try:
            work()
        except Exception as error:
            os.write(complain, cause_of(error).encode(errors="replace")[:4000])
            raise

    with open(complaints, "rb") as complaint:
        try:
            pid = start_child(reporting, [*keep, complain])
        finally:
            os.close(complain)
        try:
            yield pid
        finally:
            if os.waitpid(pid, 0)[1]:
                raise OSError(complaint.read().decode(errors="replace") or "a process of its own was killed")


def cause_of(error: BaseException) -> str:
    """Say what went wrong, without an error number."""
    if isinstance(error, OSError) and error.strerror and not error.filename:
        return error.strerror
    return str(error) or type(error).__name__
