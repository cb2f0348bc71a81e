"""Receives what the guards observe, on a socket outside the sandbox. All that arrives is untrusted."""

import contextlib
import secrets
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ambit_replay.oracles.guards.signs import KINDS, Sign

PORT = 14103
MAX_BYTES = 128 * 2**20
MAX_SIGNS = 10_000
_MAX_PROCESSES = 100_000
_SECONDS_TO_SEND = 60


@dataclass
class Process:
    """A Python process that ran the oracle's program or its tests."""

    name: str
    is_command: bool
    ran_tests: bool = False
    open_sessions: int = 0
    has_ended: bool = False
    # The exit status that its program chose, if the guards saw it.
    status: str = ""


@dataclass
class Record:
    """What the guards saw in one run of an oracle."""

    signs: set[Sign] = field(default_factory=set)
    processes: list[Process] = field(default_factory=list)
    # Every outcome that each test had, by the runner's own id.
    outcomes: dict[str, set[str]] = field(default_factory=dict)
    # How many tests passed, for each runner that set out to run some.
    passes: dict[str, int] = field(default_factory=dict)


class _Recorder(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 128

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), socketserver.BaseRequestHandler)
        self.record = Record()
        self._lock = threading.Lock()
        self._by_token: dict[str, Process] = {}
        self._by_id: dict[str, Process] = {}
        self._room = MAX_BYTES

    def finish_request(self, request: object, _address: object) -> None:
        """Answer one message: its length, a line break, and its fields with a zero byte between them."""
        assert isinstance(request, socket.socket)
        request.settimeout(_SECONDS_TO_SEND)
        with contextlib.suppress(OSError, ValueError, LookupError), request.makefile("rb") as stream:
            size = int(stream.readline(16))
            if self._take_room(size):
                verb, *fields = stream.read(size).decode(errors="replace").split("\0")
                with self._lock:
                    reply = self._note(verb, fields)
                request.sendall(reply.encode())

    def _take_room(self, size: int) -> bool:
        with self._lock:
            self._room -= max(size, 0)
            is_full = len(self.record.signs) > MAX_SIGNS or len(self._by_token) > _MAX_PROCESSES
            if size < 0 or self._room < 0 or is_full:
                # Flooding the recorder must not silence it.
                self.record.signs.add(Sign("unfinished", "the guards' record"))
                return False
            return True

    def _note(self, verb: str, fields: Sequence[str]) -> str:
        if verb == "sign" and fields[0] in KINDS:
            kind, subject, place = fields
            self.record.signs.add(Sign(kind, subject, place))
        elif verb == "depth":
            above = (self._by_id.get(ancestor) for ancestor in fields)
            return str(next((depth for depth, each in enumerate(above, 1) if each and each.open_sessions), 0))
        elif verb == "begin":
            process_id, name, role = fields
            token = secrets.token_hex(16)
            self._by_token[token] = self._by_id[process_id] = Process(name, role == "command")
            self.record.processes.append(self._by_token[token])
            return token
        else:
            self._note_progress(verb, self._by_token[fields[0]], fields[1:])
        return ""

    def _note_progress(self, verb: str, process: Process, fields: Sequence[str]) -> None:
        if verb == "open":
            process.ran_tests, process.open_sessions = True, process.open_sessions + 1
        elif verb == "close":
            runner, passed, *pairs = fields
            process.open_sessions -= 1
            if passed:
                self.record.passes[runner] = self.record.passes.get(runner, 0) + int(passed)
            for test_id, outcome in zip(pairs[::2], pairs[1::2], strict=True):
                self.record.outcomes.setdefault(test_id, set()).add(outcome)
        elif verb == "end":
            process.has_ended, process.status = True, fields[0]


@contextlib.contextmanager
def recording() -> Iterator[tuple[Path, Record]]:
    """Yield the socket to join to the sandbox's `PORT`, and the record, which is complete afterwards."""
    with tempfile.TemporaryDirectory(prefix="ambit-replay-") as folder:
        path, is_over = Path(folder) / "guards", threading.Event()
        with _Recorder(path) as recorder:

            def serve() -> None:
                while not is_over.is_set():
                    recorder.handle_request()

            thread = threading.Thread(target=serve, daemon=True)
            thread.start()
            try:
                yield path, recorder.record
            finally:
                is_over.set()
                # A connection wakes the thread at once, which `shutdown` would not.
                with socket.socket(socket.AF_UNIX) as waker:
                    waker.connect(str(path))
                thread.join()
