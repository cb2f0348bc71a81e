"""The user's own private keys."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from filelock import FileLock

from ambit_replay.errors import InputError
from ambit_replay.store.files import write_atomically
from ambit_replay.store.settings_files import read_text
from ambit_replay.trust.encryption import SecretKey
from ambit_replay.trust.keys import SIGNATURE_SCHEME, ExportedKeys, PublicKey

KEY_VARIABLE = "AMBIT_REPLAY_KEY"
_PEM = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----", re.DOTALL)
_AGE_KEY = re.compile(r"AGE-SECRET-KEY-1[0-9A-Z]+")


class Identity:
    """A key that signs and, unless only that was supplied, a key that opens grants."""

    def __init__(self, signing: ec.EllipticCurvePrivateKey, opening: SecretKey | None) -> None:
        self._signing = signing
        self.opening = opening
        self.public = ExportedKeys(PublicKey(signing.public_key()), opening.recipient if opening else None)
        self.signer = self.public.signing.fingerprint

    @classmethod
    def generate(cls) -> "Identity":
        return cls(ec.generate_private_key(ec.SECP256R1()), SecretKey.generate())

    @classmethod
    def parse(cls, text: str, origin: str) -> "Identity":
        pem, age_key = _PEM.search(text), _AGE_KEY.search(text)
        try:
            signing = serialization.load_pem_private_key(pem[0].encode() if pem else b"", None)
            opening = SecretKey.parse(age_key[0]) if age_key else None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise InputError(
                f"{origin} does not hold a usable private key.",
                "Restore it from the file that `ambit-replay key backup` wrote.",
            ) from None
        if not isinstance(signing, ec.EllipticCurvePrivateKey) or not isinstance(signing.curve, ec.SECP256R1):
            raise InputError(f"{origin} holds a key that is not P-256.", "Supply a P-256 key.")
        return cls(signing, opening)

    def to_secret_text(self) -> str:
        pem = self._signing.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return f"{pem.decode()}{self.opening.reveal() if self.opening else ''}\n"

    def sign_bytes(self, message: bytes) -> bytes:
        return self._signing.sign(message, SIGNATURE_SCHEME)


def identity_path(home: Path) -> Path:
    return home / "keys" / "identity.key"


def find_identity(home: Path) -> Identity | None:
    """The identity in `AMBIT_REPLAY_KEY` (its text, or a path to it), or else the one in `home`."""
    supplied = os.environ.get(KEY_VARIABLE, "").strip()
    if "PRIVATE KEY" in supplied:
        return Identity.parse(supplied, KEY_VARIABLE)
    if supplied and not os.path.isfile(supplied):
        # The value may be a mangled secret, so it is not shown.
        raise InputError(
            f"{KEY_VARIABLE} holds neither a private key nor the path of a file.",
            "Set it to the text or the path of the file that `ambit-replay key backup` writes.",
        )
    path = Path(supplied) if supplied else identity_path(home)
    return Identity.parse(read_text(path), str(path)) if path.exists() else None


def create_identity(home: Path, say: Callable[[str], None]) -> Identity:
    path = identity_path(home)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if made_meanwhile := find_identity(home):
            return made_meanwhile
        identity = Identity.generate()
        write_atomically(path, identity.to_secret_text().encode(), private=True)
    say(f"Made a new key, {identity.signer}, in {path}. Keep a copy: it alone opens the cases that you seal.")
    return identity
