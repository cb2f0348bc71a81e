"""A Python with the tests' own packages, as an archive for a task's image, which may have no Python."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from ambit_replay.environments.request import LockRequest
from ambit_replay.formats.environment import EnvironmentSpec
from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.runtime import DEFAULT_PLATFORM, Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.config_files import validate_settings
from ambit_replay.store.trees.entries import Entry, walk
from ambit_replay.store.trees.tar import tar_chunks

DEFAULT_PYTHON = "3.12"
# Each case carries the archive, so what no test runner reads is left out.
_UNNEEDED = Patterns(
    [
        *("/include", "/man", "/share/doc", "/share/info", "/share/locale", "/share/man", "/share/terminfo"),
        *("/lib/*.a", "/lib/libpython*", "/lib/libtcl*", "/lib/libtk*", "/lib/tcl*", "/lib/tk*"),
        *("/lib/python3*/idlelib", "/lib/python3*/lib-dynload/_test*", "/bin/*-conda-*"),
    ]
)


class Runners:
    """Builds the Python archives that tasks' tests run on.

    Tasks that need the same packages share one file on the disk.
    """

    def __init__(self, cutoff: datetime, runtime: Runtime) -> None:
        self._cutoff = cutoff
        self._runtime = runtime
        self._written: dict[EnvironmentSpec, Path] = {}

    def write(self, python: str | None, requirements: Sequence[str], target: Path) -> None:
        table = {"packages": [f"python={python or DEFAULT_PYTHON}"], "pip": sorted(set(requirements))}
        spec = validate_settings(table, EnvironmentSpec, "The packages of its tests")
        if spec not in self._written:
            archive = self._runtime.home.new_folder() / target.name
            with archive.open("wb") as file:
                file.writelines(tar_chunks(self._entries(spec)))
            self._written[spec] = archive
        target.unlink(missing_ok=True)
        try:
            os.link(self._written[spec], target)
        except OSError:
            shutil.copyfile(self._written[spec], target)

    def _entries(self, spec: EnvironmentSpec) -> Iterator[Entry]:
        runtime, folder = self._runtime, self._runtime.home.new_folder()
        request = LockRequest(
            spec=spec,
            platform=DEFAULT_PLATFORM,
            cutoff=self._cutoff,
            for_candidate=False,
            folder=folder,
            blobs=Blobs(folder),
            sandbox=runtime.sandbox,
        )
        root = runtime.environments.provide(runtime.environments.lock(request), request.blobs)
        for prefix in ("opt/env/", "opt/tools/"):
            for entry in walk(root.folder / prefix, skip=_UNNEEDED.match):
                yield replace(entry, path=prefix.encode() + entry.path)
