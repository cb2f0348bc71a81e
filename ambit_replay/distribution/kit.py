"""Kits: a result, its cases and their environments, in one file that replays with no network."""

import collections
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ambit_replay.cases.store import CaseStore
from ambit_replay.cases.verify import SealedCase
from ambit_replay.distribution.licences import used_environments
from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import from_hex, short
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, Archive, Blob, Document
from ambit_replay.results.records import Records
from ambit_replay.store.blobs import Blobs, RepackedBlobs
from ambit_replay.store.files import partial_path, read_piece
from ambit_replay.store.trees.archives import (
    TREE_EXPANSION,
    archive_entries,
    check_archive,
    compress_within,
    decompress,
    entries_of,
)
from ambit_replay.store.trees.entries import CHUNK_BYTES, Entry, Kind, write_entries
from ambit_replay.store.trees.expansion_limits import Expansion
from ambit_replay.store.trees.pool import Pool, pooled_entries, pooled_tar, unpack_pool
from ambit_replay.trust.verifier import Verifier

# A frame that zstd skips. It tells a kit from other compressed files, which `export` must not replace.
KIT_MARK = b"\x5a\x2a\x4d\x18\x10\x00\x00\x00ambit-replay kit"
# Small, since the trees in a kit expand again.
KIT_EXPANSION = Expansion(allowance=16 * 2**20, times=20)
# What opening its pool may write, against the size of the whole kit.
POOL_EXPANSION = Expansion(allowance=16 * 2**20, times=100)
# It may hold this many entries, plus one for this many of its own bytes. Most are named by a digest.
ALLOWED_ENTRIES, BYTES_PER_ENTRY = 10_000, 16


class KitIndex(Document):
    """The list of what a kit holds.

    Unsigned: what it lists is used only if a signed lock, or ambit-replay itself, pins its digest.
    """

    format: Literal["ambit-replay/kit/1"] = "ambit-replay/kit/1"
    version: Literal[2] = 2
    thin: bool
    # Earlier kits have each root as an archive of its own, and no pool.
    roots: tuple[Archive, ...] = ()
    # Holds the roots, and the cases' large trees, whose blobs in `repacked` are made again from it.
    pool: Pool | None = None
    repacked: tuple[Archive, ...] | None = None
    # The other packages of each environment whose root is left out because of a licence.
    packages: tuple[Blob, ...] | None = None

    def pooled_bytes(self) -> int:
        """Return about the most that opening the pool writes: its file, and each tree that is repacked."""
        if self.pool is None:
            return 0
        repacked = {archive.digest for archive in self.repacked or ()}
        return self.pool.size + sum(tree.size for tree in self.pool.trees if tree.digest in repacked)


@dataclass
class Kit:
    """An unpacked kit. `verify` fills `cases`, by planned id, and the versions that amendments `replaced`."""

    folder: Path
    index: KitIndex
    cases: dict[str, SealedCase] = field(default_factory=dict)
    replaced: list[SealedCase] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._pool_file = partial_path(self.folder)

    @property
    def result(self) -> Path:
        return self.folder / "result"

    def verify(self, records: Records, verifier: Verifier) -> None:
        store = CaseStore(self.folder, verifier.roots)
        reader = store.reader(verifier)
        self._open_pool(store.blobs)
        for case_id, record in records.cases.items():
            copies = store.find(record.case_id, reader, record.seal.signer)
            if not copies:
                raise VerificationError(f"The case {record.name} is missing from the kit.")
            self.cases[case_id] = copies[0]
            for version in record.versions()[:-1]:
                self.replaced += store.find(version.case_id, reader, version.seal.signer)
        for root in dict.fromkeys(self.index.roots):
            check_archive(root, store.blobs, f"The environment {short(root.digest)} in the kit")
        for blob in dict.fromkeys(self.index.packages or ()):
            store.blobs.check(blob, f"The package {short(blob.digest)} in the kit")
        if not self.index.thin:
            self._require_environments(records)

    def trees(self) -> dict[str, Iterator[Entry]]:
        """Give the entries of each tree that may be a root, by its digest. The kit must be verified."""
        piece, blobs = "An environment in the kit", Blobs(self.folder)
        pooled = self.index.pool.trees if self.index.pool else ()
        return {
            **{root.digest: archive_entries(root, blobs, piece) for root in self.index.roots},
            **{tree.digest: pooled_entries(tree, self._pool_file, piece) for tree in pooled},
        }

    def _open_pool(self, blobs: RepackedBlobs) -> None:
        """Check each tree in the pool, and make the blobs that the cases name."""
        if self.index.pool is None:
            return
        unpack_pool(self.index.pool, blobs, self._pool_file, "The kit's pool of trees")
        repacked = {archive.digest: archive for archive in self.index.repacked or ()}
        for tree in self.index.pool.trees:
            piece = f"The tree {short(tree.digest)} in the kit"
            tar = pooled_tar(tree, self._pool_file, piece)
            if archive := repacked.get(tree.digest):
                blobs.note_repacked(archive, blobs.put_chunks(compress_within(TREE_EXPANSION, tar)), piece)
            else:
                collections.deque(tar, maxlen=0)

    def _require_environments(self, records: Records) -> None:
        roots = self.trees()
        packages = {blob.digest for blob in self.index.packages or ()}
        for used in used_environments(records, self.cases):
            has_parts = used.fetch_only and all(from_hex(each.sha256) in packages for each in used.passed_on)
            if used.lock.root not in roots and not has_parts:
                raise VerificationError(f"The environment {short(used.lock.root)} is missing from the kit.")


def is_kit(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(KIT_MARK)) == KIT_MARK


def unpack_kit(path: Path, folder: Path) -> Kit:
    """Unpack a kit into a folder, within limits on its size."""
    piece = f"The kit {path}"
    if not is_kit(path):
        raise VerificationError(
            f"{path} is not a kit, or its start is damaged.", "Name a file that `export` wrote."
        )
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        most_bytes, most_entries = (
            KIT_EXPANSION.most_unpacked(size),
            ALLOWED_ENTRIES + size // BYTES_PER_ENTRY,
        )
        tar = decompress(iter(lambda: file.read(CHUNK_BYTES), b""), piece, most_bytes)
        write_entries(_admitted(entries_of(tar, piece), piece, most_bytes, most_entries), folder)
    data = read_piece(folder / "kit.json", "The kit's index", MAX_DOCUMENT_BYTES)
    index = KitIndex.from_bytes(data, f"The index of the kit {path}")
    # Nobody signs the pool, so anyone can add one to a trusted result.
    if index.pooled_bytes() > (limit := POOL_EXPANSION.most_unpacked(size)):
        raise VerificationError(f"{piece} has a pool of trees that unpacks to more than {limit} bytes.")
    return Kit(folder, index)


def _admitted(entries: Iterable[Entry], piece: str, most_bytes: int, most_entries: int) -> Iterator[Entry]:
    """Yield a kit's entries, and refuse any past the limits.

    Nothing in a kit has been verified yet, so each entry is weighed before it is written.
    """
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
