"""Reads JSON, and refuses what two parsers could read differently."""

import collections
import json
import math
from collections.abc import Callable
from typing import Any, NoReturn

_MAX_QUOTED = 100


def _finite_float(token: str) -> float:
    return number if math.isfinite(number := float(token)) else _refuse_number(token)


def load_strict_json(
    text: str | bytes,
    *,
    parse_int: Callable[[str], Any] | None = None,
    parse_float: Callable[[str], Any] = _finite_float,
) -> Any:
    """Parse one JSON value. The two `parse_` arguments are those of `json.loads`.

    Raises:
        ValueError: for bad syntax, a repeated field, a number that is not finite, or bytes that are not
            plain UTF-8. Its text is a clause that the caller can put after the name of the file.
        RecursionError: for nesting too deep for Python. Callers report that as a limit, not as bad syntax.
    """
    try:
        return json.loads(
            text if isinstance(text, str) else text.decode(),
            object_pairs_hook=_unique_fields,
            parse_int=parse_int,
            parse_float=parse_float,
            parse_constant=_refuse_number,
        )
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None


def _unique_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) != len(pairs):
        [(name, _)] = collections.Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"an object repeats the field {json.dumps(name[:_MAX_QUOTED])}")
    return fields


def _refuse_number(token: str) -> NoReturn:
    raise ValueError(f"{token[:_MAX_QUOTED]} is not a finite number")
