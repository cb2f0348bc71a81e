"""A Python with the tests' own packages, as an archive for a task's image, which may have no Python."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from packaging.utils import canonicalize_name

from ambit_replay.authoring.importers.harbor.downloads import RUNNER_PROGRAMS
from ambit_replay.environments.request import LockRequest
from ambit_replay.formats.environment import EnvironmentSpec
from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.runtime import DEFAULT_PLATFORM, Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.config_files import validate_settings
from ambit_replay.store.trees.entries import Entry, Kind, walk
from ambit_replay.store.trees.tar import tar_chunks

DEFAULT_PYTHON = "3.12"
# Each case carries the archive, so what no test runner reads is left out.
_UNNEEDED = Patterns(
    [
        *("/include", "/man", "/share/doc", "/share/info", "/share/locale", "/share/man", "/share/terminfo"),
        *("/lib/*.a", "/lib/libpython*", "/lib/libtcl*", "/lib/libtk*", "/lib/tcl*", "/lib/tk*"),
        *("/lib/python3*/idlelib", "/lib/python3*/lib-dynload/_test*", "/bin/*-conda-*"),
        # Of the shell tools, Python takes only some libraries.
        *("/opt/tools/bin", "/opt/tools/etc", "/opt/tools/libexec", "/opt/tools/share"),
    ]
)
_INTERPRETER = re.compile(rb"bin/python(3(\.\d+)?)?")
_SCRIPT = re.compile(rb"^(?:\.\./)+bin/([^/,]+),", re.MULTILINE)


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
        lock = runtime.environments.lock(request)
        root = runtime.environments.provide(lock, request.blobs)
        wheels = {_distribution(wheel.filename.encode()) for wheel in lock.wheels}
        programs = set[bytes]()
        for entry in walk(root.folder / "opt/env", skip=_UNNEEDED.match):
            if _INTERPRETER.fullmatch(entry.path):
                programs.add(entry.path.removeprefix(b"bin/"))
            elif entry.path.endswith(b".dist-info/RECORD"):
                entry.chunks = (record := b"".join(entry.chunks),)
                # The Python from conda-forge has a pip, which one from uv does not.
                if _distribution(entry.path) in wheels:
                    programs.update(_SCRIPT.findall(record))
            if not entry.target.startswith(b"../opt/tools/bin/"):
                yield replace(entry, path=b"opt/env/" + entry.path)
        for name in sorted(programs):
            yield Entry(
                b"%s/%s" % (RUNNER_PROGRAMS[1:].encode(), name), Kind.LINK, target=b"/opt/env/bin/" + name
            )


def _distribution(path: bytes) -> str:
    """Return the name of the package that a wheel, or a file in a `.dist-info` folder, belongs to."""
    return canonicalize_name(
        os.fsdecode(path.removesuffix(b"/RECORD").rpartition(b"/")[2].partition(b"-")[0])
    )
