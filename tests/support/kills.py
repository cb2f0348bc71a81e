"""A kill that lands late, as it does on a busy machine."""

import contextlib
import dataclasses
import threading
import time
from unittest import mock

from ambit_replay.sandbox.case_setup import CaseSetup


class _LateStop(threading.Event):
    def __init__(self, stop, seconds):
        super().__init__()
        self._stop, self._seconds, self._first_seen = stop, seconds, None

    def is_set(self):
        if not self._stop.is_set():
            return False
        self._first_seen = self._first_seen or time.monotonic()
        return time.monotonic() - self._first_seen >= self._seconds


@contextlib.contextmanager
def late_kills(seconds=0.5):
    """Every job runs on for `seconds` after it is told to stop."""
    run = CaseSetup.run

    def run_on(stage, job):
        return run(stage, dataclasses.replace(job, stop=job.stop and _LateStop(job.stop, seconds)))

    with mock.patch.object(CaseSetup, "run", run_on):
        yield
