"""A machine's loopback network, and the ports on it that lead to the runner."""

import contextlib
import fcntl
import json
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterable

from ambit_replay.sandbox.docker.helper_programs.multiplex import Multiplexer, join

# Each connection costs the runner threads and a window of memory. Any more wait to be accepted.
_MOST_CONNECTIONS = 256
_SET_FLAGS, _UP = 0x8914, 0x1
# As in a Docker container, these need no capability over the network.
_SETTINGS = {"ip_unprivileged_port_start": "0", "ping_group_range": "{0} {1}"}
# The kernel's table may skip a row while other connections come and go.
_LOOKUPS = 3


def start_loopback(groups: range) -> None:
    """Bring up loopback in a new network, for processes that have these groups."""
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    for name, value in _SETTINGS.items():
        with open(f"/proc/sys/net/ipv4/{name}", "w") as file:
            file.write(value.format(groups[0], groups[-1]))


class Ports:
    """Listens for as long as the machine lasts, so that no process of a job can take one of these ports."""

    def __init__(self, channels: Multiplexer, ports: Iterable[int]) -> None:
        self._channels = channels
        # For each running job: its ports, and whether a connection may reach them.
        self.jobs: dict[str, tuple[list[int], Callable[[socket.socket], bool]]] = {}
        for port in ports:
            listener = socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN)
            threading.Thread(target=self._accept, args=(listener, port), daemon=True).start()

    def _accept(self, listener: socket.socket, port: int) -> None:
        room = threading.Semaphore(_MOST_CONNECTIONS)
        while True:
            with contextlib.suppress(ConnectionError):
                connection, _ = listener.accept()
                room.acquire()
                threading.Thread(target=self._carry, args=(connection, port, room), daemon=True).start()

    def _carry(self, connection: socket.socket, port: int, room: threading.Semaphore) -> None:
        with connection, contextlib.suppress(OSError):
            for name, (ports, admits) in list(self.jobs.items()):
                if port in ports and admits(connection):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    join(connection, self._channels.open(json.dumps([name, port]).encode()))
                    break
        room.release()


def other_end(connection: socket.socket) -> str | None:
    """Return the name that `/proc/PID/fd` gives to the other end of a connection, while that is open."""
    theirs, ours = (
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (connection.getpeername(), connection.getsockname())
    )
    for table in ("tcp", "tcp6") * _LOOKUPS:
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as rows:
            for row in map(str.split, rows):
                if row[1] in _spellings(theirs) and row[2] in _spellings(ours):
                    return f"socket:[{row[9]}]"
    return None


def _spellings(address: str) -> tuple[str, str]:
    """An IPv4 address in the kernel's tables: as it is, and as an IPv6 socket has it."""
    return address, f"0000000000000000FFFF0000{address}"
