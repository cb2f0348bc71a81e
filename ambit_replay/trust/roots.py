"""The roots of trust that certificates, log entries and timestamps are checked against. None is fetched."""

import base64
import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from contextvars import ContextVar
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
    """`chain` ends in its root, and may begin with the certificate that signs."""

    chain: tuple["Certificate", ...]
    start: datetime | None = None
    end: datetime | None = None


@dataclass(frozen=True)
class Root:
    """`sigstore` is the JSON of a Sigstore trusted root. A timestamp authority's certificates have none."""

    origin: str
    sigstore: str | None
    authorities: tuple[TimestampAuthority, ...] = field(hash=False)


def holds_root(text: str) -> bool:
    return text.lstrip().startswith("{") or "-----BEGIN CERTIFICATE-----" in text


def read_root(path: Path) -> Root:
    """A Sigstore trusted root or client trust configuration, or a timestamp authority's chain in PEM."""
    from cryptography.x509 import InvalidVersion

    try:
        return _parse_root(read_text(path), str(path))
    except (InvalidVersion, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path} is not a root of trust.",
            "Name a Sigstore trusted root or client trust configuration, in JSON, or a timestamp "
            "authority's certificates, in PEM, with the root last.",
        ) from None


@functools.cache
def public_root() -> Root:
    """The one installed with sigstore-python. Its cache is passed over: any program can write there."""
    text = resources.files("sigstore").joinpath("_store", _PUBLIC_ROOT).read_text()
    return _parse_root(text, "the public Sigstore root")


_pinned: ContextVar[Callable[[], tuple[Root, ...]]] = ContextVar("pinned roots", default=tuple)


@contextlib.contextmanager
def pinning(roots: Callable[[], tuple[Root, ...]]) -> Iterator[None]:
    """Have this thread read statements under these roots. Under none, no certificate or timestamp holds.

    Signers are compared wherever a statement is read, so a certificate is checked as it is read.
    """
    outer = _pinned.get()
    _pinned.set(roots)
    try:
        yield
    finally:
        _pinned.set(outer)


def pinned_roots() -> tuple[Root, ...]:
    return _pinned.get()()


def _parse_root(text: str, origin: str) -> Root:
    from cryptography import x509

    if not text.lstrip().startswith("{"):
        return Root(
            origin, None, (TimestampAuthority(tuple(x509.load_pem_x509_certificates(text.encode()))),)
        )
    document = json.loads(text)
    root = document.get("trustedRoot", document)
    if root["mediaType"] != _ROOT_TYPE:
        if "sigstore.trustedroot" not in root["mediaType"]:
            raise ValueError("unknown media type")
        raise InputError(
            f"{origin} is a Sigstore root of a version that sigstore-python does not read.",
            f"Ask its operator for one of the type {_ROOT_TYPE}.",
        )
    return Root(origin, json.dumps(root), tuple(map(_authority, root.get("timestampAuthorities", ()))))


def _authority(entry: dict[str, Any]) -> TimestampAuthority:
    from cryptography import x509

    encoded, period = entry["certChain"]["certificates"], entry["validFor"]
    chain = tuple(x509.load_der_x509_certificate(base64.b64decode(each["rawBytes"])) for each in encoded)
    start, end = (period.get(name) and datetime.fromisoformat(period[name]) for name in ("start", "end"))
    if not chain or any(moment and not moment.tzinfo for moment in (start, end)):
        raise ValueError("incomplete timestamp authority")
    return TimestampAuthority(chain, start, end)
