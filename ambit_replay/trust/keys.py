"""Public keys, and the file in which a person hands theirs to another."""

import base64
import functools
import re
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ambit_replay.errors import InputError
from ambit_replay.formats.digests import digest_of
from ambit_replay.store.settings_files import read_text

SIGNATURE_SCHEME = ec.ECDSA(hashes.SHA256())
_PEM = re.compile(r"-----BEGIN PUBLIC KEY-----(.*?)-----END PUBLIC KEY-----", re.DOTALL)
_RECIPIENT = re.compile(r"^\s*(age1[0-9a-z]{58})\s*$", re.MULTILINE)


class PublicKey:
    """A P-256 key. Its fingerprint, the SHA-256 of its DER form, names a signer."""

    def __init__(self, key: ec.EllipticCurvePublicKey) -> None:
        self._key = key
        der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        self.encoded = base64.b64encode(der).decode()
        self.fingerprint = digest_of(der)

    def to_pem(self) -> str:
        spki = serialization.PublicFormat.SubjectPublicKeyInfo
        return self._key.public_bytes(serialization.Encoding.PEM, spki).decode()

    def has_signed(self, message: bytes, signature: bytes) -> bool:
        try:
            self._key.verify(signature, message, SIGNATURE_SCHEME)
        except InvalidSignature:
            return False
        return True


@functools.lru_cache(maxsize=256)
def decode_public_key(encoded: str) -> PublicKey:
    """A key from the base64 of its DER form. Raises `ValueError` for anything but P-256."""
    try:
        key = serialization.load_der_public_key(base64.b64decode(encoded, validate=True))
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError("it is not a public key") from None
    if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise ValueError("it is not a P-256 key")
    return PublicKey(key)


def parse_public_key(text: str) -> PublicKey:
    """A key from PEM, or from the base64 inside it."""
    pem = _PEM.search(text)
    return decode_public_key("".join((pem[1] if pem else text).split()))


def holds_public_key(text: str) -> bool:
    return text.lstrip().startswith("-----BEGIN")


@dataclass(frozen=True)
class ExportedKeys:
    """Someone's public keys: one checks their signatures, and a grant is encrypted to the other."""

    signing: PublicKey
    recipient: str | None

    def to_text(self) -> str:
        # cosign reads the PEM block and ignores what follows.
        return f"{self.signing.to_pem()}{self.recipient or ''}\n"


def read_exported_keys(path: Path) -> ExportedKeys:
    text = read_text(path)
    remedy = "Ask for the file that `ambit-replay key export` writes."
    if "PRIVATE KEY" in text:
        raise InputError(f"{path} holds a private key, which should never leave its owner.", remedy)
    try:
        signing = parse_public_key(text)
    except ValueError as error:
        raise InputError(f"{path} cannot be used: {error}.", remedy) from None
    recipient = _RECIPIENT.search(text)
    return ExportedKeys(signing, recipient[1] if recipient else None)
