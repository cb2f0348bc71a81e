"""Makes a Python project work from the workspace as if it were installed, with no install in its environment.

So the commits of one project can share an environment, and the tests always see the candidate's code.
"""

import posixpath
import re
import shlex
from collections.abc import Mapping

from ambit_replay.authoring.history.projects.backend import COMPILER_VARIABLES, Distribution
from ambit_replay.authoring.history.projects.setup import INSTALLED, Setup
from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.store.trees.entries import TREE_MTIME, Kind

_CONSOLE_SCRIPTS = re.compile(r"(?ms)^\[console_scripts\]$(.*?)(?=^\[|\Z)")
_ENTRY_POINT = re.compile(r"(?m)^(\w[\w.+-]{0,99})\s*=\s*([\w.]+)\s*:\s*([\w.]+)", re.ASCII)
_SCRIPT = """\
#!/usr/bin/env python
import sys
import {module}

sys.exit({module}.{function}())
"""
# Its arguments are each file's path and text.
_WRITE_FILES = 'while [ $# != 0 ]; do mkdir -p "${1%/*}"; printf %s "$2" > "$1"; shift 2; done'
# From a clean copy, since few builds know when a header has changed. Old extensions go first, so that a
# build that fails cannot leave them to be tested.
_BUILD = """\
(
  set -e
  export {variables}
  work=$(mktemp -d)
  find {root} \\( -name '*.cpython-*.so' -o -name '*.abi3.so' \\) -delete
  mkdir "$work/source"
  tar -C /workspace --exclude=./.git --exclude=./build -c . | tar -C "$work/source" -x
  python -m pip install --quiet --no-index --no-deps --no-build-isolation --no-compile \\
    --target "$work/built" "$work/source/"{folder}
  tar -C "$work/built" --exclude='./*-info' --exclude=./bin -c . | tar -C {root} -x --skip-old-files
  rm -rf "$work"
)"""
# Every file of a base has one time, so any other time marks a change.
_REBUILD = f"""\
#!/bin/bash
# Builds the project's extension modules again, if a file that they may be made from has changed.
sources='.*([.](c|cc|cpp|cxx|h|hpp|inc|pyx|pxd|pxi|f|f90|rs|in|src|tp|so|toml|build)|/setup[^/]*|/CMake.*)'
changed=$(find /workspace -regextype posix-extended -name .git -prune \\
  -o -type f -newermt @{TREE_MTIME} -iregex "$sources" -print -quit)
[ -n "$changed" ] || exit 0
"""


def install(projects: Mapping[str, Distribution], base: Snapshot, setup: Setup) -> None:
    """Add to a setup all that installing the projects, which are given by folder, would provide."""
    search_path: list[str] = []
    generated: list[str] = []
    builds: list[str] = []
    for folder, distribution in projects.items():
        roots = [
            _in_workspace(folder, root) for root in distribution.roots or [_usual_root(base.below(folder))]
        ]
        search_path += roots
        setup.installed |= _installed_files(distribution)
        if distribution.needs_build:
            setup.add("tools", distribution.tools)
            builds.append(_build_script(distribution, folder, roots[0]))
            continue
        for path, text in distribution.generated.items():
            generated += [_in_workspace(folder, path), text]
    setup.variables["PYTHONPATH"] = ":".join(
        [*search_path, *([f"/input/{INSTALLED}"] if setup.installed else [])]
    )
    if generated or builds:
        steps = [*([_WRITE_FILES] if generated else []), *builds]
        setup.environment["prepare"] = ["bash", "-ec", "\n".join(steps), "bash", *generated]
    if builds:
        setup.installed["bin/rebuild-extensions"] = _REBUILD + "\n".join(builds) + "\n"
        setup.wrapper = ["bash", "-c", f'/input/{INSTALLED}/bin/rebuild-extensions; exec "$@"', "bash"]


def _in_workspace(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join("/workspace", folder, path))


def _usual_root(project: Snapshot) -> str:
    """Return the folder that holds the packages of a project whose build did not show it."""
    for name in ("src", "lib"):
        is_plain_folder = project.kind(name) is Kind.FOLDER and f"{name}/__init__.py" not in project.files
        if is_plain_folder and any(path.endswith(".py") for path in project.below(name).files):
            return name
    return ""


def _installed_files(distribution: Distribution) -> dict[str, str]:
    """Return what `importlib.metadata` reads, and the console scripts."""
    if not re.fullmatch(r"[a-z0-9-]{1,100}", distribution.name):
        return {}
    folder = f"{distribution.name.replace('-', '_')}-{distribution.version}.dist-info"
    scripts = _ENTRY_POINT.findall("".join(_CONSOLE_SCRIPTS.findall(distribution.entry_points)))
    return {
        f"{folder}/METADATA": "".join(f"{key}: {value}\n" for key, value in distribution.headers.items()),
        f"{folder}/entry_points.txt": distribution.entry_points,
        **{f"bin/{name}": _SCRIPT.format(module=module, function=call) for name, module, call in scripts},
    }


def _build_script(distribution: Distribution, folder: str, root: str) -> str:
    # A base has no tags to take the version from.
    versions = dict.fromkeys(("SETUPTOOLS_SCM_PRETEND_VERSION", "PBR_VERSION"), distribution.version)
    variables = shlex.join(f"{name}={value}" for name, value in (COMPILER_VARIABLES | versions).items())
    return _BUILD.format(variables=variables, folder=shlex.quote(folder or "."), root=shlex.quote(root))
