"""Statements in DSSE envelopes, in Sigstore bundles (v0.3), as stock cosign reads them."""

import base64
import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Generic, Literal, TypeVar, cast

from pydantic import Field

from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import digest_of, to_hex
from ambit_replay.formats.document import Document, canonical_json, parse_json
from ambit_replay.formats.statement import DelegatedKey, Delegation, Predicate, Statement, predicate_type
from ambit_replay.trust.identity import Identity
from ambit_replay.trust.keys import decode_public_key, with_low_s
from ambit_replay.trust.roots import Roots
from ambit_replay.trust.timestamps import CheckedTimestamp, check_timestamp, request_timestamp

MEDIA_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
PAYLOAD_TYPE = "application/vnd.in-toto+json"
MAX_ATTESTATION_BYTES = 64 * 2**20
# These come in thousands, so no service is asked about each. The result that names them dates them.
# Nor does a witness, or a request to one, wait for a service.
_UNDATED = tuple(map(predicate_type, ("run", "verdict", "receipt", "closing", "witness-request")))

P = TypeVar("P", bound=Predicate)
P_co = TypeVar("P_co", bound=Predicate, covariant=True)


@dataclass(frozen=True)
class Attestation(Generic[P_co]):
    """A statement whose signature holds. Other statements name it by `digest`, that of its file."""

    raw: bytes
    digest: str
    signer: str
    predicate: P_co
    # The keys that lead from `signer` to the signature, the last of which made it.
    delegates: tuple[str, ...] = field(default=(), compare=False)
    # What pinned roots say of it, once it has been read, and how many timestamps none of them made.
    timestamps: tuple[CheckedTimestamp, ...] = field(default=(), compare=False)
    unpinned_timestamps: int = field(default=0, compare=False)


class _Signature(Document):
    sig: str


class _Envelope(Document):
    payload: str
    payload_type: Literal["application/vnd.in-toto+json"] = Field(alias="payloadType")
    signatures: Annotated[tuple[_Signature, ...], Field(min_length=1, max_length=1)]


class _Hint(Document):
    hint: str


class _Timestamp(Document):
    token: str = Field(alias="signedTimestamp")


class _Timestamps(Document):
    entries: Annotated[tuple[_Timestamp, ...], Field(alias="rfc3161Timestamps", min_length=1, max_length=8)]


class _KeyMaterial(Document):
    public_key: _Hint = Field(alias="publicKey")
    timestamps: _Timestamps | None = Field(default=None, alias="timestampVerificationData")


class _Bundle(Document):
    media_type: Literal["application/vnd.dev.sigstore.bundle.v0.3+json"] = Field(alias="mediaType")
    material: _KeyMaterial = Field(alias="verificationMaterial")
    envelope: _Envelope = Field(alias="dsseEnvelope")


def sign(predicate: P, identity: Identity) -> Attestation[P]:
    """Sign a statement in the present format version, with a key or keylessly."""
    predicate = predicate.model_copy(update={"version": 2})
    if dated := predicate.type_uri not in _UNDATED:
        bare = predicate.model_copy(update={"signer_key": None})
        if raw := identity.certify(lambda: canonical_json(bare.to_statement())):
            return Attestation(raw, digest_of(raw), identity.signer, bare)
    secrets = identity.unlock()
    key = DelegatedKey(key=secrets.key.encoded, proof=secrets.proof) if secrets.proof else secrets.key.encoded
    predicate = predicate.model_copy(update={"signer_key": key})
    payload = canonical_json(predicate.to_statement())
    signature = identity.sign_bytes(_signed_bytes(payload))
    material: dict[str, Any] = {"publicKey": {"hint": _hint(secrets.key.fingerprint)}}
    if dated and identity.timestamp_url:
        token = _encode(request_timestamp(signature, identity.timestamp_url))
        material["timestampVerificationData"] = {"rfc3161Timestamps": [{"signedTimestamp": token}]}
    # No key id: cosign refuses any but OpenSSH's.
    envelope = {
        "payload": _encode(payload),
        "payloadType": PAYLOAD_TYPE,
        "signatures": [{"sig": _encode(signature)}],
    }
    raw = canonical_json(
        {"mediaType": MEDIA_TYPE, "verificationMaterial": material, "dsseEnvelope": envelope}
    )
    delegates = (secrets.key.fingerprint,) if secrets.proof else ()
    return Attestation(raw, digest_of(raw), identity.signer, predicate, delegates)


def authenticate(raw: bytes, piece: str, *expected: type[P], roots: Roots) -> Attestation[P]:
    """Check that a statement is of an expected type and that its signer signed it.

    Certificates and timestamps are checked against `roots`. Whether the signer is trusted is for `Verifier`
    to say.
    """
    attestation = _check_signature(raw, piece, expected, roots)
    key = attestation.predicate.signer_key
    if not isinstance(key, DelegatedKey):
        return attestation
    try:
        signer, *delegates = _follow(key.proof, roots)
    except VerificationError as error:
        raise VerificationError(f"{piece} is signed by a delegate. {error.message}", error.remedy) from None
    if delegates[-1] != attestation.signer:
        raise VerificationError(f"{piece} is signed by a key that its delegation does not name.")
    return replace(attestation, signer=signer, delegates=tuple(delegates))


@functools.lru_cache(maxsize=256)
def _follow(proof: tuple[str, ...], roots: Roots) -> tuple[str, ...]:
    """Check a chain of delegations. Return the signer, and then each delegate."""
    chain: list[str] = []
    for raw in proof:
        link = _check_signature(raw.encode(errors="replace"), "Its delegation", (Delegation,), roots)
        if chain and link.signer != chain[-1]:
            raise VerificationError("Its delegations do not follow one from another.")
        chain = [*(chain or [link.signer]), link.predicate.to_key]
    return tuple(chain)


def _check_signature(raw: bytes, piece: str, expected: tuple[type[P], ...], roots: Roots) -> Attestation[P]:
    """Check the signature itself. The signer returned is whoever made it, which may be a delegate."""
    document = parse_json(raw, piece)
    material = document.get("verificationMaterial") if isinstance(document, dict) else None
    if isinstance(material, dict) and "tlogEntries" in material and "publicKey" not in material:
        attestation = _check_keyless(raw, piece, expected, roots)
        if not _is_canonical(raw, document):
            raise _reformatted(piece)
        return attestation
    bundle = _Bundle.from_json(document, piece)
    payload = _decode(bundle.envelope.payload, piece)
    statement = Statement.from_bytes(payload, piece)
    named = statement.predicate.get("signer_key")
    try:
        key = decode_public_key(str(named.get("key") if isinstance(named, dict) else named))
    except ValueError as error:
        raise VerificationError(f"{piece} names no usable signing key: {error}.") from None
    signature = _decode(bundle.envelope.signatures[0].sig, piece)
    if not key.has_signed(_signed_bytes(payload), signature):
        raise VerificationError(
            f"{piece} has been changed: its signature does not hold.", "Get a fresh copy."
        )
    # Statements are named by the digest of their file, so each may have only one.
    if signature != with_low_s(signature) or not _is_canonical(raw, bundle.to_json()):
        raise _reformatted(piece)
    if bundle.material.public_key.hint != _hint(key.fingerprint):
        raise VerificationError(f"{piece} has been changed: its key hint is not its signer's.")
    stamps = [
        check_timestamp(_decode(each.token, piece), signature, roots, piece)
        for each in (bundle.material.timestamps.entries if bundle.material.timestamps else ())
    ]
    predicate, timestamps = _predicate_of(statement, piece, expected), tuple(filter(None, stamps))
    return Attestation(raw, digest_of(raw), key.fingerprint, predicate, (), timestamps, stamps.count(None))


def _is_canonical(raw: bytes, document: Any) -> bool:
    try:
        return raw == canonical_json(document)
    # A huge number or a lone surrogate has no canonical form.
    except ValueError:
        return False


def _reformatted(piece: str) -> VerificationError:
    return VerificationError(
        f"{piece} has been changed: it says the same, but not in its signer's bytes.",
        "Get a fresh copy, and let no editor or formatter rewrite it.",
    )


def _check_keyless(raw: bytes, piece: str, expected: tuple[type[P], ...], roots: Roots) -> Attestation[P]:
    from ambit_replay.trust.sigstore.certificates import check_certified

    certified = check_certified(raw, roots, piece)
    # The library's reader is lenient, and `unchecked_predicate` must find what it found.
    if _payload_of(raw) != certified.payload:
        raise _reformatted(piece)
    predicate = _predicate_of(Statement.from_bytes(certified.payload, piece), piece, expected)
    if predicate.signer_key is not None:
        raise VerificationError(f"{piece} names a signing key, though it is signed under a certificate.")
    return Attestation(
        raw, digest_of(raw), certified.account.fingerprint, predicate, (), certified.timestamps
    )


def unchecked_predicate(raw: bytes, piece: str, model: type[P]) -> P:
    """Parse a statement and check no signature. Believe it only if the same bytes were authenticated."""
    return model.from_json(Statement.from_bytes(_payload_of(raw), piece).predicate, piece)


def _payload_of(raw: bytes) -> bytes:
    """Return a signed file's payload, or nothing if that is not in its usual place and encoding."""
    try:
        return base64.b64decode(json.loads(raw)["dsseEnvelope"]["payload"], validate=True)
    except (ValueError, LookupError, TypeError, RecursionError):
        return b""


def of_type(attestations: Iterable[Attestation[Predicate]], wanted: type[P]) -> list[Attestation[P]]:
    """Return the statements of one type."""
    return [cast("Attestation[P]", each) for each in attestations if isinstance(each.predicate, wanted)]


def _predicate_of(statement: Statement, piece: str, expected: tuple[type[P], ...]) -> P:
    model = next((each for each in expected if each.type_uri == statement.predicate_type), None)
    if model is None:
        wanted = " or ".join(each.type_uri for each in expected)
        raise VerificationError(
            f"{piece} is a statement of type {statement.predicate_type}, but {wanted} was expected.",
            "If a newer ambit-replay wrote it, upgrade.",
        )
    predicate = model.from_json(statement.predicate, piece)
    if predicate.subject_list() != statement.subject:
        raise VerificationError(f"{piece} has a subject that is not what its predicate is about.")
    return predicate


def _signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %s %d %s" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def _hint(fingerprint: str) -> str:
    return _encode(bytes.fromhex(to_hex(fingerprint)))


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _decode(text: str, piece: str) -> bytes:
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        data = None
    # The last character has spare bits, which a change could hide in.
    if data is None or _encode(data) != text:
        raise VerificationError(f"{piece} has been changed: it holds invalid base64.", "Get a fresh copy.")
    return data
