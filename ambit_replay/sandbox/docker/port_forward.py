"""Ports for a job that has no route.

A second container owns an empty network namespace and listens on its loopback. The job joins that
namespace and shares nothing else with it. Connections leave over the relay's standard streams.
"""

import contextlib
import socket
import threading
from collections.abc import Mapping
from pathlib import Path

from ambit_replay.sandbox.docker.engine import Engine
from ambit_replay.sandbox.docker.helper import Helper, helper_settings
from ambit_replay.sandbox.docker.helper_programs import multiplex
from ambit_replay.sandbox.loader import HELPER_PROGRAMS

_MODULES = (f"{HELPER_PROGRAMS}.multiplex", f"{HELPER_PROGRAMS}.forward")
_NOBODY = "65534:65534"


class PortForwarder:
    """Connects a job's loopback ports to Unix sockets on the host."""

    def __init__(self, engine: Engine, image: str, ports: Mapping[int, Path]) -> None:
        self._ports = ports
        self._listening = threading.Event()
        self._connections: set[socket.socket] = set()
        settings = helper_settings(image, [str(port) for port in ports], user=_NOBODY)
        settings["HostConfig"]["Sysctls"] = {"net.ipv4.ip_unprivileged_port_start": "0"}
        self._helper = Helper(engine, "relay", settings, _MODULES, self._answer)
        self.container = self._helper.container

    def await_listening(self) -> None:
        while not self._listening.wait(0.05):
            if self._helper.channels.ended:
                raise self._helper.failure("it ended before it listened")

    def close(self) -> None:
        try:
            self._helper.close()
        finally:
            for connection in list(self._connections):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def _answer(self, port: bytes, channel: multiplex.Channel) -> None:
        if not port:
            self._listening.set()
            return
        with (
            contextlib.closing(channel),
            contextlib.suppress(OSError),
            socket.socket(socket.AF_UNIX) as outside,
        ):
            outside.connect(str(self._ports[int(port)]))
            self._connections.add(outside)
            multiplex.join(outside, channel)
            self._connections.discard(outside)
