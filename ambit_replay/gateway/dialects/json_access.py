"""Reading and comparing what a client or a provider sent, which may have any shape."""

import json
from collections.abc import Sequence
from typing import Any


def loose_json(text: str | bytes) -> Any:
    """What the text holds, or None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def member(value: Any, *names: str) -> Any:
    """Return a nested field of JSON that may have any shape, or None."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[dict[str, Any]]:
    """Return the objects in a value that should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: Any) -> str:
    """Return the value if it is a string, and otherwise an empty one."""
    return value if isinstance(value, str) else ""


def encodable(text: str) -> str:
    """Make text safe to encode as UTF-8.

    JSON can spell half a surrogate pair, which UTF-8 cannot hold.
    """
    return text.encode(errors="backslashreplace").decode()


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """Return the length of the prefix that the two have in common."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(one), len(other)))
