"""The candidate's code under a black-box oracle, which meets it only as bytes on a socket."""

import contextlib
import dataclasses
import socket
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from ambit_replay.sandbox.base import Job, Stream
from ambit_replay.sandbox.case_setup import CaseSetup, ProcessNotReadyError

SUBJECT_PORT = 7007
SUBJECT_VARIABLE = "AMBIT_SUBJECT_PORT"
MAX_SUBJECTS_AT_ONCE = 8
_MAX_LOGS = 8


class BlackBoxServer:
    """Starts the subject in a new sandbox for each connection, as its standard input and output."""

    def __init__(self, stage: CaseSetup, subject: Job) -> None:
        self._stage = stage
        self._stop = threading.Event()
        self._subject = dataclasses.replace(subject, stop=self._stop)
        self._started: list[Future[None]] = []
        self._pool = ThreadPoolExecutor(MAX_SUBJECTS_AT_ONCE)
        self._folder = tempfile.TemporaryDirectory(prefix="ambit-replay-")
        self._listener = socket.socket(socket.AF_UNIX)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self.path = Path(self._folder.name) / "subject"
        self.logs: list[tuple[str, Stream]] = []

    def __enter__(self) -> Self:
        self._listener.bind(str(self.path))
        self._listener.listen(128)
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        # Closing a listener does not wake a thread that waits on it, but a connection does.
        with socket.socket(socket.AF_UNIX) as waker:
            waker.connect(str(self.path))
        self._acceptor.join()
        self._pool.shutdown()
        self._listener.close()
        self._folder.cleanup()
        for started in self._started:
            started.result()

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            if self._stop.is_set():
                connection.close()
                return
            self._started.append(self._pool.submit(self._serve, connection))

    def _serve(self, connection: socket.socket) -> None:
        with connection:
            if self._stop.is_set():
                return
            try:
                outcome = self._stage.run(dataclasses.replace(self._subject, channel=connection))
                stderr = outcome.stderr
                trouble = f"It ran into its limit on {outcome.limit}." if outcome.limit else ""
            except ProcessNotReadyError as error:
                # The candidate's workspace may be the cause, so the oracle just sees a silent subject.
                stderr, trouble = Stream(), str(error)
            ending = Stream(trouble.encode(), len(trouble.encode()))
            for name, stream in (("subject stderr", stderr), ("subject ending", ending)):
                if stream.size and len(self.logs) < _MAX_LOGS:
                    self.logs.append((name, stream))
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
