"""Strict JSON, and its canonical form."""

import hashlib
import json
from typing import Any

_MAX_BYTES = 2**20
_MAX_LEVELS = 64
_ESCAPES = {code: f"\\u{code:04x}" for code in range(32)} | {
    ord(character): f"\\{letter}" for character, letter in zip('\b\t\n\f\r"\\', 'btnfr"\\', strict=True)
}


class RejectedError(Exception):
    """Its arguments are the status and the reason."""


def parse(text: str) -> Any:
    if len(text.encode(errors="surrogatepass")) > _MAX_BYTES:
        raise RejectedError("evaluation_failure", "limit_exceeded")
    try:
        value = json.loads(
            text,
            object_pairs_hook=_without_repeats,
            parse_constant=_refuse,
            # Python refuses to convert a very long integer, which is only unsupported here.
            parse_int=lambda token: int(token) if len(token) < 20 else 0.5,
        )
    except RecursionError:
        raise RejectedError("evaluation_failure", "limit_exceeded") from None
    except ValueError:
        raise RejectedError("invalid_input", "syntax") from None
    fingerprint(value)
    return value


def fingerprint(value: Any) -> str:
    unsupported: list[Any] = []
    try:
        data = _spell(value, 1, unsupported).encode()
    except UnicodeEncodeError:
        raise RejectedError("invalid_input", "syntax") from None
    if unsupported:
        raise RejectedError("unsupported_profile", "numeric_domain")
    return hashlib.sha256(data).hexdigest()


def _spell(value: Any, level: int, unsupported: list[Any]) -> str:
    match value:
        case None | True | False:
            return {None: "null", True: "true", False: "false"}[value]
        case str():
            return f'"{value.translate(_ESCAPES)}"'
        case int() if -(2**53) < value < 2**53:
            return str(value)
        case list() | dict() if level > _MAX_LEVELS:
            raise RejectedError("evaluation_failure", "limit_exceeded")
        case list():
            return f"[{','.join(_spell(each, level + 1, unsupported) for each in value)}]"
        case dict():
            members = sorted(value.items(), key=lambda member: member[0].encode("utf-16-be"))
            pairs = (":".join(_spell(part, level + 1, unsupported) for part in pair) for pair in members)
            return "{" + ",".join(pairs) + "}"
    unsupported.append(value)
    return ""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len({name for name, _ in pairs}) < len(pairs):
        raise ValueError("a repeated name")
    return dict(pairs)


def _refuse(token: str) -> None:
    raise ValueError(token)
