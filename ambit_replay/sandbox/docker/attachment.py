"""A container's standard streams, over one connection to the engine."""

import contextlib
import selectors
import socket
import ssl
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ambit_replay.sandbox.docker.engine import Engine, engine_call
from ambit_replay.sandbox.streams import STDOUT

_FRAME = struct.Struct(">BxxxI")
_READ_BYTES = 2**18
# Docker cannot be told that no keys detach a terminal, and its own choice would swallow Ctrl-P.
_UNLIKELY_KEYS = "ctrl-^,ctrl-],ctrl-@,ctrl-^,ctrl-],ctrl-@"
_Result = TypeVar("_Result")


class Attachment:
    """The connection that carries a container's standard streams.

    Made before the container starts, so that nothing is missed. One thread reads while another writes.
    """

    def __init__(self, engine: Engine, container: str, *, terminal: bool = False) -> None:
        keys = "" if engine.is_podman else _UNLIKELY_KEYS
        with engine_call("attach to a container"):
            self._handle = engine.api.attach_socket(
                container, params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1, "detachKeys": keys}
            )
        self._socket: Any = getattr(self._handle, "_sock", self._handle)
        self._terminal = terminal
        self._is_tls = isinstance(self._socket, ssl.SSLSocket)
        self._tls_turn = threading.Lock()
        self._socket.settimeout(0 if self._is_tls else None)

    def chunks(self) -> Iterator[tuple[int, bytes]]:
        """Output and the stream that it is from, until the container ends or the connection does."""
        unread = bytearray()
        while data := self._receive():
            if self._terminal:
                yield STDOUT, data
                continue
            unread += data
            while len(unread) >= _FRAME.size:
                stream, size = _FRAME.unpack_from(unread)
                if len(unread) < _FRAME.size + size:
                    break
                yield stream, bytes(unread[_FRAME.size : _FRAME.size + size])
                del unread[: _FRAME.size + size]

    def send(self, data: bytes) -> None:
        while data:
            data = data[self._transfer(self._socket.send, data) :]

    def end_input(self) -> None:
        self._shut_down(socket.SHUT_WR)

    def close(self) -> None:
        """Close the connection, and wake any thread that is reading or writing."""
        self._shut_down(socket.SHUT_RDWR)
        with contextlib.suppress(OSError, ValueError):
            self._handle._response.close()
        self._socket.close()

    def _shut_down(self, how: int) -> None:
        with contextlib.suppress(OSError):
            if self._is_tls:
                # The TLS socket's own method would stop it decrypting what is still to come.
                socket.socket.shutdown(self._socket, how)
            else:
                self._socket.shutdown(how)

    def _receive(self) -> bytes:
        try:
            return bytes(self._transfer(self._socket.recv, _READ_BYTES))
        except OSError:
            return b""

    def _transfer(self, call: Callable[[Any], _Result], argument: object) -> _Result:
        if not self._is_tls:
            return call(argument)
        # Two threads may not be inside one TLS session, so each waits outside it.
        while True:
            try:
                with self._tls_turn:
                    return call(argument)
            except ssl.SSLWantReadError:
                event = selectors.EVENT_READ
            except ssl.SSLWantWriteError:
                event = selectors.EVENT_WRITE
            with selectors.DefaultSelector() as selector, contextlib.suppress(ValueError):
                selector.register(self._socket, event)
                selector.select(1)
