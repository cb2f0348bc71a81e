"""The `packages` source: conda-forge as of the cutoff."""

import dataclasses
from datetime import UTC, datetime
from pathlib import Path

from ambit_replay.environments.conda.solve import solve_packages
from ambit_replay.environments.request import LockRequest
from ambit_replay.formats.environment import CondaPackage, EnvironmentLock, EnvironmentSpec
from ambit_replay.store.trees.archives import EMPTY_TREE

_ALWAYS_THERE = ("bash", "ca-certificates", "coreutils")
# Wheels take the C++ library for granted.
_FOR_PIP = ("python", "libstdcxx-ng")
_PLAIN_AS_OF = datetime(2025, 1, 17, tzinfo=UTC)
LIBC = {
    "linux/amd64": CondaPackage(
        name="sysroot_linux-64",
        version="2.28",
        subdir="noarch",
        filename="sysroot_linux-64-2.28-he073ed8_2.conda",
        sha256="4d22ee85398cef1da379ef913a6232bafc0c412b1b4ce8ed9c5fd9d8c6d9d3a8",
        size=26421592,
    ),
    "linux/arm64": CondaPackage(
        name="sysroot_linux-aarch64",
        version="2.28",
        subdir="noarch",
        filename="sysroot_linux-aarch64-2.28-h585391f_9.conda",
        sha256="1bd2db6b2e451247bab103e4a0128cf6c7595dd72cb26d70f7fadd9edd1d1bc3",
        size=23644746,
    ),
}


def empty_lock(request: LockRequest, **parts: object) -> EnvironmentLock:
    """A lock of some parts, whose `root` is still to be worked out."""
    answer = {"request": request.digest(), "platform": request.platform, "placement": request.placement}
    return EnvironmentLock.from_json({**answer, "root": EMPTY_TREE, **parts}, "The environment")


def solve(request: LockRequest, cache: Path) -> EnvironmentLock:
    """The conda packages alone."""
    spec, is_root = request.spec, request.placement == "root"
    requirements = [*spec.packages, *(_ALWAYS_THERE if is_root else ()), *(_FOR_PIP if spec.pip else ())]
    return empty_lock(
        request,
        variables={"PATH": "/opt/env/bin" if is_root else "/opt/candidate/bin"},
        libc=LIBC[request.platform] if is_root else None,
        packages=solve_packages(requirements, request.platform, request.solved_as_of, cache),
    )


def plain_request(request: LockRequest) -> LockRequest:
    """Asks for a root with only what is always there."""
    return dataclasses.replace(request, spec=EnvironmentSpec(), cutoff=_PLAIN_AS_OF, for_candidate=False)
