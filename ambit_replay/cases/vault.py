"""A case's vault: its oracle, controls and provenance, as one tree encrypted to the case's key."""

import base64
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ambit_replay.cases.candidates import control_entries
from ambit_replay.cases.draft import Draft
from ambit_replay.cases.sealed import SealedCase
from ambit_replay.errors import VerificationError
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, Blob
from ambit_replay.formats.oracle import Findings, OracleDefinition, Provenance
from ambit_replay.oracles.contract import Oracle
from ambit_replay.oracles.registry import make_oracle
from ambit_replay.store.archives import (
    TREE_EXPANSION,
    compress,
    compress_within,
    decompress,
    entries_of,
    most_tree_bytes,
    tree_digest,
)
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.expansion import skippable_header
from ambit_replay.store.files import read_piece
from ambit_replay.store.tar import tar_chunks
from ambit_replay.store.trees import (
    CHUNK_BYTES,
    Entry,
    Kind,
    Tree,
    entry_below,
    file_entry,
    walk,
    write_entries,
)
from ambit_replay.trust.encryption import SecretKey, encrypt_chunks
from ambit_replay.trust.identity import Identity

_LEAST_PADDED_BYTES = 4096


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
    plain = compress_within(TREE_EXPANSION, tar_chunks(vault_entries(draft)))
    secret = draft.folder.file.exposure != "public"
    return draft.blobs.put_chunks(encrypt_chunks(_padded(plain) if secret else plain, recipient))


def _padded(frames: Iterable[bytes]) -> Iterator[bytes]:
    """A ciphertext's size is public, and could give away a known file, or how many criteria were missed.

    So it is rounded up, with a frame that zstd skips: to a power of two, or from 1 MiB to an eighth of one.
    """
    chunks = iter(frames)
    last, size = next(chunks), len(skippable_header(0))
    for chunk in chunks:
        yield last
        last, size = chunk, size + len(last)
    size += len(last)
    step = max(_LEAST_PADDED_BYTES, 1 << (size - 1).bit_length())
    if step > CHUNK_BYTES:
        step = min(step // 16, 2**30)
    padding = -size % step
    # One chunk for a small file, which is then encrypted in memory.
    yield last + skippable_header(padding) + bytes(padding % CHUNK_BYTES)
    for _ in range(padding // CHUNK_BYTES):
        yield bytes(CHUNK_BYTES)


def read_vault(case: SealedCase, key: SecretKey) -> Iterator[Entry]:
    piece = f"The sealed oracle of the case {case.name}"
    vault = case.seal.predicate.vault
    plain = key.decrypt_chunks(case.blobs.chunks(vault, piece), piece)
    return entries_of(decompress(plain, piece, most_tree_bytes(vault)), piece)


def open_vault(case: SealedCase, key: SecretKey, folder: Path) -> OpenVault:
    """Decrypt into an empty private folder, and check that this is the oracle that the case id promised."""
    promised, piece = case.require_task().definition, f"The sealed oracle of the case {case.name}"
    write_entries(read_vault(case, key), folder)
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


def find_case_key(case: SealedCase, identity: Identity | None) -> SecretKey | None:
    """The case's key, if it is public, revealed, or granted to this identity."""
    summary, piece = case.seal.predicate, f"The key of the case {case.name}"
    try:
        text = case.status.key or _granted_key(case, identity.opening if identity else None, piece)
        key = SecretKey.parse(text) if text else None
    except ValueError:
        raise VerificationError(f"{piece} is malformed.") from None
    if key and key.recipient != summary.recipient:
        raise VerificationError(f"{piece} is not the one that its oracle was sealed to.")
    return key


def _granted_key(case: SealedCase, opening: SecretKey | None, piece: str) -> str | None:
    for grant in case.grants:
        if opening and grant.predicate.to_recipient in opening.recipients:
            return opening.decrypt(base64.b64decode(grant.predicate.wrapped_key), piece).decode()
    return None


def encode_findings(findings: Findings) -> bytes:
    # Not canonical JSON: an oracle's data may hold numbers that have no such form.
    return json.dumps(findings.to_json()).encode()


def write_findings(findings: Findings, recipient: str, blobs: Blobs, *, secret: bool = True) -> Blob:
    plain = compress([encode_findings(findings)])
    return blobs.put_chunks(encrypt_chunks(_padded(plain) if secret else plain, recipient))


def read_findings(blob: Blob, key: SecretKey, blobs: Blobs) -> Findings:
    piece = "A verdict's findings"
    plain = decompress(key.decrypt_chunks(blobs.chunks(blob, piece), piece), piece, MAX_DOCUMENT_BYTES)
    return Findings.from_bytes(b"".join(plain), piece)
