"""`store`: what is kept on this machine, and freeing what nothing needs."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.cases.store import CaseStore
from ambit_replay.cases.verify import SealedCase
from ambit_replay.context import CommandContext
from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.digests import from_hex
from ambit_replay.options import Options
from ambit_replay.store.config_files import unknown_name
from ambit_replay.store.files import remove_tree
from ambit_replay.trust.policy import TrustPolicy
from ambit_replay.trust.verifier import Verifier

_DAY_SECONDS = 86_400


@dataclass(frozen=True)
class StoredCaseSummary:
    """One case in the home's store."""

    name: str
    case_id: str
    size: int
    has_oracle: bool


@dataclass(frozen=True)
class Area:
    """One part of the home or the cache, and its size."""

    name: str
    path: Path
    size: int


@dataclass(frozen=True)
class Inventory:
    """What is stored on this machine.

    Sizes are bytes on disk. Cases can share blobs, so theirs may add up to more than their area's.
    """

    cases: tuple[StoredCaseSummary, ...]
    areas: tuple[Area, ...]


@dataclass(frozen=True)
class Cleaning:
    """What `clean_store` removed."""

    freed: int
    forgotten: tuple[str, ...]
    # Whether a Docker engine answered, so that killed commands' containers and unused images were removed.
    docker: bool


def list_store(*, options: Options | None = None) -> Inventory:
    """List your stored cases and the disk space that everything takes.

    Args:
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    with CommandContext(options) as context:
        cases = [
            StoredCaseSummary(
                case.name, case.case_id, sum(layer.size for layer in case.layers()), case.has_vault
            )
            for case in _stored_cases(context)
        ]
        return Inventory(tuple(sorted(cases, key=lambda case: case.name)), _areas(context))


def clean_store(
    *, forget: Sequence[str] = (), unused_days: float = 30, options: Options | None = None
) -> Cleaning:
    """Free disk space by removing what is unused and can be made or downloaded again.

    Args:
        forget: Stored cases to remove as well. No other case is removed.
        unused_days: How long to keep unused downloads, and environments that no stored case needs.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    with CommandContext(options) as context:
        store, cache = context.case_store(), context.options.cache_folder()
        context.exclude_others()
        before = sum(area.size for area in _areas(context))
        forgotten = _forget(forget, store)
        cases = _stored_cases(context)
        needed = {layer.digest for case in cases for layer in case.layers()}
        needed |= {store.blobs.as_held(each).blob.digest for case in cases for each in case.archives()}
        for path in _children(store.blobs.folder):
            if from_hex(path.name) not in needed:
                remove_tree(path)
        scratch = (context.home.path / "scratch", cache / "scratch")
        remade = (context.runtime.trees.folder, context.home.packed_bases, context.home.known_archives)
        for folder in (*remade, *scratch):
            remove_tree(folder)
        roots = {case.require_task().definition.environment.root for case in cases}
        stale = time.time() - unused_days * _DAY_SECONDS
        removed = context.runtime.environments.free_unused(
            roots | set(context.runtime.tools.digests().values()), stale
        )
        docker = _clean_docker(removed, context)
        return Cleaning(max(before - sum(area.size for area in _areas(context)), 0), forgotten, docker)


def _stored_cases(context: CommandContext) -> list[SealedCase]:
    store = CaseStore.to_read(context.home, context.keyring.policy().roots)
    # Being stored confers no trust, and needs none.
    return list(store.every_case(store.reader(Verifier(TrustPolicy(None, []), unknown_signer=True))))


def _forget(wanted: Sequence[str], store: CaseStore) -> tuple[str, ...]:
    """Remove cases from the store, by name or id. No case is read, so a damaged one can go too."""
    names = store.names()
    for label in (each for each in wanted if each not in (*names, *names.values())):
        raise InputError(f"{store.folder}: {unknown_name('case', label, sorted(set(names.values())))}")
    chosen = [case_id for case_id, name in names.items() if case_id in wanted or name in wanted]
    for case_id in chosen:
        store.forget(case_id)
    return tuple(names[case_id] for case_id in chosen)


def _clean_docker(removed_roots: set[str], context: CommandContext) -> bool:
    from ambit_replay.sandbox.docker.backend import DockerSandbox

    try:
        # Opening it is what removes the containers and volumes of killed commands.
        with contextlib.closing(
            DockerSandbox(context.runtime.tools, context.home.path / "sandboxes")
        ) as sandbox:
            sandbox.remove_images(removed_roots)
            sandbox.remove_kept_trees()
    except MachineError:
        return False
    return True


def _areas(context: CommandContext) -> tuple[Area, ...]:
    cache = context.options.cache_folder()
    folders = {
        "cases": context.home.path / "store" / "blobs",
        "unpacked bases, inputs and candidates": context.runtime.trees.folder,
        "packed bases": context.home.packed_bases,
        "temporary files": context.home.path / "scratch",
        "environments": context.runtime.environments.trees.folder,
        "downloads": cache / "downloads",
    }
    counted: set[tuple[int, int]] = set()
    areas = [Area(name, path, sum(_file_sizes(path, counted))) for name, path in folders.items()]
    rest = sum(sum(_file_sizes(path, counted)) for path in _children(cache) if path not in folders.values())
    return (*areas, Area("the rest of the cache", cache, rest))


def _children(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() else []


def _file_sizes(folder: Path, counted: set[tuple[int, int]]) -> Iterator[int]:
    """Yield the space that each file takes. Hard links of one file count once."""
    for parent, _, names in os.walk(folder):
        for name in names:
            # Another command may be at work here.
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(os.path.join(parent, name))
                if (inode := (status.st_dev, status.st_ino)) not in counted:
                    counted.add(inode)
                    yield status.st_blocks * 512
