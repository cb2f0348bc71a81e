"""Roots that are made elsewhere: by a registry, an archive, the Docker engine or Nix."""

import re
from typing import Literal

from ambit_replay.environments.build.conda_lock import LIBC, empty_lock
from ambit_replay.environments.build_context import image_archive
from ambit_replay.environments.downloads import OFFLINE_REMEDY
from ambit_replay.environments.images.flatten import ImageReader, Imported
from ambit_replay.environments.images.machine_root import keep_for_machine
from ambit_replay.environments.request import WORKSPACE_LEFT_OUT, EnvironmentCache, LockRequest
from ambit_replay.environments.rootfs.python import redate_bytecode
from ambit_replay.environments.rootfs.tree_builder import TreeBuilder
from ambit_replay.errors import MachineError
from ambit_replay.formats.environment import CondaPackage, EnvironmentLock, ImageSettings, Origin
from ambit_replay.sandbox.base import FIXED_VARIABLES, MOUNT_POINTS
from ambit_replay.store.config_files import validate_settings
from ambit_replay.store.trees.archives import pack

ENGINE_PREFIX = "docker-daemon:"
_PYTHON = re.compile(r"python(?![\w.-])")
_DEFAULT_PYTHON = "python=3.13"
_LOADERS = {"linux/amd64": b"lib64/ld-linux-x86-64.so.2", "linux/arm64": b"lib/ld-linux-aarch64.so.1"}


def import_root(request: LockRequest, environments: EnvironmentCache) -> tuple[EnvironmentLock, bool]:
    """A lock whose `root` is still to be worked out, and whether it lacks a shell."""
    spec = request.spec
    kind: Literal["image", "containerfile", "nix"]
    kind = "image" if spec.image else "containerfile" if spec.containerfile else "nix"
    with TreeBuilder(environments.scratch) as builder:
        imported = _import(request, environments, builder)
        workspace = settings = None
        if builder.listing(b"workspace") and request.is_machine:
            workspace = pack(builder.entries(b"workspace"), request.blobs)
        elif builder.listing(b"workspace"):
            environments.say(WORKSPACE_LEFT_OUT)
        for folder in MOUNT_POINTS:
            is_kept = request.is_machine and folder == "/tmp"
            if not is_kept and isinstance(content := builder.get(folder.encode()), dict):
                content.clear()
        redate_bytecode(builder)
        variables = {name: value for name, value in imported.variables.items() if name not in FIXED_VARIABLES}
        if request.is_machine:
            settings = validate_settings(imported.settings, ImageSettings, "The image's settings")
            variables = keep_for_machine(builder, imported)
        files = pack(builder.entries(), request.blobs)
        origin = Origin(kind=kind, pin=imported.pin, files=files, machine=settings)
        # Without glibc, neither our shell nor a candidate's own packages could run here.
        libc = None if builder.get(_LOADERS[request.platform]) else LIBC[request.platform]
        lock = empty_lock(
            request,
            origin=origin,
            variables=variables,
            libc=libc,
            workspace=workspace,
            oracle_packages=_oracle_packages(request, environments, builder, variables["PATH"]),
        )
        return lock, not _has_shell(builder, variables["PATH"])


def _import(request: LockRequest, environments: EnvironmentCache, builder: TreeBuilder) -> Imported:
    spec, scratch = request.spec, environments.scratch
    name = spec.image or spec.containerfile or spec.nix or ""
    reader = ImageReader(builder, name, request.platform)
    if spec.image and (archive := image_archive(name, request.folder)):
        environments.say(f"Reading the image {name}")
        return reader.from_path(archive, scratch)
    if spec.image and name.startswith(ENGINE_PREFIX):
        from ambit_replay.environments.images.docker_build import export_image

        environments.say(f"Reading the image {name}")
        return export_image(name.removeprefix(ENGINE_PREFIX), reader, scratch)
    if environments.offline:
        raise MachineError(f"Locking {name} may use the network, which is turned off.", OFFLINE_REMEDY)
    environments.say(f"{'Pulling' if spec.image else 'Building'} {name}")
    if spec.image:
        from ambit_replay.environments.images.pull import pull

        return pull(name, reader)
    if spec.containerfile:
        from ambit_replay.environments.images.docker_build import build_image

        return build_image(request.context(name), request.platform, reader, scratch)
    from ambit_replay.environments.images.nix import build_flake

    return build_flake(name, request, builder, scratch)


def _oracle_packages(
    request: LockRequest, environments: EnvironmentCache, builder: TreeBuilder, search_path: str
) -> tuple[CondaPackage, ...] | None:
    """Solve the spec's `oracle_packages`, with a Python if neither they nor the image have one."""
    if not (wanted := request.spec.oracle_packages):
        return None
    if environments.offline:
        raise MachineError(
            "Solving `oracle_packages` needs the network, which is turned off.", OFFLINE_REMEDY
        )
    has_python = _is_on_path(builder, search_path, b"python3") or any(map(_PYTHON.match, wanted))
    return environments.solver.solve(
        [*wanted, *([] if has_python else [_DEFAULT_PYTHON])], request.platform, None
    )


def _has_shell(builder: TreeBuilder, search_path: str) -> bool:
    on_path = (_is_on_path(builder, search_path, name) for name in (b"bash", b"cat"))
    return all(on_path) and builder.is_file(b"bin/sh") and builder.is_file(b"usr/bin/env")


def _is_on_path(builder: TreeBuilder, search_path: str, program: bytes) -> bool:
    return any(builder.is_file(b"%s/%s" % (folder, program)) for folder in search_path.encode().split(b":"))
