"""Bytecode for the Python packages of a root, which being read-only cannot keep any itself.

It is no part of a lock: making it runs the root's own interpreter, and carrying it would cost megabytes.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from ambit_replay.environments.assembly.root import PREFIXES
from ambit_replay.environments.build.steps import BUILD_LIMITS
from ambit_replay.environments.request import EnvironmentCache
from ambit_replay.environments.rootfs.python import find_python
from ambit_replay.environments.rootfs.tree_builder import TreeBuilder
from ambit_replay.formats.environment import EnvironmentLock
from ambit_replay.sandbox.base import Job, Mount, Sandbox
from ambit_replay.store.trees.entries import Entry, Kind, Tree

# Runs in the sandbox, on Python 3.7 or later. A package's own tests are seldom imported.
_COMPILE = """
import importlib.util, os, py_compile, sys
top = sys.argv[1]
for folder, folders, names in os.walk(top):
    folders[:] = sorted(set(folders) - {"tests"})
    for source in sorted(os.path.join(folder, name) for name in names if name.endswith(".py")):
        cached = importlib.util.cache_from_source(source)
        try:
            py_compile.compile(
                source,
                os.path.join("/output", os.path.relpath(cached, top)),
                doraise=True,
                invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
            )
        except (OSError, py_compile.PyCompileError):
            pass
"""


def add_bytecode(
    environments: EnvironmentCache,
    lock: EnvironmentLock,
    plain: Tree,
    sandbox: Callable[[], Sandbox],
    root: Tree | None,
) -> Tree:
    """Return a root with compiled bytecode added to its Python packages."""
    python = find_python(lock.packages, PREFIXES[lock.placement])
    if python is None or python.version < (3, 7):
        return plain
    is_beside = lock.placement == "beside"
    site = python.site_packages if is_beside else python.prefix + b"/" + python.site_packages
    if not _has_sources(plain.folder / os.fsdecode(site), plain.folder):
        return plain
    if is_beside and root is None:
        raise ValueError("A lock that is placed beside a case needs that case's root.")
    environments.say("Compiling the environment's Python packages")
    with TreeBuilder(environments.scratch) as compiled:

        def capture(entries: Iterator[Entry]) -> None:
            compiled.lay(filter(_is_bytecode, entries), site)

        top = f"/{python.prefix.decode()}/{python.site_packages.decode()}"
        mounts = [Mount("/output", writable=True, capture=capture), Mount("/workspace")]
        if is_beside:
            mounts.append(Mount("/opt/candidate", plain))
        command = [python.program.decode(), "-S", "-W", "ignore", "-c", _COMPILE, top]
        outcome = sandbox().run(
            Job(root if root and is_beside else plain, command, BUILD_LIMITS, mounts, lock.variables)
        )
        if outcome.exit_code != 0:
            # The environment is then only slower, or its own jobs will show what is wrong with it.
            return plain
        return environments.trees.extend(plain, compiled.entries())


def _has_sources(folder: Path, top: Path) -> bool:
    is_inside = folder.resolve().is_relative_to(top.resolve())
    return is_inside and any(name.endswith(".py") for _, _, names in os.walk(folder) for name in names)


def _is_bytecode(entry: Entry) -> bool:
    folder, _, name = (b"/" + entry.path).rpartition(b"/")
    return entry.kind is Kind.FILE and folder.endswith(b"/__pycache__") and name.endswith(b".pyc")
