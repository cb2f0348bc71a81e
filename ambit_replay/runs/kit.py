"""Kits: a result, its cases and their environments, in one file that replays with no network."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ambit_replay.cases.candidates import open_candidate
from ambit_replay.cases.sealed import SealedCase
from ambit_replay.cases.store import CaseStore
from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import short
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, Archive, Document
from ambit_replay.formats.environment import EnvironmentLock
from ambit_replay.runs.records import Records
from ambit_replay.store.archives import (
    archive_entries,
    check_archive,
    compress_within,
    decompress,
    entries_of,
    pack,
)
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.expansion import Expansion, padding
from ambit_replay.store.files import atomic_file, read_piece
from ambit_replay.store.tar import tar_chunks
from ambit_replay.store.trees import CHUNK_BYTES, Entry, Kind, Tree, walk, write_entries
from ambit_replay.trust.verifier import Verifier
from ambit_replay.workbench import Workbench

# A frame that zstd skips. It tells a kit from other compressed files, which `export` must not replace.
_MARK = b"\x5a\x2a\x4d\x18\x10\x00\x00\x00ambit-replay kit"
# Small, since the trees in a kit expand again.
_EXPANSION = Expansion(allowance=16 * 2**20, times=20)
# It may hold this many entries, plus one for this many of its own bytes. Most are named by a digest.
_ALLOWED_ENTRIES, _BYTES_PER_ENTRY = 10_000, 16


class KitIndex(Document):
    """Unsigned: a root is used only if a signed lock, or this package itself, pins its digest."""

    format: Literal["ambit-replay/kit/1"] = "ambit-replay/kit/1"
    thin: bool
    roots: tuple[Archive, ...]


@dataclass
class Kit:
    """An unpacked kit. `cases` is filled by `verify`."""

    folder: Path
    index: KitIndex
    cases: dict[str, SealedCase] = field(default_factory=dict)

    @property
    def result(self) -> Path:
        return self.folder / "result"

    def verify(self, records: Records, verifier: Verifier) -> None:
        store = CaseStore(self.folder)
        reader = store.reader(verifier)
        for case_id, record in records.cases.items():
            copies = store.find(case_id, reader, record.seal.signer)
            if not copies:
                raise VerificationError(f"The case {record.name} is missing from the kit.")
            self.cases[case_id] = copies[0]
        for root in dict.fromkeys(self.index.roots):
            check_archive(root, store.blobs, f"The environment {short(root.digest)} in the kit")
        carried = {root.digest for root in self.index.roots}
        for lock, _ in () if self.index.thin else _locks(records, self.cases):
            if lock.root not in carried:
                raise VerificationError(f"The environment {short(lock.root)} is missing from the kit.")

    def install_roots(self, records: Records, bench: Workbench) -> None:
        wanted = {lock.root for lock, _ in _locks(records, self.cases)} | set(bench.tools.digests().values())
        for root in (each for each in self.index.roots if each.digest in wanted):
            entries = archive_entries(
                root, Blobs(self.folder), f"The environment {short(root.digest)} in the kit"
            )
            bench.environments.trees.provide(root.digest, entries.__iter__)


def write_kit(
    path: Path, records: Records, cases: Mapping[str, SealedCase], bench: Workbench, *, thin: bool
) -> None:
    folder = bench.new_folder()
    store = CaseStore(folder)
    for case in cases.values():
        store.add(case)
    roots = {} if thin else {tree.digest: tree for tree in _roots(records, cases, bench)}
    index = KitIndex(thin=thin, roots=tuple(pack(walk(tree.folder), store.blobs) for tree in roots.values()))
    (folder / "kit.json").write_bytes(index.to_bytes())
    _copy_result(records.folder.path, folder / "result")
    for replay in records.folder.replays():
        _copy_result(replay, folder / "result" / "replays" / replay.name)
    with atomic_file(path) as file:
        file.write(_MARK)
        file.writelines(compress_within(_EXPANSION, tar_chunks(walk(folder))))
        entries = sum(1 for _ in walk(folder))
        file.writelines(padding((entries - _ALLOWED_ENTRIES) * _BYTES_PER_ENTRY - file.tell()))


def is_kit(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MARK)) == _MARK


def unpack_kit(path: Path, folder: Path) -> Kit:
    piece = f"The kit {path}"
    if not is_kit(path):
        raise VerificationError(
            f"{path} is not a kit, or its start is damaged.", "Name a file that `export` wrote."
        )
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        most_bytes, most_entries = _EXPANSION.most_unpacked(size), _ALLOWED_ENTRIES + size // _BYTES_PER_ENTRY
        tar = decompress(iter(lambda: file.read(CHUNK_BYTES), b""), piece, most_bytes)
        write_entries(_admitted(entries_of(tar, piece), piece, most_bytes, most_entries), folder)
    index = read_piece(folder / "kit.json", "The kit's index", MAX_DOCUMENT_BYTES)
    return Kit(folder, KitIndex.from_bytes(index, f"The index of the kit {path}"))


def _admitted(entries: Iterable[Entry], piece: str, most_bytes: int, most_entries: int) -> Iterator[Entry]:
    """Nothing in a kit has been verified yet, so each entry is weighed before it is written."""
    size, folders = 0, {b""}
    for count, entry in enumerate(entries, 1):
        size += entry.size
        if size > most_bytes or count > most_entries:
            raise VerificationError(
                f"{piece} unpacks to more than {most_bytes} bytes or {most_entries} entries."
            )
        if entry.kind not in (Kind.FILE, Kind.FOLDER):
            raise VerificationError(f"{piece} holds something other than plain files and folders.")
        if entry.path.rpartition(b"/")[0] not in folders:
            raise VerificationError(f"{piece} uses a folder that it does not list.")
        if entry.kind is Kind.FOLDER:
            folders.add(entry.path)
        yield entry


def _copy_result(source: Path, target: Path) -> None:
    """The pieces of a result, and nothing else that its owner may have put beside them."""
    target.mkdir(parents=True)
    for pattern in ("*.sigstore.json", "withheld.json", "*/*.sigstore.json", "blobs/sha256/[!.]*"):
        for path in source.glob(pattern):
            if path.is_file() and not path.is_symlink():
                copy = target / path.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)


def _locks(records: Records, cases: Mapping[str, SealedCase]) -> Iterator[tuple[EnvironmentLock, Blobs]]:
    for case in cases.values():
        yield case.require_task().contents.environment, case.blobs
    for planned in () if records.withheld.candidates else records.plan.predicate.candidates:
        if lock := open_candidate(planned, records.folder.blobs).package.environment:
            yield lock, records.folder.blobs


def _roots(records: Records, cases: Mapping[str, SealedCase], bench: Workbench) -> Iterator[Tree]:
    for lock, blobs in _locks(records, cases):
        yield bench.environments.provide(lock, blobs)
    # The replayer's machine may have neither bubblewrap nor what the Docker back end runs beside a job.
    yield bench.tools.bubblewrap()
    yield bench.tools.python()
