"""The clock on which a live run's seconds are counted."""

import contextlib
import threading
import time
from collections.abc import Iterator

from ambit_replay.gateway.upstream.queues import Wait


class RunClock:
    """Like `time.monotonic`, but stopped while any call of the run is in a queue or being retried.

    It jumps back when an attempt turns out to have failed, and forward when the request turns out to be why.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open = 0
        self._waits: list[Wait] = []
        self._earlier = 0.0

    def __call__(self) -> float:
        with self._lock:
            now = time.monotonic()
            return now - self._earlier - self._covered(now)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[Wait]:
        """Give the wait of a call that has just arrived. It may change until the block ends."""
        wait = Wait()
        with self._lock:
            self._open += 1
            self._waits.append(wait)
        try:
            yield wait
        finally:
            wait.end()
            with self._lock:
                self._open -= 1
                if not self._open:
                    self._earlier += self._covered(time.monotonic())
                    self._waits = []

    def _covered(self, now: float) -> float:
        """Add up the waits, counting once the time in which several overlap."""
        total = reached = 0.0
        for wait in self._waits:
            ended = wait.ended or now
            total += max(ended - max(wait.began, reached), 0)
            reached = max(reached, ended)
        return total
