"""Containers that run our own code, on the toolbox's Python, and never on a root that a case chose."""

import io
import threading
from collections.abc import Callable, Iterator, Sequence

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.docker.attachment import Attachment
from ambit_replay.sandbox.docker.engine import Engine, Settings, engine_call
from ambit_replay.sandbox.docker.helper_programs.multiplex import Channel, Multiplexer
from ambit_replay.sandbox.docker.settings import sealed_settings
from ambit_replay.sandbox.loader import PYTHON_OPTIONS, first_line
from ambit_replay.sandbox.streams import STDOUT, StreamCollector
from ambit_replay.store.trees.archives import ChunkStream

_COMPLAINT_BYTES = 4096


def helper_settings(image: str, arguments: Sequence[str], *, user: str) -> Settings:
    """Return the settings of a helper container."""
    settings = sealed_settings(image, ["/opt/env/bin/python", *PYTHON_OPTIONS, *arguments])
    # A helper ends with its input, so even after SIGKILL it goes at once, and its volumes with it.
    settings["HostConfig"]["AutoRemove"] = True
    return settings | {"User": user}


class Helper:
    """A running helper container, and the connection to it."""

    def __init__(
        self,
        engine: Engine,
        role: str,
        settings: Settings,
        modules: Sequence[str],
        answer: Callable[[bytes, Channel], None] | None = None,
    ) -> None:
        self._engine = engine
        self._role = role
        self._complaint = StreamCollector(_COMPLAINT_BYTES)
        self.container = engine.create(role, settings)
        try:
            self._attachment = Attachment(engine, self.container)
            with engine_call(f"start the {role} container"):
                engine.api.start(self.container)
        except BaseException:
            engine.remove(self.container)
            raise
        self.channels = Multiplexer(
            io.BufferedReader(ChunkStream(self._output())).read, self._attachment.send
        )
        threading.Thread(target=self.channels.serve, args=(answer,), daemon=True).start()
        try:
            self._attachment.send(first_line(modules))
        except OSError as error:
            self.close()
            raise self.failure(str(error)) from None

    def failure(self, cause: str) -> MachineError:
        complaint = self._complaint.stream().kept.decode(errors="replace").strip()
        return MachineError(
            f"The {self._role} container failed: {cause}. {complaint}".strip(),
            "See that the Docker engine is running, has free disk space and can run this platform.",
        )

    def close(self) -> None:
        try:
            self._engine.remove(self.container)
        finally:
            self._attachment.close()

    def _output(self) -> Iterator[bytes]:
        for stream, data in self._attachment.chunks():
            if stream == STDOUT:
                yield data
            else:
                self._complaint.add(data)
