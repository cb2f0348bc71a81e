"""Choosing conda-forge packages as of a date. Nothing about the host shapes the answer."""

import asyncio
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Literal

from ambit_replay.environments.downloads import MAX_DOWNLOAD_BYTES, NETWORK_REMEDY, Download
from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.document import iso
from ambit_replay.formats.environment import CondaPackage

MIRROR_VARIABLE = "AMBIT_REPLAY_CONDA_MIRROR"
GLIBC = "2.28"
SUBDIRS: dict[str, Literal["linux-64", "linux-aarch64"]] = {
    "linux/amd64": "linux-64",
    "linux/arm64": "linux-aarch64",
}
_SETTLING_SECONDS = 0.1
_SYSTEM = {"__unix": "0", "__linux": "4.18", "__glibc": GLIBC}


def _channel() -> str:
    return os.environ.get(MIRROR_VARIABLE) or "conda-forge"


def wanted_package(package: CondaPackage) -> Download:
    def address(_session: object) -> str:
        from rattler import Channel

        return f"{Channel(_channel()).base_url.rstrip('/')}/{package.subdir}/{package.filename}"

    return Download(package.filename, package.sha256, address, min(package.size, MAX_DOWNLOAD_BYTES))


def solve_packages(
    requirements: Sequence[str], platform: str, cutoff: datetime | None, cache: Path
) -> tuple[CondaPackage, ...]:
    if not requirements:
        return ()
    import rattler
    from rattler import exceptions
    from rattler.package import BuildString

    subdir = SUBDIRS[platform]
    solving = rattler.solve(
        [_channel()],
        requirements,
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        platforms=[subdir, "noarch"],
        virtual_packages=[
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), BuildString("0")
            )
            for name, version in _SYSTEM.items()
        ],
        # A compiler must not build against a newer C library than the root has.
        constraints=[f"sysroot_{subdir} <={GLIBC}"],
        exclude_newer=cutoff,
    )
    try:
        # On a thread of its own, because the caller's may already run an event loop.
        with ThreadPoolExecutor(1) as pool:
            records = pool.submit(asyncio.run, solving).result()
    except exceptions.InvalidMatchSpecError as error:
        raise InputError(
            f"A requirement in packages cannot be read: {error}.", 'Write each like "python=3.12".'
        ) from None
    except exceptions.SolverError as error:
        raise InputError(
            f"The packages cannot be solved{as_of(cutoff)}:\n{str(error).strip()}",
            "Check each name on conda-forge, and that its version was out by the cutoff. "
            "What is only on the Python index goes in pip.",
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


def as_of(cutoff: datetime | None) -> str:
    return f" as of {iso(cutoff)}" if cutoff else ""
