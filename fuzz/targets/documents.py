"""Stored documents, signed statements, keys and roots of trust."""

import base64
import functools
import json
import tempfile
from pathlib import Path

from rfc3161_client import HashAlgorithm, TimestampRequestBuilder

from ambit_replay.api.schema import _descendants, format_names
from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.document import Document, canonical_json
from ambit_replay.formats.statement import Predicate
from ambit_replay.services.journals import read_journals
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.oci.layout import ImageIndex, Manifest
from ambit_replay.trust.attestation import PAYLOAD_TYPE, authenticate
from ambit_replay.trust.identity import Identity
from ambit_replay.trust.keys import Account, ExportedKeys, read_exported_keys
from ambit_replay.trust.roots import public_root, read_root
from ambit_replay.trust.timestamps import check_timestamp
from fuzz.mutation import label_and_content, labelled
from fuzz.samples import written_files
from fuzz.target import target
from tests.support.cases import write_files
from tests.support.sigstore_authorities import Timestamper

# Listing the formats imports them all.
format_names()
_MODELS = {each.__name__: each for each in _descendants(Document) if "format" in each.model_fields}
_MODELS |= {"Manifest": Manifest, "ImageIndex": ImageIndex}
_PREDICATES = [each for each in _descendants(Predicate) if hasattr(each, "type_uri")]
_STRANGER = Identity.generate()


def _documents():
    for data in sorted({data for data in written_files().values() if data.startswith(b"{")}):
        for name, model in _MODELS.items():
            try:
                model.from_bytes(data, "A sample")
            except VerificationError:
                continue
            yield labelled(name, data)


@target(_documents, VerificationError)
def document(data, folder):
    label, content = label_and_content(data)
    model = _MODELS.get(label, Manifest)
    canonical = model.from_bytes(content, "The document").to_bytes()
    assert model.from_bytes(canonical, "The document").to_bytes() == canonical


def _envelopes():
    return sorted({data for data in written_files().values() if data.startswith(b'{"dsseEnvelope"')})


@target(_envelopes, VerificationError)
def envelope(data, folder):
    authenticate(data, "The statement", *_PREDICATES, roots=())
    assert data in envelope.seeds(), "a changed statement was accepted"


def _statements():
    for raw in _envelopes():
        payload = json.loads(base64.b64decode(json.loads(raw)["dsseEnvelope"]["payload"]))
        payload["predicate"]["signer_key"] = "@key"
        yield json.dumps(payload).encode()


@target(_statements, VerificationError)
def statement(data, folder):
    """Anyone can sign anything, so the input is given a true signature."""
    key, kind = _STRANGER.unlock().key, PAYLOAD_TYPE.encode()
    payload = data.replace(b"@key", key.encoded.encode())
    signature = _STRANGER.sign_bytes(b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload))
    bundle = json.loads(envelope.seeds()[0])
    bundle["dsseEnvelope"] |= {"payload": _base64(payload), "signatures": [{"sig": _base64(signature)}]}
    bundle["verificationMaterial"] = {"publicKey": {"hint": _base64(bytes.fromhex(key.fingerprint[7:]))}}
    authenticate(canonical_json(bundle), "The statement", *_PREDICATES, roots=()).predicate.to_bytes()


def _base64(data):
    return base64.b64encode(data).decode()


_ENTRY = {"sequence": 1, "phase": "main", "service": "a", "event": "read", "data": {"status": 200}}


@target(lambda: [json.dumps(_ENTRY).encode()], VerificationError)
def journal(data, folder):
    read_journals({"a": Blobs(folder).put(data)}, Blobs(folder))


def _public_keys():
    keyless = ExportedKeys(Account("a@localhost", "https://localhost"), _STRANGER.public.recipient)
    return [each.to_text().encode() for each in (_STRANGER.public, keyless)]


@target(_public_keys, InputError)
def public_key(data, folder):
    read_exported_keys(write_files(folder, {"key": data}) / "key").to_text().encode()


@target(lambda: [_STRANGER.to_secret_text().encode()], InputError)
def private_key(data, folder):
    Identity.parse(data.decode(errors="replace"), "The key").to_kept_text()


@functools.cache
def _authority():
    """Its certificates, the root that they make, and its timestamp of the signature `signed`."""
    query = TimestampRequestBuilder().data(b"signed").hash_algorithm(HashAlgorithm.SHA256).build()
    with tempfile.TemporaryDirectory() as scratch:
        authority = Timestamper(Path(scratch))
        return authority.chain.read_bytes(), read_root(authority.chain), authority.reply(query.as_bytes())


@target(lambda: [_authority()[0], public_root().sigstore.encode()], InputError)
def root_of_trust(data, folder):
    read_root(write_files(folder, {"root": data}) / "root")


@target(lambda: [_authority()[2]], VerificationError)
def timestamp(data, folder):
    return check_timestamp(data, b"signed", [_authority()[1]], "The statement")
