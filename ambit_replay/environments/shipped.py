"""The locks that ship with this package. `python -m ambit_replay.environments.shipped` solves them afresh."""

import functools
import json
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from ambit_replay.environments.request import LockRequest
from ambit_replay.formats.environment import EnvironmentLock, EnvironmentSpec
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import write_atomically

FOLDER = Path(__file__).with_name("locks")
TOOLS = {
    "bubblewrap": ("bubblewrap=0.11.1", datetime(2026, 6, 1, tzinfo=UTC)),
    "python": ("python=3.12", datetime(2025, 1, 17, tzinfo=UTC)),
}


@functools.cache
def shipped_lock(name: str) -> EnvironmentLock:
    return EnvironmentLock.from_bytes((FOLDER / f"{name}.json").read_bytes(), f"The lock of {name}")


def _no_sandbox() -> NoReturn:
    raise AssertionError("A tool is made of packages alone.")


def _solve_afresh() -> None:
    from ambit_replay.environments.builder import Builder
    from ambit_replay.environments.manager import Environments

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        builder = Builder(Environments(folder, say=print))
        for name, (requirement, cutoff) in TOOLS.items():
            spec = EnvironmentSpec(packages=(requirement,))
            request = LockRequest(spec, "linux/amd64", cutoff, False, folder, Blobs(folder), _no_sandbox)
            text = json.dumps(builder.lock(request).to_json(), indent=1) + "\n"
            write_atomically(FOLDER / f"{name}.json", text.encode())


if __name__ == "__main__":
    _solve_afresh()
