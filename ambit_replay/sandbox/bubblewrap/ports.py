"""Serving a job's loopback ports from outside it, so that no forwarder runs in the sandbox."""

import contextlib
import os
import socket
import struct
from pathlib import Path

from ambit_replay.sandbox.bubblewrap.relay import Pump, Relay, end_writing

# Further connections wait their turn, so that a job cannot use up the runner's descriptors.
MOST_CONNECTIONS = 128
# How long a server whose queue is full may hold up the relay, as a struct timeval.
_CONNECT_WAIT = struct.pack("ll", 2, 0)


class Port:
    """Joins each connection to a listener in the job's network to the Unix socket at `path`."""

    def __init__(self, relay: Relay, listener: int, path: Path) -> None:
        self._relay = relay
        self._listener = socket.socket(fileno=os.dup(listener))
        self._listener.setblocking(False)
        self._path = path
        self._open: dict[socket.socket, socket.socket] = {}
        self._listen()

    def close(self) -> None:
        for each in (self._listener, *self._open, *self._open.values()):
            each.close()

    def _listen(self) -> None:
        if len(self._open) < MOST_CONNECTIONS:
            self._relay.when_readable(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        # If nothing listens outside, the job sees its connection closed.
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            inside = on_failure.enter_context(self._listener.accept()[0])
            inside.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            outside = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            _connect(outside, self._path)
            self._join(inside, outside)
            on_failure.pop_all()
        self._listen()

    def _join(self, inside: socket.socket, outside: socket.socket) -> None:
        def ended(sink: socket.socket) -> None:
            end_writing(sink)
            if all(pump.ended for pump in pumps):
                inside.close()
                self._open.pop(inside).close()
                self._listen()

        inside.setblocking(False)
        outside.setblocking(False)
        self._open[inside] = outside
        pumps = (
            Pump(self._relay, inside, outside, lambda: ended(outside)),
            Pump(self._relay, outside, inside, lambda: ended(inside)),
        )


def _connect(peer: socket.socket, path: Path) -> None:
    peer.setblocking(True)
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _CONNECT_WAIT)
    # An address holds only 107 bytes, and a path can be longer.
    handle = os.open(path, os.O_PATH)
    try:
        peer.connect(f"/proc/self/fd/{handle}")
    finally:
        os.close(handle)
