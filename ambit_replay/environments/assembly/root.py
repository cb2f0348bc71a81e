"""From the parts that a lock names to the files of its root. Nothing is run, so no sandbox is needed."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ambit_replay.environments.assembly.base_system import add_libc, fit_for_sandbox, link_packages
from ambit_replay.environments.assembly.shell_tools import add_oracle_packages, add_shell_tools, add_toolchain
from ambit_replay.environments.conda.install import install_packages
from ambit_replay.environments.conda.solve import wanted_package
from ambit_replay.environments.downloads import Downloads
from ambit_replay.environments.pip.index import wanted_file
from ambit_replay.environments.rootfs.python import find_python, keep_bytecode_valid
from ambit_replay.environments.rootfs.tree_builder import TreeBuilder
from ambit_replay.errors import VerificationError
from ambit_replay.formats.environment import EnvironmentLock
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import archive_entries

PREFIXES = {"root": b"opt/env", "beside": b"opt/candidate"}


def top_of(lock: EnvironmentLock) -> bytes:
    """Return the folder, in the tree being built, that the lock's root consists of."""
    return PREFIXES["beside"] if lock.placement == "beside" else b""


@contextlib.contextmanager
def laid_out(
    lock: EnvironmentLock, blobs: Blobs, downloads: Downloads, scratch: Path
) -> Iterator[TreeBuilder]:
    """Assemble the files of a lock's root."""
    prefix = PREFIXES[lock.placement]
    downloads.fetch([*map(wanted_package, lock.conda_packages()), *map(wanted_file, lock.wheels)])
    with TreeBuilder(scratch) as builder:
        if lock.origin:
            builder.lay(archive_entries(lock.origin.files, blobs, "The environment's image"))
        install_packages(builder, lock.packages, prefix, downloads)
        if lock.packages:
            keep_bytecode_valid(builder, prefix)
        if lock.wheels:
            install_wheels(builder, lock, downloads)
        if lock.toolchain:
            add_toolchain(builder, lock.toolchain, downloads, lock.layout)
        if lock.tools:
            add_shell_tools(builder, lock.tools, downloads, lock.layout)
        if lock.oracle_packages:
            add_oracle_packages(builder, lock.oracle_packages, downloads)
        if lock.libc:
            add_libc(builder, lock.libc, downloads.path(lock.libc.sha256))
        if lock.placement == "root":
            if lock.packages or lock.tools:
                link_packages(builder)
            fit_for_sandbox(builder, is_machine=lock.image_settings is not None)
        for archive in lock.built:
            builder.lay(archive_entries(archive, blobs, "A built part of the environment"))
        yield builder


def install_wheels(builder: TreeBuilder, lock: EnvironmentLock, downloads: Downloads) -> None:
    """Install the wheels of a lock, which must have been downloaded."""
    from ambit_replay.environments.pip.wheels import install_wheel

    python = find_python(lock.packages, PREFIXES[lock.placement])
    if python is None:
        raise VerificationError("The environment's lock has wheels but no Python.")
    for wheel in lock.wheels:
        with downloads.path(wheel.sha256).open("rb") as file:
            install_wheel(builder, python, wheel.filename, file)
