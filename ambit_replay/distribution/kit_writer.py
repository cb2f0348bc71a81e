"""Writes a kit from a result and this machine's environments."""

import functools
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ambit_replay.cases.store import CaseStore
from ambit_replay.cases.verify import SealedCase
from ambit_replay.distribution.kit import (
    ALLOWED_ENTRIES,
    BYTES_PER_ENTRY,
    KIT_EXPANSION,
    KIT_MARK,
    POOL_EXPANSION,
    KitIndex,
)
from ambit_replay.distribution.kit_installer import runtime_downloads
from ambit_replay.distribution.licences import UsedEnvironment, used_environments
from ambit_replay.distribution.thin_downloads import served_packages
from ambit_replay.formats.digests import to_hex
from ambit_replay.formats.document import Archive, Blob
from ambit_replay.formats.environment import CondaPackage
from ambit_replay.results.records import Records
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs, RepackedBlobs
from ambit_replay.store.files import atomic_file
from ambit_replay.store.trees.archives import (
    archive_entries,
    compress_within,
)
from ambit_replay.store.trees.entries import CHUNK_BYTES, Tree, walk
from ambit_replay.store.trees.expansion_limits import padding
from ambit_replay.store.trees.pool import Pool, PoolWriter
from ambit_replay.store.trees.tar import tar_chunks

# A smaller tree keeps its own blob, which is then the signed one on every machine.
_POOLED_FROM_BYTES = 2**20


def write_kit(
    path: Path,
    records: Records,
    cases: Mapping[str, SealedCase],
    replaced: Sequence[SealedCase],
    runtime: Runtime,
    *,
    thin: bool,
) -> list[str]:
    """Write a kit. Returns the names and versions of the packages that their licences keep out of it.

    `replaced` are versions from before an amendment. A replay does not need them, but the first verdicts do.
    """
    environments = used_environments(records, cases)
    folder = runtime.home.new_folder()
    store = CaseStore(folder, roots=())
    for case in (*cases.values(), *replaced):
        store.add(case)
    archives = (archive for case in (*cases.values(), *replaced) for archive in case.archives())
    large = tuple(dict.fromkeys(archive for archive in archives if archive.size >= _POOLED_FROM_BYTES))
    pool = _pool(() if thin else _roots(environments, runtime), large, store.blobs, runtime)
    fetch_only = {f"{each.name} {each.version}" for used in environments for each in used.fetch_only}
    index = KitIndex(
        thin=thin,
        pool=pool,
        repacked=large or None,
        packages=tuple(_pack_packages(environments, store.blobs, runtime))
        if fetch_only and not thin
        else None,
    )
    (folder / "kit.json").write_bytes(index.to_bytes())
    left_out = {to_hex(blob.digest) for blob in served_packages(records)} if thin else set()
    _copy_result(records.folder.path, folder / "result", left_out)
    for replay in records.folder.replays():
        _copy_result(replay, folder / "result" / "replays" / replay.name, left_out)
    with atomic_file(path) as file:
        file.write(KIT_MARK)
        file.writelines(compress_within(KIT_EXPANSION, tar_chunks(walk(folder))))
        entries = sum(1 for _ in walk(folder))
        for_entries = (entries - ALLOWED_ENTRIES) * BYTES_PER_ENTRY
        file.writelines(
            padding(max(for_entries, POOL_EXPANSION.least_packed(index.pooled_bytes())) - file.tell())
        )
    return sorted(fetch_only)


def _pool(
    roots: Iterable[Tree], archives: Sequence[Archive], blobs: RepackedBlobs, runtime: Runtime
) -> Pool | None:
    """Put some roots and archives in one pool, which takes the place of those archives' blobs."""
    with runtime.home.temporary_folder() as folder, (folder / "pool").open("w+b") as file:
        writer = PoolWriter(file)
        for root in roots:
            writer.add(root.digest, walk(root.folder))
        for archive in archives:
            writer.add(archive.digest, archive_entries(archive, blobs, "A part of a case", touched=True))
        for held in {blobs.as_held(archive) for archive in archives}:
            blobs.path(held.blob.digest).unlink(missing_ok=True)
            blobs.note_path(held).unlink(missing_ok=True)
        return writer.pack(blobs)


def _copy_result(source: Path, target: Path, left_out: set[str]) -> None:
    """Copy a result's own files, and nothing else that its owner may have put beside them."""
    target.mkdir(parents=True)
    for pattern in ("*.sigstore.json", "withheld.json", "*/*.sigstore.json", "blobs/sha256/[!.]*"):
        for path in source.glob(pattern):
            if path.is_file() and not path.is_symlink() and path.name not in left_out:
                copy = target / path.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)


def _roots(environments: Sequence[UsedEnvironment], runtime: Runtime) -> Iterator[Tree]:
    for used in environments:
        if not used.fetch_only:
            yield runtime.environments.provide(used.lock, used.blobs)
    # The replayer's machine may have neither bubblewrap nor what the Docker back end runs beside a job.
    yield runtime.tools.bubblewrap()
    yield runtime.tools.python()


def _pack_packages(environments: Sequence[UsedEnvironment], blobs: Blobs, runtime: Runtime) -> Iterator[Blob]:
    """Store what may be passed on of each environment whose root may not."""
    # Imported here because a replay needs no downloader once its environments are cached.
    from ambit_replay.environments.conda.solve import wanted_package
    from ambit_replay.environments.pip.index import wanted_file

    packages = dict.fromkeys(each for used in environments if used.fetch_only for each in used.passed_on)
    downloads = runtime_downloads(runtime)
    downloads.fetch(
        [wanted_package(each) if isinstance(each, CondaPackage) else wanted_file(each) for each in packages]
    )
    for package in packages:
        with downloads.path(package.sha256).open("rb") as file:
            yield blobs.put_chunks(iter(functools.partial(file.read, CHUNK_BYTES), b""))
