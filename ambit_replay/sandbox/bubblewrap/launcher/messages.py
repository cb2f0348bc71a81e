"""What the runner and the launcher say to each other, on one socket for each job.

The runner sends a `Request`, and the launcher answers `Ready` with the command held back. The runner
sends `Start`, and shuts its side to kill the job. `Ended` comes once every process is dead.
In place of either answer the launcher may send a string: the reason that it failed.
"""

import marshal
import socket
from collections.abc import Sequence
from typing import Any, Literal, TypedDict

_LENGTH_BYTES = 4
_MAX_DESCRIPTORS = 253


class Greeting(TypedDict):
    """Sent once, on the launcher's own socket."""

    writable_overlays: bool


class Place(TypedDict):
    """A mount. A "view" shows `tree`, a "folder" is the runner's to fill, and an "overlay" is both."""

    target: str
    kind: Literal["view", "folder", "overlay"]
    tree: str
    writable: bool


class Request(TypedDict):
    """The job that the runner asks the launcher to set up."""

    program: str
    options: list[str]
    command: list[str]
    root: str
    places: list[Place]
    ports: list[int]
    network: bool
    terminal: bool
    as_host_root: bool
    memory: int
    processors: int


class Ready(TypedDict):
    """Text from the job's `/proc`. With it come the job's store and `/proc`, each overlay, and each port."""

    interfaces: str
    routes: str
    ipv6_routes: str
    mounts: str
    # Whether the kernel lets the launcher pause the job at system calls.
    supervised: bool


class Start(TypedDict):
    """The runner's signal to start the command."""

    store_bytes: int
    store_files: int
    processes: int


class Ended(TypedDict):
    """How the job ended."""

    exit_code: int
    command_ran: bool
    processes_left: int
    killed_for_memory: bool


def folder_name(index: int) -> str:
    """Where the store keeps what is written to a place."""
    return f"files-{index}"


def names_layer(index: int) -> str:
    """The lowest layer of a place's overlay. It is empty unless the runner fixes the order of listings."""
    return f"names-{index}"


def send(peer: socket.socket, message: Any, descriptors: Sequence[int] = ()) -> None:
    body = marshal.dumps(message)
    framed = len(body).to_bytes(_LENGTH_BYTES) + body
    sent = socket.send_fds(peer, [framed], descriptors) if descriptors else 0
    if sent < len(framed):
        peer.sendall(framed[sent:], socket.MSG_NOSIGNAL)


def receive(peer: socket.socket) -> tuple[Any, list[int]]:
    """The next message and the descriptors sent with it. Raises `EOFError` if the peer has gone."""
    # socket.recv_fds drops its flags, and these descriptors must not reach another job.
    header, extras, _, _ = peer.recvmsg(
        _LENGTH_BYTES, socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS), socket.MSG_CMSG_CLOEXEC
    )
    descriptors = [number for _, _, data in extras for number in memoryview(data).cast("i")]
    length = int.from_bytes(header)
    body = b""
    while len(body) < length and (part := peer.recv(length - len(body))):
        body += part
    if not header or len(body) < length:
        raise EOFError
    return marshal.loads(body), descriptors
