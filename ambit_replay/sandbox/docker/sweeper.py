"""Clearing up after a job while the next one starts."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from ambit_replay.errors import MachineError

# Past this, jobs clear up for themselves, so that what they left cannot pile up.
_AT_ONCE = 4


class Sweeper:
    """Removes what a finished job left, in the background, while the next job starts."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_AT_ONCE, "sweeper")
        self._room = threading.Semaphore(_AT_ONCE)

    @contextlib.contextmanager
    def leftovers(self) -> Iterator[contextlib.ExitStack]:
        """A stack that unwinds in the background, or at once if the block fails: a job may then be alive."""
        with contextlib.ExitStack() as stack:
            yield stack
            if not self._room.acquire(blocking=False):
                return
            later = stack.pop_all()
        try:
            self._pool.submit(self._sweep, later)
        except RuntimeError:
            # The sandbox has closed meanwhile.
            self._sweep(later)

    def close(self) -> None:
        self._pool.shutdown()

    def _sweep(self, stack: contextlib.ExitStack) -> None:
        try:
            # Closing the sandbox removes whatever this could not.
            with contextlib.suppress(MachineError):
                stack.close()
        finally:
            self._room.release()
