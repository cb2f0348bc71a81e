"""The roots of trust that certificates, log entries and timestamps are checked against. None is fetched."""

import base64
import functools
import json
from dataclasses import dataclass, field
from datetime import datetime
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ambit_replay.errors import InputError
from ambit_replay.store.config_files import read_text

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

_ROOT_TYPE = "application/vnd.dev.sigstore.trustedroot+json;version=0.1"
_PUBLIC_ROOT = "https%3A%2F%2Ftuf-repo-cdn.sigstore.dev/trusted_root.json"


@dataclass(frozen=True)
class TimestampAuthority:
    """A timestamp authority's certificates.

    `chain` ends in its root, and may begin with the certificate that signs.
    """

    chain: tuple["Certificate", ...]
    start: datetime | None = None
    end: datetime | None = None


@dataclass(frozen=True)
class Root:
    """A Sigstore trusted root, or a timestamp authority's certificates.

    It is parsed on first use, because most statements are signed with a plain key and need no root.
    """

    origin: str
    text: str = field(repr=False)

    @functools.cached_property
    def sigstore(self) -> str | None:
        """The JSON of the Sigstore trusted root, or None for a timestamp authority's certificates."""
        if not self.text.lstrip().startswith("{"):
            return None
        document = json.loads(self.text)
        root = document.get("trustedRoot", document)
        if root["mediaType"] != _ROOT_TYPE:
            if "sigstore.trustedroot" not in root["mediaType"]:
                raise ValueError("unknown media type")
            raise InputError(
                f"{self.origin} is a Sigstore root of a version that sigstore-python does not read.",
                f"Ask its operator for one of the type {_ROOT_TYPE}.",
            )
        return json.dumps(root)

    @functools.cached_property
    def authorities(self) -> tuple[TimestampAuthority, ...]:
        """The timestamp authorities that this root vouches for."""
        from cryptography import x509

        if self.sigstore is None:
            return (TimestampAuthority(tuple(x509.load_pem_x509_certificates(self.text.encode()))),)
        return tuple(map(_authority, json.loads(self.sigstore).get("timestampAuthorities", ())))


Roots = tuple[Root, ...]


def holds_root(text: str) -> bool:
    return text.lstrip().startswith("{") or "-----BEGIN CERTIFICATE-----" in text


def read_root(path: Path) -> Root:
    """Read a Sigstore trusted root or client trust configuration, or a timestamp authority's PEM chain."""
    from cryptography.x509 import InvalidVersion

    root = Root(str(path), read_text(path))
    try:
        _ = root.authorities
    except (InvalidVersion, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path} is not a root of trust.",
            "Name a Sigstore trusted root or client trust configuration, in JSON, or a timestamp "
            "authority's certificates, in PEM, with the root last.",
        ) from None
    return root


@functools.cache
def public_root() -> Root:
    """Return the root installed with sigstore-python. Its cache is ignored: any program can write there."""
    text = resources.files("sigstore").joinpath("_store", _PUBLIC_ROOT).read_text()
    return Root("the public Sigstore root", text)


def _authority(entry: dict[str, Any]) -> TimestampAuthority:
    from cryptography import x509

    encoded, period = entry["certChain"]["certificates"], entry["validFor"]
    chain = tuple(x509.load_der_x509_certificate(base64.b64decode(each["rawBytes"])) for each in encoded)
    start, end = (period.get(name) and datetime.fromisoformat(period[name]) for name in ("start", "end"))
    if not chain or any(moment and not moment.tzinfo for moment in (start, end)):
        raise ValueError("incomplete timestamp authority")
    return TimestampAuthority(chain, start, end)
