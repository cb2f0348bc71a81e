"""Machines for the Docker back end, each with its supervisor in a container of its own."""

from pathlib import Path

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.base import Toolbox
from ambit_replay.sandbox.docker.backend import DockerSandbox
from ambit_replay.sandbox.machine.backend import MODULES, Machines
from ambit_replay.sandbox.machine.client import Answer, Connection
from ambit_replay.store.trees.entries import Tree


class DockerMachines(Machines):
    """Opens machines on a Docker or Podman engine. Raises `MachineError` unless a trial one works."""

    def __init__(self, toolbox: Toolbox, scratch: Path, platform: str) -> None:
        self._sandbox = DockerSandbox(toolbox, scratch, platform)
        super().__init__(self._sandbox.record)
        # The supervisor runs on the toolbox's Python, and an emulator cannot make its namespaces.
        if self.record.emulated or platform != "linux/amd64":
            self.close()
            raise MachineError(
                "On Docker, a machine needs a linux/amd64 case and an engine that runs it without emulation.",
                f"Run the case on a {platform} host, or point DOCKER_HOST at a linux/amd64 engine.",
            )
        self.try_one(
            "A machine needs an engine on Linux 5.14 or later (6.6 if it is rootless) that allows user "
            "namespaces, and containers with the capability SYS_ADMIN."
        )

    def connect(self, answer: Answer) -> Connection:
        return self._sandbox.start_supervisor(MODULES, answer)

    def locate(self, tree: Tree) -> str:
        return self._sandbox.locate(tree)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._sandbox.close()
