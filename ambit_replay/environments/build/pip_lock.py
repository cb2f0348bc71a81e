"""The `pip` source: wheels as of the cutoff, and source releases built once where there is no wheel."""

import dataclasses
import io
import re

from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN

from ambit_replay.environments.assembly.root import PREFIXES, laid_out
from ambit_replay.environments.build.steps import GCC_VARIABLES, BuildSandbox, open_build_sandbox
from ambit_replay.environments.downloads import Downloads
from ambit_replay.environments.pip.index import MIRROR_VARIABLE, wanted_file
from ambit_replay.environments.pip.solve import PipProblem, solve_wheels
from ambit_replay.environments.pip.wheels import install_wheel
from ambit_replay.environments.request import EnvironmentCache, LockRequest
from ambit_replay.environments.rootfs.python import Python, find_python
from ambit_replay.environments.rootfs.tree_builder import TreeBuilder
from ambit_replay.errors import InputError
from ambit_replay.formats.environment import EnvironmentLock, EnvironmentSpec
from ambit_replay.sandbox.base import Mount
from ambit_replay.store.trees.entries import TREE_MTIME, file_entry

_UV = EnvironmentSpec(packages=("uv>=0.8",))
_INSTALLED = re.compile(
    rf"(?P<name>[^-]+)-(?P<version>{VERSION_PATTERN})(-py[\d.]+)?\.(dist|egg)-info", re.X | re.I
)


def add_pip(lock: EnvironmentLock, request: LockRequest, environments: EnvironmentCache) -> EnvironmentLock:
    """Add the spec's `pip` requirements, and then its `pip_tools`, which keep the versions chosen so far."""
    python = find_python(lock.packages, PREFIXES[lock.placement])
    assert python, "Python is solved for whenever pip is used."
    supplied = _supplied(lock, python, request, environments)
    timeless = dataclasses.replace(request, cutoff=None)
    for requirements, asked in ((request.spec.pip, request), (request.spec.pip_tools, timeless)):
        if requirements:
            supplied |= {each.name: each.version for each in (*lock.wheels, *lock.sources)}
            problem = PipProblem(requirements, supplied, python, asked.platform, asked.solved_as_of)
            lock = _with_solution(lock, problem, asked, environments)
    return lock


def _with_solution(
    lock: EnvironmentLock, problem: PipProblem, request: LockRequest, environments: EnvironmentCache
) -> EnvironmentLock:
    downloads = Downloads(environments.cache, say=environments.say)
    if (answer := solve_wheels(problem)) is not None:
        wheels, sources = problem.read_answer(answer)
        if not sources:
            return lock.model_copy(update={"wheels": (*lock.wheels, *wheels)})
    environments.say("A pip requirement has no wheel, so it is built in the sandbox")
    with open_build_sandbox(request) as build_sandbox, TreeBuilder(environments.scratch) as built:
        uv = _SandboxedUv(problem, request, environments, build_sandbox)
        wheels, sources = problem.read_answer(
            uv.run("Solving pip", problem.arguments("/input"), problem.files())
        )
        downloads.fetch([wanted_file(source) for source in sources])
        for source in sources:
            arguments = ["build", "--wheel", "--out-dir=/output", *problem.index_options()]
            content = downloads.path(source.sha256).read_bytes()
            uv.run(
                f"Building {source.filename}",
                [*arguments, f"/input/{source.filename}"],
                {source.filename: content},
            )
            install_wheel(built, problem.python, *_built_wheel(build_sandbox, source.filename))
        archives = (build_sandbox.keep(built.entries),) if sources else ()
    return lock.model_copy(
        update={
            "wheels": (*lock.wheels, *wheels),
            "sources": (*lock.sources, *sources),
            "built": (*lock.built, *archives),
        }
    )


def _supplied(
    lock: EnvironmentLock, python: Python, request: LockRequest, environments: EnvironmentCache
) -> dict[str, str]:
    """Return the versions of the Python packages that the conda packages install."""
    alone = lock.model_copy(update={"libc": None, "tools": None, "toolchain": None})

    def list_names() -> bytes:
        downloads = Downloads(environments.cache, say=environments.say)
        with laid_out(alone, request.blobs, downloads, environments.scratch) as builder:
            return b"/".join(sorted(builder.listing(python.prefix + b"/" + python.site_packages)))

    names = environments.once_for_parts("site-packages", alone, list_names).split(b"/")
    found = filter(None, (_INSTALLED.fullmatch(name.decode(errors="replace")) for name in names))
    return {canonicalize_name(match["name"]): match["version"] for match in found}


def _built_wheel(build_sandbox: BuildSandbox, source: str) -> tuple[str, io.BytesIO]:
    for entry in build_sandbox.changes("/output"):
        if entry.path.endswith(b".whl") and entry.kind.has_content:
            return entry.path.decode(errors="replace"), io.BytesIO(b"".join(entry.chunks))
    raise InputError(f"Building {source} left no wheel.")


class _SandboxedUv:
    """uv beside the environment's own conda packages, among which a build finds its compiler."""

    def __init__(
        self,
        problem: PipProblem,
        request: LockRequest,
        environments: EnvironmentCache,
        build_sandbox: BuildSandbox,
    ) -> None:
        # Not the exact release, which for an early cutoff is later than the cutoff allows.
        packages = (*request.spec.packages, "python={}.{}".format(*problem.python.version))
        spec = request.spec.model_copy(update={"packages": packages, "pip": (), "pip_tools": None})
        root = environments.lock(
            dataclasses.replace(request, spec=spec, cutoff=problem.cutoff, for_candidate=False)
        )
        uv = environments.lock(dataclasses.replace(request, spec=_UV, for_candidate=True))
        self._root = environments.provide(root, request.blobs)
        self._uv = Mount("/opt/candidate", environments.provide(uv, request.blobs))
        self._build_sandbox = build_sandbox
        self._compiler = GCC_VARIABLES if any(each.name == "gcc" for each in root.toolchain or ()) else {}
        # What is solved here is fetched from the mirror or the public index, and from nowhere else.
        passed = build_sandbox.credentials.variables
        for name in [name for name in passed if name.startswith("UV_")]:
            del passed[name]
        if MIRROR_VARIABLE in passed:
            passed["UV_DEFAULT_INDEX"] = passed[MIRROR_VARIABLE]

    def run(self, step: str, arguments: list[str], files: dict[str, bytes]) -> bytes:
        return self._build_sandbox.run(
            step,
            ["/opt/candidate/bin/uv", *arguments, "--python=/opt/env/bin/python"],
            self._root,
            {"PATH": "/opt/env/bin", "SOURCE_DATE_EPOCH": str(TREE_MTIME), **self._compiler},
            [self._uv, Mount("/workspace", writable=True), self._build_sandbox.writable("/output")],
            [file_entry(name.encode(), content) for name, content in files.items()],
        )
