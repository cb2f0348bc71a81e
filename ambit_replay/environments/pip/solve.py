"""Choosing Python packages as of a date, with uv."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging import tags
from packaging.utils import parse_wheel_filename

from ambit_replay.environments.conda.solve import as_of
from ambit_replay.environments.downloads import NETWORK_REMEDY
from ambit_replay.environments.pip.index import mirror
from ambit_replay.environments.rootfs.python import Python
from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.document import iso
from ambit_replay.formats.environment import IndexFile
from ambit_replay.store.config_files import parse_toml

_MACHINES = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}
_GLIBC_MINOR = 28
_OLD_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
# The cutoff for each of these tools is never earlier than its date here.
_EARLIEST_TOOLS = {
    # Earlier releases cannot build a source release through the standard hooks.
    **dict.fromkeys(("pip", "setuptools", "wheel"), datetime(2020, 3, 1, tzinfo=UTC)),
    # The oracle's guards need pytest 3.2, which needs py.
    **dict.fromkeys(("py", "pytest"), datetime(2017, 11, 20, tzinfo=UTC)),
}


@dataclass(frozen=True)
class PipProblem:
    """A set of pip requirements to solve.

    `supplied` are the versions that conda packages have already installed, by name.
    """

    requirements: Sequence[str]
    supplied: Mapping[str, str]
    python: Python
    platform: str
    cutoff: datetime | None

    def files(self) -> dict[str, bytes]:
        pins = [f"{name}=={version}" for name, version in self.supplied.items()]
        return {"constraints.txt": "\n".join(pins).encode(), "pip.in": "\n".join(self.requirements).encode()}

    def index_options(self) -> list[str]:
        options = ["--no-config", "--color=never"]
        if self.cutoff:
            options.append(f"--exclude-newer={iso(self.cutoff)}")
            later = {name: date for name, date in _EARLIEST_TOOLS.items() if date > self.cutoff}
            options += [f"--exclude-newer-package={name}={iso(date)}" for name, date in later.items()]
        return options

    def arguments(self, folder: str) -> list[str]:
        """Return uv's arguments, given that `files()` are in `folder`."""
        return [
            *("pip", "compile", f"{folder}/pip.in", f"--constraints={folder}/constraints.txt"),
            *("--format=pylock.toml", "--no-header", "--no-python-downloads"),
            f"--python-version={self.python.release}",
            f"--python-platform={_MACHINES[self.platform]}-manylinux_2_{_GLIBC_MINOR}",
            *self.index_options(),
        ]

    def read_answer(self, pylock: bytes) -> tuple[list[IndexFile], list[IndexFile]]:
        """The wheels to install, and the source releases of what has no wheel."""
        ranks = {tag: rank for rank, tag in enumerate(self._tags())}

        def rank(wheel: Any) -> int:
            offered = parse_wheel_filename(_filename(wheel))[3]
            return min(ranks.get(tag, len(ranks)) for tag in offered)

        wheels, sources = [], []
        for package in parse_toml(pylock.decode(), "The lock that uv wrote").get("packages", ()):
            if package["name"] in self.supplied:
                continue
            offered = [w for w in package.get("wheels", ()) if self._was_out(package["name"], w)]
            usable = [w for w in offered if rank(w) < len(ranks)]
            if usable:
                wheels.append(_index_file(package, min(usable, key=lambda w: (rank(w), _filename(w)))))
            elif "sdist" in package:
                sources.append(_index_file(package, package["sdist"]))
            else:
                raise InputError(f"{package['name']} {package.get('version')} has no file for this Python.")
        return wheels, sources

    def _was_out(self, name: str, file: Any) -> bool:
        if self.cutoff is None:
            return True
        latest = max(self.cutoff, _EARLIEST_TOOLS.get(name, self.cutoff))
        return bool(file.get("upload-time", latest) <= latest)

    def _tags(self) -> list[tags.Tag]:
        names = [
            name
            for minor in range(_GLIBC_MINOR, 4, -1)
            for name in (f"manylinux_2_{minor}", _OLD_MANYLINUX.get(minor))
            if name
        ]
        platforms = [f"{name}_{_MACHINES[self.platform]}" for name in names]
        version = self.python.version
        interpreter = "cp{}{}".format(*version)
        abi = interpreter + ("t" if self.python.free_threaded else "m" if version < (3, 8) else "")
        return [
            *tags.cpython_tags(version, [abi], platforms),
            *tags.compatible_tags(version, interpreter, platforms),
        ]


def _filename(file: Any) -> str:
    return str(file.get("name") or unquote(urlsplit(file["url"]).path.rpartition("/")[2]))


def _index_file(package: Any, file: Any) -> IndexFile:
    listed = {"filename": _filename(file), "sha256": file.get("hashes", {}).get("sha256")}
    return IndexFile.from_json(
        {"name": package["name"], "version": package["version"], **listed},
        f"The index's entry for {package['name']}",
    )


def solve_wheels(problem: PipProblem) -> bytes | None:
    """An answer in wheels alone, which runs nobody's code. None if it would take a source release."""
    from uv import find_uv_bin

    variables = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    if index := mirror():
        variables["UV_DEFAULT_INDEX"] = index
    if bundle := variables.get("REQUESTS_CA_BUNDLE"):
        variables.setdefault("SSL_CERT_FILE", bundle)
    with tempfile.TemporaryDirectory() as folder:
        for name, content in problem.files().items():
            Path(folder, name).write_bytes(content)
        # No cache: uv would reuse wheels that it once built, and lists of files that are out of date.
        options = ["--no-build", "--no-cache", f"--python={sys.executable}"]
        done = subprocess.run(
            [find_uv_bin(), *problem.arguments("."), *options],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    reason = done.stderr.decode(errors="replace").strip()
    if done.returncode == 0:
        return done.stdout
    if "--no-build" in reason:
        return None
    if "No solution found" not in reason:
        raise MachineError(f"The pip requirements could not be solved:\n{reason}", NETWORK_REMEDY)
    raise InputError(
        f"The pip requirements cannot be solved for Python {problem.python.release}"
        f"{as_of(problem.cutoff)}:\n{reason}",
        "Check each name, and that its version was out by the cutoff. "
        "What `packages` installs keeps the version that it has there.",
    )
