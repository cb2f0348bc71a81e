"""Moving bytes between descriptors from one thread, which no slow reader can hold up."""

import contextlib
import os
import select
import socket
from collections.abc import Callable

CHUNK_BYTES = 2**16


class Relay:
    """A poll loop. Each handler is called once, when its descriptor is ready, and may ask again."""

    def __init__(self) -> None:
        self._readers: dict[int, Callable[[], None]] = {}
        self._writers: dict[int, Callable[[], None]] = {}

    def when_readable(self, descriptor: int, handler: Callable[[], None]) -> None:
        self._readers[descriptor] = handler

    def when_writable(self, descriptor: int, handler: Callable[[], None]) -> None:
        self._writers[descriptor] = handler

    def turn(self, seconds: float) -> bool:
        """Wait up to `seconds` for something to be ready, and handle all that is. Returns whether any was."""
        poll = select.poll()
        for descriptor in self._readers.keys() | self._writers.keys():
            reading = select.POLLIN if descriptor in self._readers else 0
            poll.register(descriptor, reading | (select.POLLOUT if descriptor in self._writers else 0))
        ready = []
        for descriptor, events in poll.poll(max(seconds, 0) * 1000):
            if events & ~select.POLLOUT and descriptor in self._readers:
                ready.append(self._readers.pop(descriptor))
            if events & ~select.POLLIN and descriptor in self._writers:
                ready.append(self._writers.pop(descriptor))
        for handler in ready:
            handler()
        return bool(ready)


class Pump:
    """Copies `source` to `sink`, one chunk at a time, until either ends. Then it calls `at_end`."""

    def __init__(
        self,
        relay: Relay,
        source: int | socket.socket,
        sink: int | socket.socket | Callable[[bytes], None],
        at_end: Callable[[], None] = lambda: None,
    ) -> None:
        self.ended = False
        self._relay = relay
        self._source = source
        self._sink = sink
        self._at_end = at_end
        self._unwritten = b""
        relay.when_readable(_number(source), self._read)

    def _read(self) -> None:
        try:
            if isinstance(self._source, int):
                self._unwritten = os.read(self._source, CHUNK_BYTES)
            else:
                self._unwritten = self._source.recv(CHUNK_BYTES, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return self._relay.when_readable(_number(self._source), self._read)
        except OSError:
            return self._end()
        return self._write() if self._unwritten else self._end()

    def _write(self) -> None:
        sink = self._sink
        if callable(sink):
            sink(self._unwritten)
            return self._relay.when_readable(_number(self._source), self._read)
        try:
            if isinstance(sink, int):
                written = os.write(sink, self._unwritten)
            else:
                written = sink.send(self._unwritten, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        except BlockingIOError:
            written = 0
        except OSError:
            return self._end()
        self._unwritten = self._unwritten[written:]
        if self._unwritten:
            return self._relay.when_writable(_number(sink), self._write)
        return self._relay.when_readable(_number(self._source), self._read)

    def _end(self) -> None:
        self.ended = True
        self._at_end()


def end_writing(peer: socket.socket) -> None:
    with contextlib.suppress(OSError):
        peer.shutdown(socket.SHUT_WR)


def _number(end: int | socket.socket) -> int:
    return end if isinstance(end, int) else end.fileno()
