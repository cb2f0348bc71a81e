"""One HTTP request on one new connection. Nothing is retried, and no redirect or proxy is followed."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

_MAX_REPLY_BYTES = 32 * 2**20


class TransportError(OSError):
    """No usable answer came. The request may or may not have taken effect."""


class Reply(NamedTuple):
    status: int
    # By their names in lower case.
    headers: Mapping[str, str]
    body: bytes


def fetch(
    method: str,
    url: str,
    *,
    seconds: float | None,
    headers: Mapping[str, str] | None = None,
    body: Any = None,
) -> Reply:
    # Slow to import, and a gate that only assesses calls never needs it.
    import http.client

    address = urlsplit(url)
    kind = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
    sent = {"User-Agent": "ambit-replay-gate", **(headers or {})}
    if body is not None:
        sent["Content-Type"] = "application/json"
    target = (address.path or "/") + (f"?{address.query}" if address.query else "")
    try:
        connection = kind(address.netloc, timeout=seconds)
        try:
            connection.request(method, target, None if body is None else json.dumps(body).encode(), sent)
            response = connection.getresponse()
            data = response.read(_MAX_REPLY_BYTES)
            if response.length or response.read(1):
                raise TransportError("the answer is cut short, or too long")
        finally:
            connection.close()
    except (http.client.HTTPException, ValueError) as error:
        raise TransportError(type(error).__name__) from None
    return Reply(response.status, {name.lower(): value for name, value in response.getheaders()}, data)


def is_loopback(url: str) -> bool:
    try:
        return urlsplit(url).hostname in ("127.0.0.1", "::1", "localhost")
    except ValueError:
        return False


def parse(data: bytes) -> Any:
    """Raises `ValueError` for all but JSON with unique names, which every reader takes alike."""
    try:
        return json.loads(data, object_pairs_hook=_unique, parse_constant=_no_constant)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) != len(pairs):
        raise ValueError("an object repeats a member")
    return members


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")
