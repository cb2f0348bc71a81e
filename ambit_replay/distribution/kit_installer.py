"""Installs the environments that a kit carries into this machine's cache."""

from ambit_replay.distribution.kit import (
    Kit,
)
from ambit_replay.distribution.licences import UsedEnvironment, used_environments
from ambit_replay.environments.downloads import Downloads
from ambit_replay.errors import MachineError
from ambit_replay.formats.digests import from_hex
from ambit_replay.results.records import Records
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import atomic_file


def install_roots(kit: Kit, records: Records, runtime: Runtime) -> None:
    """Unpack into the cache those of a kit's environments that a signed lock, or this package, pins."""
    environments = used_environments(records, kit.cases)
    wanted = {*(used.lock.root for used in environments), *runtime.tools.digests().values()}
    for digest, entries in kit.trees().items():
        if digest in wanted:
            runtime.environments.trees.provide(digest, entries.__iter__)
    for used in environments:
        if used.fetch_only and not runtime.environments.trees.find(used.lock.root):
            _install_packages(kit, used, runtime)


def _install_packages(kit: Kit, used: UsedEnvironment, runtime: Runtime) -> None:
    """Put a kit's packages in the cache, so that building their root fetches only the rest."""
    downloads, held = runtime_downloads(runtime), {blob.digest: blob for blob in kit.index.packages or ()}
    for package in used.passed_on:
        if blob := held.get(from_hex(package.sha256)):
            with atomic_file(downloads.path(package.sha256)) as file:
                file.writelines(Blobs(kit.folder).chunks(blob, f"{package.filename} in the kit"))
    for package in used.fetch_only:
        if runtime.options.offline and not (path := downloads.path(package.sha256)).is_file():
            raise MachineError(
                f"The licence of {package.name} keeps it out of the kit, and downloads are turned off.",
                f"Replay once without --offline, or get {package.filename} yourself and save it as {path}.",
            )


def runtime_downloads(runtime: Runtime) -> Downloads:
    """Return the cache's downloads, under the command's settings."""
    return Downloads(runtime.environments.cache, offline=runtime.options.offline, say=runtime.say)
