"""What the runner holds while one run is recorded or replayed."""

import json
import os
import socket
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from ambit_replay.formats.tape import ModelApi, RunEnding
from ambit_replay.gateway.routes import PORT, variables_for
from ambit_replay.sandbox.base import Outcome

# A socket's path may have 108 bytes on Linux and 104 on macOS, and ours add 30 to their folder's.
_LONGEST_FOLDER = 70

Result = TypeVar("Result")


def socket_folder() -> Path:
    """Make a private folder whose path is short enough for a Unix socket."""
    fits = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER
    return Path(tempfile.mkdtemp(prefix="ambit-gateway-", dir=None if fits else "/tmp"))


class Session(Generic[Result]):
    """One run's connection to the gateway.

    `ports`, `variables` and `clock` are for the `Job`. Call `finish` when it has ended.
    """

    def __init__(
        self,
        path: Path,
        apis: Sequence[ModelApi],
        finish: Callable[[RunEnding, float], tuple[Result, str]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.ports: Mapping[int, Path] = {PORT: path}
        self.variables: Mapping[str, str] = variables_for(apis)
        self.clock = clock
        # After `finish`: what the provider said of an interruption. It may quote the case.
        self.detail = ""
        self._finish = finish
        self._result: Result | None = None

    def finish(self, ending: RunEnding | Outcome) -> Result:
        ended_at = time.monotonic()
        if isinstance(ending, Outcome):
            ended_at = ending.ended_at
            ending = "timeout" if ending.ending == "limit" and ending.limit == "seconds" else ending.ending
        if self._result is None:
            self._result, self.detail = self._finish(ending, ended_at)
        return self._result

    def post(self, target: str, body: Mapping[str, Any], timeout: float | None = None) -> tuple[int, str]:
        """Make a call from the host, just as a candidate would. Returns the status and the response."""
        import http.client

        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(timeout)
            client.connect(str(self.ports[PORT]))
            connection = http.client.HTTPConnection("127.0.0.1", PORT)
            connection.sock = client
            connection.request(
                "POST", target, json.dumps(body).encode(), {"Content-Type": "application/json"}
            )
            with connection.getresponse() as response:
                return response.status, response.read().decode()
