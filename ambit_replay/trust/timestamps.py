"""Evidence of when something was signed, and RFC 3161 timestamps."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from ambit_replay.errors import MachineError, VerificationError
from ambit_replay.trust.roots import Root, TimestampAuthority

if TYPE_CHECKING:
    from rfc3161_client import TimeStampResponse

MAX_TIMESTAMP_BYTES = 2**16
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class CheckedTimestamp:
    """Someone else's word on a signature, under `root`. A log may give no time."""

    kind: Literal["timestamp", "log entry"]
    time: datetime | None
    root: str


def request_timestamp(signature: bytes, url: str) -> bytes:
    """Get a timestamp for a signature from an RFC 3161 authority.

    The authority sees only a hash of the signature.
    """
    import requests
    from rfc3161_client import HashAlgorithm, TimestampRequestBuilder

    query = TimestampRequestBuilder().data(signature).hash_algorithm(HashAlgorithm.SHA256).build()
    headers = {"Content-Type": "application/timestamp-query"}
    try:
        with requests.post(
            url, query.as_bytes(), headers=headers, timeout=_TIMEOUT_SECONDS, stream=True
        ) as answer:
            answer.raise_for_status()
            token = b""
            for chunk in answer.iter_content(MAX_TIMESTAMP_BYTES):
                if len(token := token + chunk) > MAX_TIMESTAMP_BYTES:
                    break
        if _decode(token, signature).tst_info.nonce != query.nonce:
            raise ValueError("its answer is to another request")
    except (requests.RequestException, ValueError) as error:
        raise MachineError(
            f"The timestamp authority {url} gave no timestamp: {error}.",
            "Check the URL and repeat the command, or sign without --timestamp.",
        ) from None
    return token


def check_timestamp(
    token: bytes, signature: bytes, roots: Sequence[Root], piece: str
) -> CheckedTimestamp | None:
    """Check a timestamp against the pinned authorities.

    None if no pinned authority made it. It then shows nothing, but the signature is no worse for it.
    """
    try:
        response = _decode(token, signature)
    except ValueError as error:
        raise VerificationError(f"{piece} has a bad timestamp: {error}.", "Get a fresh copy.") from None
    for root in roots:
        if any(_has_stamped(authority, response, signature) for authority in root.authorities):
            return CheckedTimestamp("timestamp", response.tst_info.gen_time, root.origin)
    return None


def _decode(token: bytes, signature: bytes) -> "TimeStampResponse":
    from rfc3161_client import PKIStatus, decode_timestamp_response

    if len(token) > MAX_TIMESTAMP_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_TIMESTAMP_BYTES} bytes")
    try:
        response = decode_timestamp_response(token)
    except ValueError:
        raise ValueError("it is not an RFC 3161 response") from None
    if response.status != PKIStatus.GRANTED:
        raise ValueError("the request was refused")
    if response.tst_info.message_imprint.message != hashlib.sha256(signature).digest():
        raise ValueError("it is of another signature")
    return response


def _has_stamped(authority: TimestampAuthority, response: "TimeStampResponse", signature: bytes) -> bool:
    import rfc3161_client

    *lower, root = authority.chain
    builder = rfc3161_client.VerifierBuilder().add_root_certificate(root)
    for certificate in lower:
        builder = builder.add_intermediate_certificate(certificate)
    # A response need not carry the certificate that signed it.
    if lower and not response.signed_data.certificates:
        builder = builder.tsa_certificate(lower[0])
    try:
        builder.build().verify_message(response, signature)
    # The library lets out many kinds of error for a damaged certificate, and each means no.
    except Exception:  # noqa: BLE001
        return False
    time = response.tst_info.gen_time
    return (authority.start or time) <= time <= (authority.end or time)
