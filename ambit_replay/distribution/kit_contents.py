"""Packs a kit from a result and this machine's environments, and installs the environments of one."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from ambit_replay.cases.store import CaseStore
from ambit_replay.cases.verify import SealedCase
from ambit_replay.distribution.kit import (
    ALLOWED_ENTRIES,
    BYTES_PER_ENTRY,
    KIT_EXPANSION,
    KIT_MARK,
    Kit,
    KitIndex,
    environment_locks,
)
from ambit_replay.formats.digests import short
from ambit_replay.results.records import Records
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import atomic_file
from ambit_replay.store.trees.archives import (
    archive_entries,
    compress_within,
    pack,
)
from ambit_replay.store.trees.entries import Tree, walk
from ambit_replay.store.trees.expansion_limits import padding
from ambit_replay.store.trees.tar import tar_chunks


def install_roots(kit: Kit, records: Records, runtime: Runtime) -> None:
    """Unpack into the cache those of a kit's environments that a signed lock, or this package, pins."""
    wanted = {lock.root for lock, _ in environment_locks(records, kit.cases)} | set(
        runtime.tools.digests().values()
    )
    for root in (each for each in kit.index.roots if each.digest in wanted):
        piece = f"The environment {short(root.digest)} in the kit"
        runtime.environments.trees.provide(
            root.digest, archive_entries(root, Blobs(kit.folder), piece).__iter__
        )


def write_kit(
    path: Path, records: Records, cases: Mapping[str, SealedCase], runtime: Runtime, *, thin: bool
) -> None:
    folder = runtime.home.new_folder()
    store = CaseStore(folder, roots=())
    for case in cases.values():
        store.add(case)
    roots = {} if thin else {tree.digest: tree for tree in _roots(records, cases, runtime)}
    index = KitIndex(thin=thin, roots=tuple(pack(walk(tree.folder), store.blobs) for tree in roots.values()))
    (folder / "kit.json").write_bytes(index.to_bytes())
    _copy_result(records.folder.path, folder / "result")
    for replay in records.folder.replays():
        _copy_result(replay, folder / "result" / "replays" / replay.name)
    with atomic_file(path) as file:
        file.write(KIT_MARK)
        file.writelines(compress_within(KIT_EXPANSION, tar_chunks(walk(folder))))
        entries = sum(1 for _ in walk(folder))
        file.writelines(padding((entries - ALLOWED_ENTRIES) * BYTES_PER_ENTRY - file.tell()))


def _copy_result(source: Path, target: Path) -> None:
    """The pieces of a result, and nothing else that its owner may have put beside them."""
    target.mkdir(parents=True)
    for pattern in ("*.sigstore.json", "withheld.json", "*/*.sigstore.json", "blobs/sha256/[!.]*"):
        for path in source.glob(pattern):
            if path.is_file() and not path.is_symlink():
                copy = target / path.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)


def _roots(records: Records, cases: Mapping[str, SealedCase], runtime: Runtime) -> Iterator[Tree]:
    for lock, blobs in environment_locks(records, cases):
        yield runtime.environments.provide(lock, blobs)
    # The replayer's machine may have neither bubblewrap nor what the Docker back end runs beside a job.
    yield runtime.tools.bubblewrap()
    yield runtime.tools.python()
