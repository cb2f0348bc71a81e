"""Statements in DSSE envelopes, in Sigstore bundles (v0.3), as stock cosign reads them."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Generic, Literal, TypeVar, cast

from pydantic import Field

from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import digest_of, to_hex
from ambit_replay.formats.document import Document, canonical_json, parse_json
from ambit_replay.formats.statement import Predicate, Statement
from ambit_replay.trust.identity import Identity
from ambit_replay.trust.keys import decode_public_key

MEDIA_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
PAYLOAD_TYPE = "application/vnd.in-toto+json"
MAX_ATTESTATION_BYTES = 64 * 2**20

P = TypeVar("P", bound=Predicate)
P_co = TypeVar("P_co", bound=Predicate, covariant=True)


@dataclass(frozen=True)
class Attestation(Generic[P_co]):
    """A statement whose signature holds. Other statements name it by `digest`, that of its file."""

    raw: bytes
    digest: str
    signer: str
    predicate: P_co


class _Signature(Document):
    sig: str


class _Envelope(Document):
    payload: str
    payload_type: Literal["application/vnd.in-toto+json"] = Field(alias="payloadType")
    signatures: Annotated[tuple[_Signature, ...], Field(min_length=1, max_length=1)]


class _Hint(Document):
    hint: str


class _KeyMaterial(Document):
    public_key: _Hint = Field(alias="publicKey")


class _Bundle(Document):
    media_type: Literal["application/vnd.dev.sigstore.bundle.v0.3+json"] = Field(alias="mediaType")
    material: _KeyMaterial = Field(alias="verificationMaterial")
    envelope: _Envelope = Field(alias="dsseEnvelope")


def sign(predicate: P, identity: Identity) -> Attestation[P]:
    predicate = predicate.model_copy(update={"signer_key": identity.public.signing.encoded})
    payload = canonical_json(predicate.to_statement())
    # No key id: cosign refuses any but OpenSSH's.
    signature = {"sig": _encode(identity.sign_bytes(_signed_bytes(payload)))}
    raw = canonical_json(
        {
            "mediaType": MEDIA_TYPE,
            "verificationMaterial": {"publicKey": {"hint": _hint(identity.signer)}},
            "dsseEnvelope": {
                "payload": _encode(payload),
                "payloadType": PAYLOAD_TYPE,
                "signatures": [signature],
            },
        }
    )
    return Attestation(raw, digest_of(raw), identity.signer, predicate)


def authenticate(raw: bytes, piece: str, *expected: type[P]) -> Attestation[P]:
    """Check that a statement is of an expected type and that its signer signed it.

    Whether that signer is trusted is for `Verifier` to say.
    """
    bundle = _Bundle.from_json(parse_json(raw, piece), piece)
    payload = _decode(bundle.envelope.payload, piece)
    statement = Statement.from_bytes(payload, piece)
    try:
        key = decode_public_key(str(statement.predicate.get("signer_key")))
    except ValueError as error:
        raise VerificationError(f"{piece} names no usable signing key: {error}.") from None
    signature = _decode(bundle.envelope.signatures[0].sig, piece)
    if not key.has_signed(_signed_bytes(payload), signature):
        raise VerificationError(
            f"{piece} has been changed: its signature does not hold.", "Get a fresh copy."
        )
    if bundle.material.public_key.hint != _hint(key.fingerprint):
        raise VerificationError(f"{piece} has been changed: its key hint is not its signer's.")
    return Attestation(raw, digest_of(raw), key.fingerprint, _predicate_of(statement, piece, expected))


def of_type(attestations: Iterable[Attestation[Predicate]], wanted: type[P]) -> list[Attestation[P]]:
    return [cast("Attestation[P]", each) for each in attestations if isinstance(each.predicate, wanted)]


def _predicate_of(statement: Statement, piece: str, expected: tuple[type[P], ...]) -> P:
    model = next((each for each in expected if each.type_uri == statement.predicate_type), None)
    if model is None:
        wanted = " or ".join(each.type_uri for each in expected)
        raise VerificationError(
            f"{piece} is a statement of type {statement.predicate_type}, where {wanted} belongs.",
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
