"""Opening the back end that was asked for, or the best one that works here."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.base import MachineSandbox, Sandbox, Toolbox

SandboxKind = Literal["auto", "bubblewrap", "docker"]
_Backend = TypeVar("_Backend")


def open_sandbox(
    kind: SandboxKind, toolbox: Toolbox, scratch: Path, platform: str = "linux/amd64"
) -> Sandbox:
    """A working sandbox. `scratch` is a private folder, shared by commands, under which it makes its own."""
    return _choose(
        kind,
        lambda: _open_bubblewrap(toolbox, platform),
        lambda: _open_docker(toolbox, scratch, platform),
        "No sandbox works on this machine.",
    )


def open_machine_sandbox(
    kind: SandboxKind, toolbox: Toolbox, scratch: Path, platform: str = "linux/amd64"
) -> MachineSandbox:
    """A working sandbox that opens machines, with the same arguments as `open_sandbox`."""
    return _choose(
        kind,
        lambda: _open_local_machines(platform),
        lambda: _open_docker_machines(toolbox, scratch, platform),
        'No sandbox here can run a case with scope = "machine".',
    )


def _choose(
    kind: SandboxKind, bubblewrap: Callable[[], _Backend], docker: Callable[[], _Backend], neither: str
) -> _Backend:
    if kind != "auto":
        return bubblewrap() if kind == "bubblewrap" else docker()
    try:
        return bubblewrap()
    except MachineError as error:
        first = error
    try:
        return docker()
    except MachineError as second:
        raise MachineError(
            f"{neither}\nbubblewrap: {first.message}\nDocker: {second.message}",
            f"Fix either one.\nbubblewrap: {first.remedy}\nDocker: {second.remedy}",
        ) from None


def _open_local_machines(platform: str) -> MachineSandbox:
    from ambit_replay.sandbox.bubblewrap.host import require_native_linux
    from ambit_replay.sandbox.machine.local import LocalMachines

    require_native_linux(platform)
    return LocalMachines()


def _open_docker_machines(toolbox: Toolbox, scratch: Path, platform: str) -> MachineSandbox:
    from ambit_replay.sandbox.machine.docker import DockerMachines

    return DockerMachines(toolbox, scratch, platform)


def _open_bubblewrap(toolbox: Toolbox, platform: str) -> Sandbox:
    from ambit_replay.sandbox.bubblewrap.host import require_native_linux

    # The back end imports modules that only Linux has.
    require_native_linux(platform)
    from ambit_replay.sandbox.bubblewrap.backend import BubblewrapSandbox

    return BubblewrapSandbox(toolbox)


def _open_docker(toolbox: Toolbox, scratch: Path, platform: str) -> Sandbox:
    from ambit_replay.sandbox.docker.backend import DockerSandbox

    return DockerSandbox(toolbox, scratch, platform=platform)
