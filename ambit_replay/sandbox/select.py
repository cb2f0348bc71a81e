"""Opening the back end that was asked for, or the best one that works here."""

from pathlib import Path
from typing import Literal

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.base import MachineSandbox, Sandbox, Toolbox

SandboxKind = Literal["auto", "bubblewrap", "docker"]


def open_sandbox(
    kind: SandboxKind, toolbox: Toolbox, scratch: Path, platform: str = "linux/amd64"
) -> Sandbox:
    """A working sandbox. `scratch` is a private folder, shared by commands, under which it makes its own."""
    if kind == "bubblewrap":
        return _open_bubblewrap(toolbox, platform)
    if kind == "docker":
        return _open_docker(toolbox, scratch, platform)
    try:
        return _open_bubblewrap(toolbox, platform)
    except MachineError as error:
        bubblewrap = error
    try:
        return _open_docker(toolbox, scratch, platform)
    except MachineError as docker:
        raise MachineError(
            f"No sandbox works on this machine.\nbubblewrap: {bubblewrap.message}\nDocker: {docker.message}",
            f"Fix either one.\nbubblewrap: {bubblewrap.remedy}\nDocker: {docker.remedy}",
        ) from None


def open_machine_sandbox(
    kind: SandboxKind, toolbox: Toolbox, scratch: Path, platform: str = "linux/amd64"
) -> MachineSandbox:
    """A working sandbox that opens machines, with the same arguments as `open_sandbox`."""
    raise MachineError("No sandbox can open a machine yet.")


def _open_bubblewrap(toolbox: Toolbox, platform: str) -> Sandbox:
    from ambit_replay.sandbox.bubblewrap.host import require_native_linux

    # The back end imports modules that only Linux has.
    require_native_linux(platform)
    from ambit_replay.sandbox.bubblewrap.backend import BubblewrapSandbox

    return BubblewrapSandbox(toolbox)


def _open_docker(toolbox: Toolbox, scratch: Path, platform: str) -> Sandbox:
    from ambit_replay.sandbox.docker.backend import DockerSandbox

    return DockerSandbox(toolbox, scratch, platform=platform)
