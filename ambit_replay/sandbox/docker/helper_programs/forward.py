"""Listens on the job's loopback, and gives each connection a channel to the runner."""

import contextlib
import socket
import sys
import threading

from ambit_replay.sandbox.docker.helper_programs.multiplex import Multiplexer, join, write_to_runner

# Each connection costs the runner threads and a window of memory. Any more wait to be accepted.
MAX_CONNECTIONS = 256
_BACKLOG = 4096


def main(*ports: str) -> None:
    channels = Multiplexer(sys.stdin.buffer.read, write_to_runner)
    room = threading.Semaphore(MAX_CONNECTIONS)

    def carry(connection: socket.socket, port: str) -> None:
        with connection, contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            join(connection, channels.open(port.encode()))
        room.release()

    def accept(listener: socket.socket, port: str) -> None:
        while True:
            with contextlib.suppress(ConnectionError):
                connection, _ = listener.accept()
                room.acquire()
                threading.Thread(target=carry, args=(connection, port), daemon=True).start()

    for port in ports:
        listener = socket.create_server(("127.0.0.1", int(port)), backlog=_BACKLOG)
        threading.Thread(target=accept, args=(listener, port), daemon=True).start()
    # A lane with no port says that all are listening.
    channels.open(b"").close()
    channels.serve()
