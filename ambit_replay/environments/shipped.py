"""Solves afresh the locks that ship with this package, when it is run with `python -m`."""

import json
import tempfile
from pathlib import Path
from typing import NoReturn

from ambit_replay.environments import shipped_locks
from ambit_replay.environments.builder import Builder
from ambit_replay.environments.manager import Environments
from ambit_replay.environments.request import LockRequest
from ambit_replay.formats.environment import EnvironmentSpec
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import write_atomically


def _write(path: Path, content: object) -> None:
    write_atomically(path, (json.dumps(content, indent=1) + "\n").encode())


def _no_sandbox() -> NoReturn:
    raise AssertionError("A tool is made of packages alone.")


def _solve_afresh(scratch: Path) -> None:
    platform = shipped_locks.SHIPPED_PLATFORM
    shell_tools = shipped_locks.solve_shell_tools(platform, scratch)
    _write(shipped_locks.SHELL_TOOLS_FILE, [each.to_json() for each in shell_tools])
    builder = Builder(Environments(scratch, say=print))
    for name, (requirement, cutoff) in shipped_locks.TOOLS.items():
        spec = EnvironmentSpec(packages=(requirement,))
        request = LockRequest(spec, platform, cutoff, False, scratch, Blobs(scratch), _no_sandbox)
        _write(shipped_locks.FOLDER / f"{name}.json", builder.lock(request).to_json())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        _solve_afresh(Path(folder))
