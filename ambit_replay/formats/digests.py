"""SHA-256 digests, written `sha256:HEX`, and the salts that keep them from giving content away."""

import hashlib
import hmac
import secrets
from typing import Annotated

from pydantic import StringConstraints

Digest = Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]
Salt = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


def digest_of(data: bytes) -> str:
    """Return the SHA-256 digest of some bytes."""
    return from_hex(hashlib.sha256(data).hexdigest())


def from_hex(hexadecimal: str) -> str:
    return f"sha256:{hexadecimal}"


def to_hex(digest: str) -> str:
    return digest.removeprefix("sha256:")


def short(digest: str) -> str:
    """Enough of a digest for a person to tell it from others. Never used to compare."""
    return to_hex(digest)[:12]


def new_salt() -> str:
    return secrets.token_hex(32)


def derive_salt(salt: str, purpose: str) -> str:
    """A salt for one audience, from which the others' salts cannot be worked out."""
    return hmac.new(bytes.fromhex(salt), purpose.encode(), "sha256").hexdigest()
