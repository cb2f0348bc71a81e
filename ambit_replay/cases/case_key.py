"""Finds the key that opens a case's oracle and the findings on it."""

import base64

from ambit_replay.cases.verify import SealedCase
from ambit_replay.errors import VerificationError
from ambit_replay.trust.encryption import SecretKey
from ambit_replay.trust.identity import Identity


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
