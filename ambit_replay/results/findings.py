"""Writes and reads a verdict's findings, which are encrypted to the case's key."""

import json

from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, Blob
from ambit_replay.formats.oracle import Findings
from ambit_replay.formats.plan import Slot
from ambit_replay.results.records import Records
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import (
    compress,
    decompress,
)
from ambit_replay.trust.encryption import SecretKey, encrypt_chunks, padded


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


def findings_on(slot: Slot, records: Records, key: SecretKey | None) -> Findings | None:
    """Return the latest verdict's findings, or None if there are none that this key can read."""
    verdict = records.verdict(slot)
    if verdict is None or key is None or slot.case_id in records.withheld.findings:
        return None
    return read_findings(verdict.predicate.findings, key, records.folder.blobs)
