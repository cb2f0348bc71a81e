"""A case's vault: its oracle, controls and provenance, as one tree encrypted to the case's key."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ambit_replay.cases.candidate_folder import control_entries
from ambit_replay.cases.definition import Draft
from ambit_replay.cases.verify import SealedCase
from ambit_replay.errors import VerificationError
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, Blob
from ambit_replay.formats.oracle import OracleDefinition, Provenance
from ambit_replay.oracles.base import Oracle
from ambit_replay.oracles.registry import make_oracle
from ambit_replay.store.files import read_piece
from ambit_replay.store.trees.archives import (
    TREE_EXPANSION,
    compress_within,
    decompress,
    entries_of,
    most_tree_bytes,
    tree_digest,
)
from ambit_replay.store.trees.entries import (
    Entry,
    Kind,
    Tree,
    entry_below,
    file_entry,
    walk,
)
from ambit_replay.store.trees.tar import tar_chunks
from ambit_replay.store.trees.unpacked import write_tree
from ambit_replay.trust.encryption import SecretKey, encrypt_chunks, padded


@dataclass(frozen=True)
class OpenVault:
    """A decrypted vault that matches the commitments in its case's id."""

    oracle: Oracle[Any]
    files: Tree
    provenance: Provenance
    folder: Path

    def control(self, name: str) -> Path | None:
        entry = entry_below(self.folder, f"controls/{name}".encode())
        return self.folder / "controls" / name if entry and entry.kind is Kind.FOLDER else None


def vault_entries(draft: Draft) -> Iterator[Entry]:
    """Yield the files of a case's vault."""
    yield from _within(b"controls", control_entries(draft.folder.controls()))
    yield from _within(b"oracle", draft.folder.entries("oracle"))
    yield file_entry(b"oracle.json", draft.oracle.to_bytes())
    yield file_entry(b"provenance.json", draft.provenance.to_bytes())


def _within(folder: bytes, entries: Iterable[Entry]) -> Iterator[Entry]:
    yield Entry(folder, Kind.FOLDER)
    for entry in entries:
        entry.path = folder + b"/" + entry.path
        yield entry


def write_vault(draft: Draft, recipient: str) -> Blob:
    """Pack and encrypt a case's vault."""
    plain = compress_within(TREE_EXPANSION, tar_chunks(vault_entries(draft)))
    secret = draft.folder.file.exposure != "public"
    return draft.blobs.put_chunks(encrypt_chunks(padded(plain) if secret else plain, recipient))


def read_vault(case: SealedCase, key: SecretKey) -> Iterator[Entry]:
    """Decrypt a case's vault, and yield its files."""
    piece = f"The sealed oracle of the case {case.name}"
    vault = case.seal.predicate.vault
    plain = key.decrypt_chunks(case.blobs.chunks(vault, piece), piece)
    return entries_of(decompress(plain, piece, most_tree_bytes(vault)), piece)


def open_vault(case: SealedCase, key: SecretKey, folder: Path) -> OpenVault:
    """Decrypt into an empty private folder, and check that this is the oracle that the case id promised."""
    promised, piece = case.require_task().definition, f"The sealed oracle of the case {case.name}"
    folder = write_tree(read_vault(case, key), folder)
    definition = OracleDefinition.from_bytes(
        read_piece(folder / "oracle.json", piece, MAX_DOCUMENT_BYTES), piece
    )
    provenance = Provenance.from_bytes(
        read_piece(folder / "provenance.json", piece, MAX_DOCUMENT_BYTES), piece
    )
    files, rules = entry_below(folder, b"oracle"), definition.rules
    if (
        definition.content_digest() != promised.oracle.commitment
        or provenance.content_digest() != promised.provenance
        or (rules.kind, rules.isolation) != (promised.oracle.kind, promised.oracle.isolation)
        or files is None
        or files.kind is not Kind.FOLDER
        or tree_digest(walk(folder / "oracle")) != definition.files
    ):
        raise VerificationError(f"{piece} is not the one that its case id commits to.")
    oracle = make_oracle(rules, definition.settings, piece)
    return OpenVault(oracle, Tree(definition.files, folder / "oracle"), provenance, folder)
