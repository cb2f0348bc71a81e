"""What the host must offer for bubblewrap, and what to tell a user whose host does not."""

import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.base import Toolbox

# The first release with --disable-userns.
OLDEST_VERSION = (0, 8)
_PLATFORMS = {"x86_64": "linux/amd64", "aarch64": "linux/arm64"}
_USE_DOCKER = "Use Docker, with --sandbox docker."
# A setting, its value that forbids user namespaces, one that allows them, and whose setting it is.
_SWITCHES = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0", "AppArmor, as on Ubuntu 24.04 and later,"),
    ("kernel.unprivileged_userns_clone", "0", "1", "This kernel"),
    ("user.max_user_namespaces", "0", "15000", "This kernel"),
)


@dataclass(frozen=True)
class Program:
    """The bubblewrap program to use."""

    path: str
    version: str


def require_native_linux(wanted: str) -> None:
    """Raise `MachineError` unless this is Linux on the wanted architecture."""
    if sys.platform != "linux":
        raise MachineError("bubblewrap runs only on Linux.", _USE_DOCKER)
    if _PLATFORMS.get(platform.machine()) != wanted:
        raise MachineError(f"bubblewrap cannot run {wanted} programs on {platform.machine()}.", _USE_DOCKER)


def find_program(toolbox: Toolbox) -> Program:
    """The host's bwrap if it is new enough, or else the pinned one."""
    installed = shutil.which("bwrap")
    if installed and (program := _examine(os.path.abspath(installed))):
        return program
    fetched = toolbox.bubblewrap().folder.absolute() / "opt/env/bin/bwrap"
    if program := _examine(str(fetched)):
        return program
    raise MachineError(
        f"The fetched bubblewrap ({fetched}) does not run on this machine.",
        "Install bubblewrap 0.8 or later with the system's package manager.",
    )


def _examine(path: str) -> Program | None:
    try:
        answer = subprocess.run([path, "--version"], capture_output=True, env={}, stdin=subprocess.DEVNULL)
    except OSError:
        return None
    found = re.match(r"bubblewrap ((\d+)\.(\d+)\S*)", answer.stdout.decode(errors="replace"))
    if found is None or (int(found[2]), int(found[3])) < OLDEST_VERSION:
        return None
    return Program(path, found[1])


def is_host_root() -> bool:
    """Whether we are root to the kernel, and not merely inside some user namespace."""
    return os.stat("/proc/sys").st_uid == os.geteuid()


def remedy(settings: Path = Path("/proc/sys")) -> str:
    """The likeliest cure for a sandbox that cannot be set up."""
    for name, forbidding, allowing, owner in _SWITCHES:
        setting = settings / name.replace(".", "/")
        if os.access(setting, os.R_OK) and setting.read_text().strip() == forbidding:
            return (
                f"{owner} denies user namespaces to ordinary programs. "
                f"Allow them with `sudo sysctl {name}={allowing}`, or use Docker."
            )
    return (
        "bubblewrap needs Linux 5.14 or later with user namespaces allowed, which inside a container "
        "takes the --security-opt flags in docs/install.md. Allow them, or use Docker."
    )
