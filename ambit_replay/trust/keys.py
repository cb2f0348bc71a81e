"""Public keys, and the file in which a person hands theirs to another."""

import base64
import functools
import re
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature, encode_dss_signature

from ambit_replay.errors import InputError
from ambit_replay.formats.digests import digest_of
from ambit_replay.store.config_files import read_text

SIGNATURE_SCHEME = ec.ECDSA(hashes.SHA256())
_P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
_PEM = re.compile(r"-----BEGIN PUBLIC KEY-----(.*?)-----END PUBLIC KEY-----", re.DOTALL)
_RECIPIENT = re.compile(r"^\s*(age1[0-9a-z]{58})\s*$", re.MULTILINE)
_ACCOUNT = re.compile(r"\S+ via \S+")
_KEYLESS = re.compile(r"^\s*keyless (.*?)\s*$", re.MULTILINE)
_KEY_START = re.compile(r"^[ \t]*(-----BEGIN|keyless )", re.MULTILINE)
# A trust file may quote keys, and every entry in it has roles.
_POLICY = re.compile(r"\broles[\"']?\s*=")


class PublicKey:
    """A P-256 key. Its fingerprint, the SHA-256 of its DER form, names a signer."""

    def __init__(self, key: ec.EllipticCurvePublicKey) -> None:
        self.key = key
        der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        self.encoded = base64.b64encode(der).decode()
        self.fingerprint = digest_of(der)

    def to_pem(self) -> str:
        spki = serialization.PublicFormat.SubjectPublicKeyInfo
        return self.key.public_bytes(serialization.Encoding.PEM, spki).decode()

    def has_signed(self, message: bytes, signature: bytes) -> bool:
        try:
            self.key.verify(signature, message, SIGNATURE_SCHEME)
        except InvalidSignature:
            return False
        return True


def with_low_s(signature: bytes) -> bytes:
    """Normalise an ECDSA signature to its low-S form.

    Anyone can turn an ECDSA signature into a second valid one. Only this one of the two is ours.
    """
    r, s = decode_dss_signature(signature)
    return encode_dss_signature(r, min(s, _P256_ORDER - s))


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
    """A key from PEM, or from the base64 inside it. Of several, the last: the one that names its owner."""
    return decode_public_key("".join((_PEM.findall(text) or [text])[-1].split()))


def holds_public_key(text: str) -> bool:
    return bool(_KEY_START.search(text)) and not _POLICY.search(text)


@dataclass(frozen=True)
class Account:
    """A keyless signer: an identity, as one OpenID Connect issuer knows it."""

    identity: str
    issuer: str

    def __post_init__(self) -> None:
        # With no space in either, no two accounts have one name, and none has a key's.
        if not _ACCOUNT.fullmatch(self.fingerprint):
            raise ValueError("an identity and an issuer must each be one word, such as an address or a URL")

    @classmethod
    def parse(cls, signer: str) -> "Account":
        identity, _, issuer = signer.partition(" via ")
        return cls(identity, issuer)

    @property
    def fingerprint(self) -> str:
        """What names this signer, as a key's fingerprint names its owner."""
        return f"{self.identity} via {self.issuer}"


@dataclass(frozen=True)
class ExportedKeys:
    """What someone hands to others. `signing` names them, and a grant is encrypted to `recipient`.

    Rotation does not rename anyone: `signing` stays their first key, and `latest` is the one in use.
    """

    signing: PublicKey | Account
    recipient: str | None
    latest: PublicKey | None = None

    @classmethod
    def parse(cls, text: str) -> "ExportedKeys":
        recipients, accounts, pems = _RECIPIENT.findall(text), _KEYLESS.findall(text), _PEM.findall(text)
        # Otherwise a grant would name one person and be encrypted to another.
        if len(recipients) > 1 or len(pems) + 2 * len(accounts) > 2:
            raise ValueError("it holds the keys of more than one person")
        signing = Account.parse(accounts[0]) if accounts else parse_public_key(text)
        latest = parse_public_key(pems[0]) if len(pems) > 1 else None
        return cls(signing, recipients[0] if recipients else None, latest)

    def to_text(self) -> str:
        # cosign reads the first PEM block and ignores what follows.
        signing = self.signing
        name = f"keyless {signing.fingerprint}\n" if isinstance(signing, Account) else signing.to_pem()
        return f"{self.latest.to_pem() if self.latest else ''}{name}{self.recipient or ''}\n"


def read_exported_keys(path: Path) -> ExportedKeys:
    text = read_text(path)
    remedy = "Ask for the file that `ambit-replay key export` writes."
    if holds_private_key(text):
        raise InputError(f"{path} holds a private key, which should never leave its owner.", remedy)
    if _POLICY.search(text):
        raise InputError(
            f"{path} is a trust file, and not one person's keys.", f"{remedy} --trust takes either."
        )
    try:
        return ExportedKeys.parse(text)
    except ValueError as error:
        raise InputError(f"{path} cannot be used: {error}.", remedy) from None


def holds_private_key(text: str) -> bool:
    return "PRIVATE KEY" in text or "BEGIN AGE ENCRYPTED FILE" in text
