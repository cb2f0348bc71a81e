"""Joining connections from a machine to the Unix sockets that its jobs' ports lead to."""

import contextlib
import json
import socket
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from ambit_replay.sandbox.docker.helper_programs.multiplex import Channel, join


class JobPorts:
    """The ports of the jobs that are running. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs: dict[str, tuple[Mapping[int, Path], set[socket.socket]]] = {}

    @contextlib.contextmanager
    def serving(self, job: str, ports: Mapping[int, Path]) -> Iterator[None]:
        """Serve a job's ports during the block, and then end every connection that is still open."""
        self._jobs[job] = (ports, set())
        try:
            yield
        finally:
            with self._lock:
                for connection in self._jobs.pop(job)[1]:
                    with contextlib.suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)

    def answer(self, request: bytes, channel: Channel) -> None:
        job, port = json.loads(request)
        # If nothing listens outside, the job sees its connection closed.
        with (
            contextlib.closing(channel),
            contextlib.suppress(OSError, KeyError),
            socket.socket(socket.AF_UNIX) as outside,
        ):
            outside.connect(str(self._jobs[job][0][port]))
            with self._lock:
                connections = self._jobs[job][1]
                connections.add(outside)
            join(outside, channel)
            with self._lock:
                connections.discard(outside)
