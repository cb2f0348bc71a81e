"""Rotates a signer to a new key."""

from ambit_replay.errors import InputError
from ambit_replay.formats.document import now
from ambit_replay.formats.statement import MAX_DELEGATIONS, Delegation
from ambit_replay.trust.attestation import sign
from ambit_replay.trust.identity import Identity, Secrets, new_signing_key
from ambit_replay.trust.keys import ExportedKeys, PublicKey


def rotated(identity: Identity, *, encryption: bool) -> Identity:
    """The same signer with a new signing key. A new encryption key keeps the old, for earlier grants."""
    old, signing = identity.unlock(), new_signing_key()
    if len(old.proof) >= MAX_DELEGATIONS:
        raise InputError(
            f"A key can be rotated {MAX_DELEGATIONS} times.", "Start again with a new key, in a new home."
        )
    key = PublicKey(signing.public_key())
    # Signed as the old key alone, so that no delegation holds copies of those before it.
    delegation = sign(
        Delegation(signed_at=now(), to_key=key.fingerprint), Identity(Secrets(old.signing, None))
    )
    opening = old.opening.rotated() if old.opening and encryption else old.opening
    return Identity(
        Secrets(signing, opening, (*old.proof, delegation.raw.decode())),
        ExportedKeys(identity.public.signing, opening.recipient if opening else None, key),
    )
