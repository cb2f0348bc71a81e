"""The runner's side of the launcher: starting it, handing it jobs, and ending it."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any

from ambit_replay.sandbox.base import MOUNT_POINTS, USER_ID
from ambit_replay.sandbox.bubblewrap.launcher import messages
from ambit_replay.store.trees.entries import TREE_MTIME

_PROGRAM = (
    "import sys; sys.path.append(sys.argv[1]); from launcher.main import main; "
    f"main({USER_ID}, {list(MOUNT_POINTS)}, {TREE_MTIME})"
)


class LaunchError(Exception):
    """The launcher could not do what was asked, or has gone."""


class Launcher:
    """One launcher process. Threads may share it."""

    def __init__(self) -> None:
        self.closed = False
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)
        with theirs:
            theirs.setblocking(True)
            # In its own session it outlives a Ctrl-C, and so can end its jobs in order.
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _PROGRAM, os.path.dirname(os.path.abspath(__file__))],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def greeting(self) -> messages.Greeting:
        """Wait until the launcher is ready. Call this once."""
        greeting: messages.Greeting = answer(self._socket)[0]
        return greeting

    def submit(self, request: messages.Request, streams: Sequence[int]) -> socket.socket:
        """The socket on which the rest is said about this job. Closing it kills the job."""
        ours, theirs = socket.socketpair()
        with theirs, self._lock:
            try:
                ours.setblocking(True)
                theirs.setblocking(True)
                messages.send(self._socket, request, [theirs.fileno(), *streams])
            except BaseException:
                ours.close()
                raise
        return ours

    def close(self) -> None:
        """End the launcher, and wait until every process of every job is dead."""
        self.closed = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._process.wait()
        with self._lock:
            self._socket.close()


def answer(peer: socket.socket) -> tuple[Any, list[int]]:
    """Receive the launcher's answer, or raise `LaunchError`."""
    try:
        message, descriptors = messages.receive(peer)
    except (EOFError, ConnectionError):
        raise LaunchError("its launcher ended unexpectedly") from None
    if isinstance(message, str):
        raise LaunchError(message)
    return message, descriptors
