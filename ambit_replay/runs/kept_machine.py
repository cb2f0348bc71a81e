"""Passes a live machine from the run that opened it to whoever judges that run."""

import threading
from typing import Self

from ambit_replay.sandbox.base import Machine


class KeptMachine:
    """Holds the machine of the latest run alive, until it is taken or the block ends."""

    def __init__(self) -> None:
        self.machine: Machine | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def take(self) -> Machine | None:
        """Hand over the machine, which the caller then closes."""
        with self._lock:
            machine, self.machine = self.machine, None
        return machine

    def close(self) -> None:
        if machine := self.take():
            machine.close()
