"""Machines for the bubblewrap back end, whose supervisor is a process on this host.

bubblewrap itself can map only one user, so it takes no part.
"""

import contextlib
import json
import os
import pwd
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from ambit_replay.errors import MachineError
from ambit_replay.formats.sandbox import SandboxRecord
from ambit_replay.sandbox.base import HOST_NAME
from ambit_replay.sandbox.bubblewrap import host
from ambit_replay.sandbox.bubblewrap.exact_copies import ExactCopies
from ambit_replay.sandbox.docker.helper_programs.multiplex import Multiplexer
from ambit_replay.sandbox.loader import PYTHON_OPTIONS, first_line
from ambit_replay.sandbox.machine.backend import MODULES, Machines
from ambit_replay.sandbox.machine.client import Answer, Connection
from ambit_replay.store.trees.entries import MACHINE_IDS, Tree

_COMPLAINT_BYTES = 4096
_USE_DOCKER = "or use Docker, with --sandbox docker."


class LocalMachines(Machines):
    """Opens machines in Linux namespaces. Raises `MachineError` unless a trial one works."""

    def __init__(self) -> None:
        super().__init__(
            SandboxRecord(name="bubblewrap", version="machine supervisor", emulated=False, enforcement={})
        )
        self._mappers = [] if os.geteuid() == 0 else _mappers()
        self._copies = ExactCopies()
        self.try_one(host.remedy())

    def connect(self, answer: Answer) -> Connection:
        return _Process(self._mappers, answer)

    def locate(self, tree: Tree) -> str:
        return os.path.abspath(self._copies.exact(tree).folder)

    def close(self) -> None:
        super().close()
        self._copies.close()


class _Process:
    """A supervisor, and the connection to it."""

    def __init__(self, mappers: list[list[str]], answer: Answer) -> None:
        self._socket, theirs = socket.socketpair()
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            for end in (self._socket, theirs):
                end.setblocking(True)
            # In its own session it outlives a Ctrl-C, and so can end its jobs in order.
            self._process = subprocess.Popen(
                [sys.executable, *PYTHON_OPTIONS, HOST_NAME, *map(json.dumps, mappers)],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._complaints,
                start_new_session=True,
            )
        with contextlib.suppress(OSError):
            self._socket.sendall(first_line(MODULES))
        self._output = self._socket.makefile("rb")
        self.channels = Multiplexer(self._output.read, self._socket.sendall)
        self._reader = threading.Thread(target=self._serve, args=(answer,), daemon=True)
        self._reader.start()

    def failure(self, cause: str) -> MachineError:
        with contextlib.suppress(ValueError, OSError):
            complaint = os.pread(self._complaints.fileno(), _COMPLAINT_BYTES, 0)
            cause = complaint.decode(errors="replace").strip() or cause
        return MachineError(f"The machine's supervisor failed: {cause}.", "Run `ambit-replay doctor`.")

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._process.wait()
        self._reader.join()
        for each in (self._output, self._socket, self._complaints):
            each.close()

    def _serve(self, answer: Answer) -> None:
        with contextlib.suppress(ConnectionError):
            self.channels.serve(answer)


def _mappers(folder: Path = Path("/etc")) -> list[list[str]]:
    """Return the commands that give a user who is not root a machine's ids. Its root is that user."""
    try:
        name = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        name = str(os.geteuid())
    commands = []
    for kind, own in (("uid", os.geteuid()), ("gid", os.getegid())):
        if (program := shutil.which(f"new{kind}map")) is None:
            raise MachineError(
                f"A machine has many users, and without root that needs the program new{kind}map.",
                f"Install it (the package is `uidmap` or `shadow-utils`), {_USE_DOCKER}",
            )
        if (first := _first_subordinate_id(folder / f"sub{kind}", name)) is None:
            raise MachineError(
                f"A machine needs {MACHINE_IDS} ids, and {folder}/sub{kind} gives {name} no such range.",
                f"Add an unused one, as with `sudo usermod --add-sub{kind}s 100000-165535 {name}`, "
                + _USE_DOCKER,
            )
        commands.append([program, *map(str, (0, own, 1, 1, first, MACHINE_IDS - 1))])
    return commands


def _first_subordinate_id(path: Path, name: str) -> int | None:
    with contextlib.suppress(OSError):
        for owner, first, count in re.findall(rb"(?m)^([^:\n]+):(\d+):(\d+)$", path.read_bytes()):
            if os.fsdecode(owner) in (name, str(os.geteuid())) and int(count) >= MACHINE_IDS - 1:
                return int(first)
    return None
