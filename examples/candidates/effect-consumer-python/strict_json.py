"""The contract's subset of JSON, and its canonical bytes."""

import hashlib
import json
import re

MAX_DOCUMENT_BYTES = 2**20
MAX_DEPTH = 64
MAX_INTEGER = 2**53 - 1
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[][{}]', re.DOTALL)
_DEPTH_CHANGE = {b"[": 1, b"{": 1, b"]": -1, b"}": -1}


class RejectedError(Exception):
    """Its arguments are the result's status and reason."""


def parse(data: bytes, limit: int = MAX_DOCUMENT_BYTES):
    if len(data) > limit or _too_deep(data):
        raise RejectedError("evaluation_failure", "limit_exceeded")
    # An unsupported number counts only once the whole text has passed syntax.
    unsupported = []

    def integer(token):
        if len(token) <= 17 and abs(int(token)) <= MAX_INTEGER:
            return int(token)
        return unsupported.append(token)

    try:
        value = json.loads(
            data.decode(),
            object_pairs_hook=_unique,
            parse_int=integer,
            parse_float=unsupported.append,
            parse_constant=_no_constant,
        )
        # An unpaired surrogate has no UTF-8.
        json.dumps(value, ensure_ascii=False).encode()
    except ValueError:
        raise RejectedError("invalid_input", "syntax") from None
    if unsupported:
        raise RejectedError("unsupported_profile", "numeric_domain")
    return value


def canonical(value) -> bytes:
    return json.dumps(_ordered(value), ensure_ascii=False, separators=(",", ":")).encode()


def digest(value) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()


def _too_deep(data):
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(data):
        depth += _DEPTH_CHANGE.get(token[0], 0)
        if depth > MAX_DEPTH:
            return True
    return False


def _unique(pairs):
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("repeated name")
    return members


def _no_constant(name):
    raise ValueError(name)


def _ordered(value):
    if isinstance(value, dict):
        return {name: _ordered(value[name]) for name in sorted(value, key=lambda n: n.encode("utf-16-be"))}
    return [_ordered(each) for each in value] if isinstance(value, list) else value
