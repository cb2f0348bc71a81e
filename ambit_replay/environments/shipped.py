"""The locks that ship with this package. `python -m ambit_replay.environments.shipped` solves them afresh."""

import functools
import json
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from ambit_replay.environments.request import LockRequest
from ambit_replay.formats.environment import CondaPackage, EnvironmentLock, EnvironmentSpec
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import write_atomically

FOLDER = Path(__file__).with_name("locks")
TOOLS = {
    "bubblewrap": ("bubblewrap=0.11.1", datetime(2026, 6, 1, tzinfo=UTC)),
    "python": ("python=3.12", datetime(2025, 1, 17, tzinfo=UTC)),
}
# Cached solves are kept under this date, so move it whenever the shell tools change.
SHELL_TOOLS_AS_OF = datetime(2026, 6, 1, tzinfo=UTC)
_SHELL_TOOLS_FILE = FOLDER / "shell-tools.json"
_SHIPPED_PLATFORM = "linux/amd64"


@functools.cache
def shipped_lock(name: str) -> EnvironmentLock:
    return EnvironmentLock.from_bytes((FOLDER / f"{name}.json").read_bytes(), f"The lock of {name}")


def shell_tools(platform: str, cache: Path) -> tuple[CondaPackage, ...]:
    """The packages of every shell tool. They are solved only for a platform whose list does not ship."""
    if platform != _SHIPPED_PLATFORM:
        return _solve_shell_tools(platform, cache)
    return tuple(map(CondaPackage.model_validate, json.loads(_SHELL_TOOLS_FILE.read_bytes())))


def _solve_shell_tools(platform: str, cache: Path) -> tuple[CondaPackage, ...]:
    from ambit_replay.environments.conda.solve import solve_packages
    from ambit_replay.environments.rootfs.shell_tools import KEPT_FILES

    solved = solve_packages(list(KEPT_FILES), platform, SHELL_TOOLS_AS_OF, cache)
    return tuple(package for package in solved if package.name in KEPT_FILES)


def _write(path: Path, content: object) -> None:
    write_atomically(path, (json.dumps(content, indent=1) + "\n").encode())


def _no_sandbox() -> NoReturn:
    raise AssertionError("A tool is made of packages alone.")


def _solve_afresh() -> None:
    from ambit_replay.environments.builder import Builder
    from ambit_replay.environments.manager import Environments

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write(_SHELL_TOOLS_FILE, [each.to_json() for each in _solve_shell_tools(_SHIPPED_PLATFORM, folder)])
        builder = Builder(Environments(folder, say=print))
        for name, (requirement, cutoff) in TOOLS.items():
            spec = EnvironmentSpec(packages=(requirement,))
            request = LockRequest(spec, _SHIPPED_PLATFORM, cutoff, False, folder, Blobs(folder), _no_sandbox)
            _write(FOLDER / f"{name}.json", builder.lock(request).to_json())


if __name__ == "__main__":
    _solve_afresh()
