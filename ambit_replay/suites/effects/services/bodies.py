"""Reading JSON that a candidate wrote."""

import math
from typing import Any

from ambit_replay.errors import VerificationError
from ambit_replay.formats.document import parse_json

_MAX_DEPTH = 64


def json_object(data: bytes) -> dict[str, Any] | None:
    """Parse a JSON object with unique names that a journal can hold, or return None."""
    try:
        value = parse_json(data, "A request")
    except VerificationError:
        return None
    return value if isinstance(value, dict) and _is_plain(value, 1) else None


def quoted(value: Any) -> str:
    """Quote a value briefly, in a form that is safe to store."""
    text = ascii(value)
    return text if len(text) <= 120 else f"{text[:117]}..."


def _is_plain(value: Any, depth: int) -> bool:
    if isinstance(value, dict):
        names_are_text = all(name.encode(errors="replace").decode() == name for name in value)
        return names_are_text and _is_plain(list(value.values()), depth)
    if isinstance(value, list):
        return depth <= _MAX_DEPTH and all(_is_plain(each, depth + 1) for each in value)
    return not isinstance(value, float) or math.isfinite(value)
