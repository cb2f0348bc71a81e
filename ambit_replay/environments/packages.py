"""The `packages` source: conda-forge as of the cutoff, with `pip` on top."""

from pathlib import Path

from ambit_replay.environments.conda_solver import solve_packages
from ambit_replay.environments.request import LockRequest
from ambit_replay.formats.environment import CondaPackage, EnvironmentLock
from ambit_replay.store.archives import EMPTY_TREE

ALWAYS_THERE = ("bash", "ca-certificates", "coreutils")
# Wheels take the C++ library for granted.
_FOR_PIP = ("python", "libstdcxx-ng")
LIBC = {
    "linux/amd64": CondaPackage(
        name="sysroot_linux-64",
        version="2.28",
        subdir="noarch",
        filename="sysroot_linux-64-2.28-he073ed8_2.conda",
        sha256="4d22ee85398cef1da379ef913a6232bafc0c412b1b4ce8ed9c5fd9d8c6d9d3a8",
        size=26421592,
    ),
}


def solve(request: LockRequest, cache: Path) -> EnvironmentLock:
    """A lock of the conda packages, whose `root` is still to be worked out."""
    is_root = request.placement == "root"
    spec = request.spec
    requirements = [*spec.packages, *(ALWAYS_THERE if is_root else ()), *(_FOR_PIP if spec.pip else ())]
    return EnvironmentLock.model_validate(
        {
            "request": request.digest(),
            "platform": request.platform,
            "placement": request.placement,
            "root": EMPTY_TREE,
            "variables": {"PATH": "/opt/env/bin" if is_root else "/opt/candidate/bin"},
            "libc": LIBC[request.platform] if is_root else None,
            "packages": solve_packages(requirements, request.platform, request.solved_as_of, cache)
            if requirements
            else (),
        }
    )
