"""The locks that ship with this package. `shipped.py` solves them again."""

import functools
import json
from datetime import UTC, datetime
from pathlib import Path

from ambit_replay.formats.environment import CondaPackage, EnvironmentLock

FOLDER = Path(__file__).with_name("locks")
TOOLS = {
    "bubblewrap": ("bubblewrap=0.11.1", datetime(2026, 6, 1, tzinfo=UTC)),
    "python": ("python=3.12", datetime(2025, 1, 17, tzinfo=UTC)),
}
# Cached solves are kept under this date, so move it whenever the shell tools change.
SHELL_TOOLS_AS_OF = datetime(2026, 6, 1, tzinfo=UTC)
SHELL_TOOLS_FILE = FOLDER / "shell-tools.json"
SHIPPED_PLATFORM = "linux/amd64"


@functools.cache
def shipped_lock(name: str) -> EnvironmentLock:
    return EnvironmentLock.from_bytes((FOLDER / f"{name}.json").read_bytes(), f"The lock of {name}")


def shell_tools(platform: str, cache: Path) -> tuple[CondaPackage, ...]:
    """The packages of every shell tool. They are solved only for a platform whose list does not ship."""
    if platform != SHIPPED_PLATFORM:
        return solve_shell_tools(platform, cache)
    return tuple(map(CondaPackage.model_validate, json.loads(SHELL_TOOLS_FILE.read_bytes())))


def solve_shell_tools(platform: str, cache: Path) -> tuple[CondaPackage, ...]:
    from ambit_replay.environments.assembly.shell_tools import KEPT_FILES
    from ambit_replay.environments.conda.solve import CondaSolver

    solved = CondaSolver(cache).solve(list(KEPT_FILES), platform, SHELL_TOOLS_AS_OF)
    return tuple(package for package in solved if package.name in KEPT_FILES)
