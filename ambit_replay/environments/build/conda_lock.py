"""The `packages` source: conda-forge as of the cutoff."""

import dataclasses

from ambit_replay.environments.request import EnvironmentCache, LockRequest
from ambit_replay.environments.shipped_locks import shell_tools
from ambit_replay.formats.environment import NEWEST_LAYOUT, CondaPackage, EnvironmentLock, EnvironmentSpec
from ambit_replay.store.trees.archives import EMPTY_TREE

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


def solve(request: LockRequest, environments: EnvironmentCache) -> EnvironmentLock:
    """Lock the conda packages that are asked for, and for a root the shell tools too."""
    spec, platform = request.spec, request.platform
    requirements = [*spec.packages, *(["python"] if spec.uses_pip else [])]
    requirements += ["pip"] if request.needs_pip else []
    # Wheels take the C++ library for granted. A root has it among its tools.
    if request.placement == "beside":
        requirements += [*(spec.tools or ()), *(["libstdcxx-ng"] if spec.uses_pip else [])]
        packages = environments.solver.solve(requirements, platform, None)
        return empty_lock(request, variables={"PATH": "/opt/candidate/bin"}, packages=packages)
    is_wanted = {"git": request.needs_git, "libstdcxx": spec.uses_pip or request.needs_pip}
    return empty_lock(
        request,
        layout=NEWEST_LAYOUT,
        variables={"PATH": "/opt/env/bin"},
        libc=LIBC[platform],
        packages=environments.solver.solve(requirements, platform, request.packages_solved_as_of),
        tools=[each for each in shell_tools(platform, environments.cache) if is_wanted.get(each.name, True)],
        toolchain=environments.solver.solve(spec.tools or (), platform, None) or None,
    )


def plain_request(request: LockRequest) -> LockRequest:
    """Ask for a root with only the shell tools."""
    return dataclasses.replace(
        request,
        spec=EnvironmentSpec(),
        cutoff=None,
        for_candidate=False,
        has_history=False,
        has_pypi_mirror=False,
    )
