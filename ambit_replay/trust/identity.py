"""The user's own private keys."""

import base64
import os
import re
import textwrap
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import pyrage
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ambit_replay.errors import InputError
from ambit_replay.store.config_files import read_text
from ambit_replay.store.files import file_lock, write_atomically
from ambit_replay.trust.encryption import SecretKey
from ambit_replay.trust.keys import SIGNATURE_SCHEME, ExportedKeys, PublicKey, holds_private_key, with_low_s

KEY_VARIABLE = "AMBIT_REPLAY_KEY"
PASSPHRASE_VARIABLE = "AMBIT_REPLAY_PASSPHRASE"
_PEM = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----", re.DOTALL)
_AGE_KEY = re.compile(r"AGE-SECRET-KEY-1[0-9A-Z]+")
_DELEGATION = re.compile(r"^\s*delegation (\S+)", re.MULTILINE)
_ARMOUR = "-----BEGIN AGE ENCRYPTED FILE-----\n{}\n-----END AGE ENCRYPTED FILE-----\n"
_PROTECTED = re.compile(_ARMOUR.replace("\n", "").format("(.*?)"), re.DOTALL)

Passphrase = Callable[[], str] | None


class Secrets:
    """A user's private keys.

    `proof` holds the delegations that lead to `signing`, unless that is the key that names its owner.
    """

    def __init__(
        self, signing: ec.EllipticCurvePrivateKey, opening: SecretKey | None, proof: tuple[str, ...] = ()
    ) -> None:
        self.signing = signing
        self.opening = opening
        self.proof = proof
        self.key = PublicKey(signing.public_key())


class Identity:
    """A key that signs and, unless only that was supplied, a key that opens grants."""

    # The authority that timestamps what it signs.
    timestamp_url: str | None = None

    def __init__(self, secrets: Secrets, public: ExportedKeys | None = None) -> None:
        self._secrets = secrets
        self._public = public or ExportedKeys(
            secrets.key, secrets.opening.recipient if secrets.opening else None
        )

    @classmethod
    def generate(cls) -> "Identity":
        return Identity(Secrets(new_signing_key(), SecretKey.generate()))

    @classmethod
    def parse(cls, text: str, origin: str, passphrase: Passphrase = None) -> "Identity":
        pem, age_keys, protected = _PEM.search(text), _AGE_KEY.findall(text), _PROTECTED.search(text)
        try:
            if protected:
                ciphertext = base64.b64decode(protected[1])
                return ProtectedIdentity(ExportedKeys.parse(text), _Locked(ciphertext, origin, passphrase))
            signing = serialization.load_pem_private_key(pem[0].encode() if pem else b"", None)
            opening = SecretKey.parse("\n".join(age_keys)) if age_keys else None
            proof = tuple(base64.b64decode(each).decode() for each in _DELEGATION.findall(text))
            public = ExportedKeys.parse(text) if proof else None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise InputError(
                f"{origin} does not hold a usable private key.",
                "Restore it from the file that `ambit-replay key backup` wrote.",
            ) from None
        if not isinstance(signing, ec.EllipticCurvePrivateKey) or not isinstance(signing.curve, ec.SECP256R1):
            raise InputError(f"{origin} holds a key that is not P-256.", "Supply a P-256 key.")
        return Identity(Secrets(signing, opening, proof), public)

    @property
    def public(self) -> ExportedKeys:
        return self._public

    @property
    def signer(self) -> str:
        return self.public.signing.fingerprint

    @property
    def opening(self) -> SecretKey | None:
        return self.unlock().opening

    @property
    def passphrase(self) -> str | None:
        """What protects it where it is kept."""
        return None

    def unlock(self) -> Secrets:
        return self._secrets

    def sign_bytes(self, message: bytes) -> bytes:
        return with_low_s(self.unlock().signing.sign(message, SIGNATURE_SCHEME))

    def certify(self, statement: Callable[[], bytes]) -> bytes | None:
        """A Sigstore bundle of a statement, under a certificate, if this identity can have one now."""
        return None

    def to_kept_text(self) -> str:
        """Its private keys, under their passphrase if they have one."""
        return self.to_secret_text()

    def to_secret_text(self, passphrase: str | None = None) -> str:
        secrets = self.unlock()
        pem = secrets.signing.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        text = f"{pem.decode()}{secrets.opening.reveal() if secrets.opening else ''}\n"
        if secrets.proof:
            text += "".join(
                f"delegation {base64.b64encode(each.encode()).decode()}\n" for each in secrets.proof
            )
            text += self.public.to_text()
        if passphrase is None:
            return text
        return _protected_text(pyrage.passphrase.encrypt(text.encode(), passphrase), self.public)


def _protected_text(ciphertext: bytes, public: ExportedKeys) -> str:
    """Write the file that holds keys under a passphrase.

    The public keys stay readable, so that verifying needs no passphrase.
    """
    return (
        _ARMOUR.format("\n".join(textwrap.wrap(base64.b64encode(ciphertext).decode(), 64))) + public.to_text()
    )


@dataclass(frozen=True)
class _Locked:
    ciphertext: bytes
    origin: str
    ask: Passphrase


class ProtectedIdentity(Identity):
    """Asks for its passphrase when a private key is first needed."""

    def __init__(self, public: ExportedKeys, locked: _Locked) -> None:
        self._public = public
        self._locked = locked
        self._passphrase: str | None = None
        self._lock = threading.Lock()

    @property
    def passphrase(self) -> str | None:
        self.unlock()
        return self._passphrase

    def unlock(self) -> Secrets:
        with self._lock:
            if self._passphrase is None:
                ask = self._locked.ask
                passphrase = os.environ.get(PASSPHRASE_VARIABLE) or (ask() if ask else "")
                self._secrets, self._passphrase = self._decrypt(passphrase), passphrase
            return self._secrets

    def to_kept_text(self) -> str:
        return _protected_text(self._locked.ciphertext, self._public)

    def _decrypt(self, passphrase: str) -> Secrets:
        origin, remedy = self._locked.origin, f"Type it at a terminal, or set {PASSPHRASE_VARIABLE}."
        if not passphrase:
            raise InputError(f"{origin} is protected by a passphrase.", remedy)
        try:
            text = pyrage.passphrase.decrypt(self._locked.ciphertext, passphrase).decode()
        except (pyrage.DecryptError, OSError, UnicodeError):
            raise InputError(f"That passphrase does not open {origin}.", remedy) from None
        inner = Identity.parse(text, origin)
        if inner.public.to_text() != self._public.to_text():
            raise InputError(
                f"The public keys in {origin} are not those of its private keys.", "Restore it from a backup."
            )
        return inner.unlock()


def new_signing_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def identity_path(home: Path) -> Path:
    return home / "keys" / "identity.key"


def find_identity(home: Path, passphrase: Passphrase = None) -> Identity | None:
    """The identity in `AMBIT_REPLAY_KEY` (its text, or a path to it), or else the one in `home`."""
    supplied = os.environ.get(KEY_VARIABLE, "").strip()
    if holds_private_key(supplied):
        return Identity.parse(supplied, KEY_VARIABLE, passphrase)
    if supplied and not os.path.isfile(supplied):
        # The value may be a mangled secret, so it is not shown.
        raise InputError(
            f"{KEY_VARIABLE} holds neither a private key nor the path of a file.",
            "Set it to the text or the path of the file that `ambit-replay key backup` writes.",
        )
    path = Path(supplied) if supplied else identity_path(home)
    return Identity.parse(read_text(path), str(path), passphrase) if path.exists() else None


def lock_identity(home: Path) -> AbstractContextManager[None]:
    """Keep other commands from creating or changing the home's keys."""
    path = identity_path(home)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return file_lock(path.with_suffix(".lock"))


def create_identity(home: Path, say: Callable[[str], None]) -> Identity:
    """Create the home's keys, and tell the user."""
    path = identity_path(home)
    with lock_identity(home):
        if made_meanwhile := find_identity(home):
            return made_meanwhile
        identity = Identity.generate()
        write_atomically(path, identity.to_secret_text().encode(), private=True)
    say(f"Made a new key, {identity.signer}, in {path}. Keep a copy: it alone opens the cases that you seal.")
    return identity
