"""Carries many two-way channels over one stream. A slow channel never holds up another."""

import contextlib
import itertools
import os
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable

_HEADER = struct.Struct(">QBI")
_OPEN, _DATA, _CREDIT, _FINISH, _CLOSE = range(5)
_WINDOW = 2**19
_PIECE = 2**16


class ChannelError(ConnectionError):
    """The other end gave up on a channel, or is gone."""


class Channel:
    """One two-way stream.

    One thread may send while another receives.
    """

    def __init__(self, channels: "Multiplexer", number: int) -> None:
        self._channels = channels
        self._number = number
        self._changed = threading.Condition()
        self._received: deque[bytes] = deque()
        self._allowance = _WINDOW
        self._owed = 0
        self._finished = False
        self._closed_for: str | None = None

    def send(self, data: bytes) -> None:
        for start in range(0, len(data), _PIECE):
            piece = data[start : start + _PIECE]
            with self._changed:
                self._changed.wait_for(lambda: self._allowance > 0 or self._closed_for is not None)
                if self._closed_for is not None:
                    raise ChannelError(self._closed_for)
                self._allowance -= len(piece)
            self._channels.send_frame(self._number, _DATA, piece)

    def finish(self) -> None:
        """Say that nothing more will be sent."""
        self._channels.send_frame(self._number, _FINISH)

    def receive(self) -> bytes:
        """The next bytes, or none once the other end has finished."""
        with self._changed:
            self._changed.wait_for(lambda: self._received or self._finished or self._closed_for is not None)
            if not self._received:
                if self._finished:
                    return b""
                raise ChannelError(self._closed_for)
            data = self._received.popleft()
        self._owed += len(data)
        if self._owed >= _WINDOW // 4:
            self._channels.send_frame(self._number, _CREDIT, self._owed.to_bytes(4))
            self._owed = 0
        return data

    def close(self, cause: str = "") -> None:
        if self._closed_for is None:
            self._channels.send_frame(self._number, _CLOSE, cause.encode(errors="replace"))
        self.deliver(_CLOSE, b"")

    def deliver(self, kind: int, payload: bytes) -> None:
        with self._changed:
            if kind == _DATA:
                self._received.append(payload)
            elif kind == _CREDIT:
                self._allowance += int.from_bytes(payload)
            elif kind == _FINISH:
                self._finished = True
            elif self._closed_for is None:
                self._closed_for = payload.decode()
                self._channels.forget(self._number)
            self._changed.notify_all()


class Multiplexer:
    """Carries channels. One end opens each with a request, and the other answers it in its own thread.

    Where both ends open channels, one sets `opens_odd`, so that their numbers differ.
    """

    def __init__(
        self, read: Callable[[int], bytes], write: Callable[[bytes], object], *, opens_odd: bool = False
    ) -> None:
        self._read = read
        self._write = write
        self._writing = threading.Lock()
        self._numbers = itertools.count(opens_odd, 2)
        self._open: dict[int, Channel] = {}
        self.ended = False

    def open(self, request: bytes) -> Channel:
        number = next(self._numbers)
        channel = self._open[number] = Channel(self, number)
        self.send_frame(number, _OPEN, request)
        if self.ended:
            channel.deliver(_CLOSE, b"it has gone")
        return channel

    def serve(self, answer: Callable[[bytes, Channel], None] | None = None) -> None:
        """Deliver what arrives until the stream ends. This never writes, so it cannot deadlock."""
        try:
            while len(header := self._read(_HEADER.size)) == _HEADER.size:
                number, kind, size = _HEADER.unpack(header)
                payload = self._read(size)
                if len(payload) < size:
                    break
                if kind == _OPEN and answer is not None:
                    self._open[number] = Channel(self, number)
                    threading.Thread(target=answer, args=(payload, self._open[number]), daemon=True).start()
                elif channel := self._open.get(number):
                    channel.deliver(kind, payload)
        finally:
            self.ended = True
            for channel in list(self._open.values()):
                channel.deliver(_CLOSE, b"it has gone")

    def send_frame(self, number: int, kind: int, payload: bytes = b"") -> None:
        # A broken stream also ends `serve`, which tells every lane.
        with self._writing, contextlib.suppress(OSError):
            self._write(_HEADER.pack(number, kind, len(payload)) + payload)

    def forget(self, number: int) -> None:
        self._open.pop(number, None)


def write_to_runner(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]


def join(connection: socket.socket, channel: Channel) -> None:
    """Copy both ways until both have ended or either has broken. An end of input is passed on."""

    def abandon() -> None:
        channel.close()
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    def outward() -> None:
        try:
            while data := connection.recv(_PIECE):
                channel.send(data)
            channel.finish()
        except ChannelError:
            pass  # What the other end sent before it closed is still to be delivered.
        except OSError:
            abandon()

    sender = threading.Thread(target=outward, daemon=True)
    sender.start()
    try:
        while data := channel.receive():
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
    except OSError:
        abandon()
    sender.join()
    channel.close()
