"""Writes and reads a verdict's findings, which are encrypted to the case's key."""

import io
import json
from collections.abc import Collection
from itertools import chain, takewhile

from ambit_replay.errors import VerificationError
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, Blob
from ambit_replay.formats.oracle import Findings
from ambit_replay.formats.plan import Slot
from ambit_replay.results.records import Records
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import (
    TREE_EXPANSION,
    ChunkStream,
    compress,
    compress_within,
    decompress,
    most_tree_bytes,
)
from ambit_replay.store.trees.entries import CHUNK_BYTES
from ambit_replay.trust.encryption import SecretKey, encrypt_chunks, padded

_DOWNLOADS = "The oracle's downloads"


def encode_findings(findings: Findings) -> bytes:
    # Not canonical JSON: an oracle's data may hold numbers that have no such form.
    return json.dumps(findings.to_json()).encode()


def write_findings(findings: Findings, recipient: str, blobs: Blobs, *, secret: bool = True) -> Blob:
    """Encrypt some findings to a case's key, and store them."""
    plain = compress([encode_findings(findings)])
    return blobs.put_chunks(encrypt_chunks(padded(plain) if secret else plain, recipient))


def read_findings(blob: Blob, key: SecretKey, blobs: Blobs) -> Findings:
    piece = "A verdict's findings"
    plain = decompress(key.decrypt_chunks(blobs.chunks(blob, piece), piece), piece, MAX_DOCUMENT_BYTES)
    return Findings.from_bytes(b"".join(plain), piece)


def write_downloads(files: Collection[Blob], recipient: str, source: Blobs, blobs: Blobs) -> Blob:
    """Encrypt some files to a case's key, one after another in the order of their digests, and store them."""
    chunks = (source.chunks(file, _DOWNLOADS) for file in sorted(files, key=lambda file: file.digest))
    packed = compress_within(TREE_EXPANSION, chain.from_iterable(chunks))
    return blobs.put_chunks(encrypt_chunks(padded(packed), recipient))


def read_downloads(blob: Blob, files: Collection[Blob], key: SecretKey, blobs: Blobs, target: Blobs) -> None:
    """Decrypt into `target` the files that `write_downloads` stored."""
    if all(target.has(file.digest) for file in files):
        return
    packed = key.decrypt_chunks(blobs.chunks(blob, _DOWNLOADS), _DOWNLOADS)
    limit = min(sum(file.size for file in files), most_tree_bytes(blob))
    plain = io.BufferedReader(ChunkStream(decompress(packed, _DOWNLOADS, limit)))
    for file in sorted(files, key=lambda file: file.digest):
        sizes = (min(CHUNK_BYTES, left) for left in range(file.size, 0, -CHUNK_BYTES))
        if target.put_chunks(takewhile(bool, map(plain.read, sizes))) != file:
            raise VerificationError(f"{_DOWNLOADS} are not those that the verdict's findings list.")


def findings_on(slot: Slot, records: Records, key: SecretKey | None) -> Findings | None:
    """Return the latest verdict's findings, or None if there are none that this key can read."""
    verdict = records.verdict(slot)
    if verdict is None or key is None or slot.case_id in records.withheld.findings:
        return None
    return read_findings(verdict.predicate.findings, key, records.folder.blobs)
