"""Choosing conda-forge packages as of a date. Nothing about the host shapes the answer."""

import asyncio
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ambit_replay.environments.downloads import MAX_DOWNLOAD_BYTES, NETWORK_REMEDY, Download
from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.document import iso
from ambit_replay.formats.environment import CondaPackage

if TYPE_CHECKING:
    from rattler import Gateway, RepoDataRecord

MIRROR_VARIABLE = "AMBIT_REPLAY_CONDA_MIRROR"
GLIBC = "2.28"
SUBDIRS: dict[str, Literal["linux-64", "linux-aarch64"]] = {
    "linux/amd64": "linux-64",
    "linux/arm64": "linux-aarch64",
}
# Before this, conda-forge's packages leaned on libraries from another channel, or on builds since withdrawn.
SELF_CONTAINED_FROM = datetime(2020, 3, 1, tzinfo=UTC)
_SETTLING_SECONDS = 0.1
_SYSTEM = {"__unix": "0", "__linux": "4.18", "__glibc": GLIBC}


def _channel() -> str:
    return os.environ.get(MIRROR_VARIABLE) or "conda-forge"


def wanted_package(package: CondaPackage) -> Download:
    """Describe the download of a conda package."""

    def address(_session: object) -> str:
        from rattler import Channel

        return f"{Channel(_channel()).base_url.rstrip('/')}/{package.subdir}/{package.filename}"

    return Download(package.filename, package.sha256, address, min(package.size, MAX_DOWNLOAD_BYTES))


class CondaSolver:
    """Solves against one reading of the channel, which takes longer than a solve. Threads may share it."""

    def __init__(self, cache: Path) -> None:
        import rattler

        self._gateway = rattler.Gateway(cache_dir=cache / "repodata")

    def solve(
        self, requirements: Sequence[str], platform: str, cutoff: datetime | None
    ) -> tuple[CondaPackage, ...]:
        """Return the packages that meet the requirements, and all that they depend on."""
        return _packages(requirements, platform, cutoff, self._gateway) if requirements else ()


def _packages(
    requirements: Sequence[str], platform: str, cutoff: datetime | None, gateway: "Gateway"
) -> tuple[CondaPackage, ...]:
    from rattler import exceptions

    try:
        # On a thread of its own, because the caller's may already run an event loop.
        with ThreadPoolExecutor(1) as pool:
            records = pool.submit(asyncio.run, _solve(requirements, platform, cutoff, gateway)).result()
    except exceptions.InvalidMatchSpecError as error:
        raise InputError(
            f"A requirement in packages cannot be read: {error}.", 'Write each like "python=3.12".'
        ) from None
    except exceptions.SolverError as error:
        raise InputError(
            f"The packages cannot be solved{as_of(cutoff)}:\n{str(error).strip()}",
            "Check each name on conda-forge, and that its version was out by the cutoff. "
            "What is only on the Python index goes in pip, and a tool that may be newer goes in tools.",
        ) from None
    except (exceptions.GatewayError, exceptions.FetchRepoDataError) as error:
        raise MachineError(
            f"The list of conda-forge packages cannot be had: {error}.", NETWORK_REMEDY
        ) from None
    finally:
        # rattler's thread stays in Python for a moment after it answers, and would crash an exit meanwhile.
        time.sleep(_SETTLING_SECONDS)
    return tuple(
        CondaPackage.model_validate(
            {
                "name": record.name.source,
                "version": record.file_name.rsplit("-", 2)[1],
                "subdir": record.subdir,
                "filename": record.file_name,
                "sha256": (record.sha256 or b"").hex(),
                "size": record.size,
            }
        )
        for record in sorted(records, key=lambda record: record.name.source)
    )


async def _solve(
    requirements: Sequence[str], platform: str, cutoff: datetime | None, gateway: "Gateway"
) -> "list[RepoDataRecord]":
    import rattler
    from rattler.package import BuildString

    subdir = SUBDIRS[platform]
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), BuildString("0"))
        for name, version in _SYSTEM.items()
    ]

    async def solve(date: datetime | None, ceilings: Sequence[str] = ()) -> "list[RepoDataRecord]":
        return await rattler.solve(
            [_channel()],
            requirements,
            gateway=gateway,
            platforms=[subdir, "noarch"],
            virtual_packages=system,
            # A compiler must not build against a newer C library than the root has.
            constraints=[f"sysroot_{subdir} <={GLIBC}", *ceilings],
            exclude_newer=date,
            timestamp_policy="allow-missing" if ceilings else "require-timestamp",
        )

    try:
        return await solve(cutoff)
    except rattler.exceptions.SolverError:
        if cutoff is None or cutoff >= SELF_CONTAINED_FROM:
            raise
        ceilings = []
        for requirement in requirements:
            found = await gateway.query([_channel()], [subdir, "noarch"], [requirement], recursive=False)
            if not (ceiling := _ceiling([record for records in found for record in records], cutoff)):
                raise
            ceilings.append(ceiling)
    return await solve(SELF_CONTAINED_FROM, ceilings)


def _ceiling(records: "Sequence[RepoDataRecord]", cutoff: datetime) -> str | None:
    """A constraint that holds a later build of a package to the versions that were out by the cutoff."""
    # Only the oldest builds have no date.
    out = [each for each in records if not each.timestamp or each.timestamp.replace(tzinfo=UTC) <= cutoff]
    if not out:
        return None
    newest = max(out, key=lambda record: record.version)
    name = newest.name.normalized
    # Few of Python's early patch releases can still be installed.
    if name == "python" and (series := newest.version.as_major_minor()):
        return f"python <{series[0]}.{series[1] + 1}.0a0"
    return f"{name} <={newest.version}"


def as_of(cutoff: datetime | None) -> str:
    """Write " as of DATE" for a message, or nothing if there is no cutoff."""
    return f" as of {iso(cutoff)}" if cutoff else ""
