"""Checks a keyless signature offline, with sigstore-python. It is slow to import.

The library has no public way to give the times that it verified, or to accept another kind of log entry. For
those two things this file uses three private methods of its `Verifier`, and their result's two types.
"""

import base64
import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography import x509
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey  # type: ignore[attr-defined]
from sigstore._internal.timestamp import TimestampSource, TimestampVerificationResult
from sigstore.errors import VerificationError as SigstoreRefusal
from sigstore.models import Bundle, TrustedRoot
from sigstore.verify import Verifier, policy
from sigstore_models.bundle.v1 import Bundle as BundleDocument
from sigstore_models.rekor.v1 import TransparencyLogEntry
from sigstore_models.trustroot import v1 as trustroot

from ambit_replay.errors import InputError, VerificationError
from ambit_replay.trust.keys import Account
from ambit_replay.trust.roots import Root
from ambit_replay.trust.timestamps import CheckedTimestamp

_ISSUER = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.8")
# Deprecated, and bare text where the other is DER.
_OLD_ISSUER = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.1")
_USERNAME = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.7")
_KEY_ID = "certificate"


@dataclass(frozen=True)
class Certified:
    """A verified keyless signature. `payload` is the statement that `account` signed, or the artifact."""

    account: Account
    payload: bytes
    timestamps: tuple[CheckedTimestamp, ...]


def check_certified(
    raw: bytes, roots: Sequence[Root], piece: str, artifact: bytes | None = None
) -> Certified:
    """Check the signature, certificate, log entry and time, all under one root.

    `artifact` is what was signed, if the bundle holds a bare signature and not a statement.
    """
    causes = []
    for root in (each for each in roots if each.sigstore):
        verifier = _verifier_for(root)
        try:
            return _check(raw, verifier, root, artifact)
        # The library lets out many kinds of error for a malformed bundle, and each means no.
        except Exception as error:  # noqa: BLE001
            causes.append(f"under {root.origin}, {' '.join(str(error).split())[:300]}")
    raise VerificationError(
        f"{piece} has a keyless signature that does not hold: {'; '.join(causes) or 'no root is pinned'}.",
        "If a private Sigstore issued it, get its trusted root through a channel that you trust, and pass "
        "that with "
        "--trust FILE. Otherwise get a fresh copy.",
    )


def _check(raw: bytes, verifier: "_Verifier", root: Root, artifact: bytes | None) -> Certified:
    bundle = Bundle.from_json(raw)
    account = _account_of(bundle.signing_certificate)
    named = _IssuedTo(account)
    if artifact is None:
        payload_type, payload = verifier.verify_dsse(bundle, named)
        if payload_type != "application/vnd.in-toto+json":
            raise ValueError("it does not hold an in-toto statement")
    else:
        verifier.verify_artifact(payload := artifact, bundle, named)
    times = verifier._establish_time(bundle)
    logged = next((each.time for each in times if each.source is TimestampSource.TRANSPARENCY_SERVICE), None)
    stamped = [each.time for each in times if each.source is TimestampSource.TIMESTAMP_AUTHORITY]
    stamps = (CheckedTimestamp("timestamp", time, root.origin) for time in stamped)
    return Certified(account, payload, (CheckedTimestamp("log entry", logged, root.origin), *stamps))


def _account_of(certificate: x509.Certificate) -> Account:
    (name,) = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    if isinstance(name, x509.RFC822Name | x509.UniformResourceIdentifier):
        identity = name.value
    elif isinstance(name, x509.OtherName) and name.type_id == _USERNAME:
        identity = _utf8_string(name.value)
    else:
        raise ValueError("its certificate names no address, URL or user")
    try:
        issuer = _utf8_string(certificate.extensions.get_extension_for_oid(_ISSUER).value.public_bytes())
    except x509.ExtensionNotFound:
        issuer = certificate.extensions.get_extension_for_oid(_OLD_ISSUER).value.public_bytes().decode()
    return Account(identity, issuer)


def _utf8_string(der: bytes) -> str:
    start = 2 if der[1] < 0x80 else 2 + der[1] - 0x80
    if der[0] != 0x0C or len(der) - start != (int.from_bytes(der[2:start]) or der[1]):
        raise ValueError("its certificate holds a malformed name")
    return der[start:].decode()


@dataclass(frozen=True)
class _IssuedTo:
    """Checks who a certificate was issued to.

    The library's own policy reads only the deprecated issuer, and takes a username's DER for text.
    """

    account: Account

    def verify(self, cert: x509.Certificate) -> None:
        if _account_of(cert) != self.account:
            raise SigstoreRefusal("the certificate is another account's")


@functools.lru_cache(maxsize=16)
def _verifier_for(root: Root) -> "_Verifier":
    try:
        document = json.loads(root.sigstore or "")
        # The format includes the end of an authority's period, and the library leaves it out.
        for period in (each["validFor"] for each in document.get("timestampAuthorities", ())):
            if period.get("end"):
                period["end"] = (datetime.fromisoformat(period["end"]) + timedelta.resolution).isoformat()
        return _Verifier(trusted_root=TrustedRoot(trustroot.TrustedRoot.from_json(json.dumps(document))))
    except Exception as error:  # noqa: BLE001
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{root.origin} is not a usable Sigstore root: {cause}.", "Get a fresh copy."
        ) from None


class _Verifier(Verifier):
    """Also reads the log's `intoto` entries, which other Sigstore clients make for a statement."""

    def verify_dsse(self, bundle: Bundle, policy: policy.VerificationPolicy) -> tuple[str, bytes]:
        entry = _intoto_entry(bundle)
        if entry is None:
            return super().verify_dsse(bundle, policy)
        self._verify_common_signing_cert(bundle, policy)
        envelope = Envelope.from_dict(_with_key_id(json.loads(bundle.to_json())["dsseEnvelope"]))
        envelope.verify([SSlibKey.from_crypto(bundle.signing_certificate.public_key(), _KEY_ID)], threshold=1)
        content = json.loads(entry.canonicalized_body)["spec"]["content"]
        (logged,) = content["envelope"]["signatures"]
        payload_hash = {"algorithm": "sha256", "value": hashlib.sha256(envelope.payload).hexdigest()}
        if (
            content["payloadHash"] != payload_hash
            # This kind of entry encodes the signature twice.
            or base64.b64decode(base64.b64decode(logged["sig"])) != bundle.signature
            or x509.load_pem_x509_certificate(base64.b64decode(logged["publicKey"]))
            != bundle.signing_certificate
        ):
            raise SigstoreRefusal("the log entry is of another signature")
        return envelope.payload_type, envelope.payload

    def _establish_time(self, bundle: Bundle) -> list[TimestampVerificationResult]:
        entry = _intoto_entry(bundle)
        if entry is None:
            return super()._establish_time(bundle)
        times = self._verify_timestamp_authority(bundle)
        # Only the promise, which is checked with the entry, signs the log's time.
        if entry.inclusion_promise and entry.integrated_time:
            logged = datetime.fromtimestamp(entry.integrated_time, UTC)
            times.append(TimestampVerificationResult(TimestampSource.TRANSPARENCY_SERVICE, logged))
        return times


def _intoto_entry(bundle: Bundle) -> TransparencyLogEntry | None:
    """The bundle's log entry, if it is of the `intoto` kind."""
    (entry,) = BundleDocument.from_json(bundle.to_json()).verification_material.tlog_entries
    return entry if (entry.kind_version.kind, entry.kind_version.version) == ("intoto", "0.0.2") else None


def _with_key_id(envelope: dict[str, Any]) -> dict[str, Any]:
    """Add a key id to an envelope's signature.

    securesystemslib finds a signature by its key's id, which a keyless signature leaves out.
    """
    (signature,) = envelope["signatures"]
    return {**envelope, "signatures": [{**signature, "keyid": _KEY_ID}]}
