"""Decides whether a replayed request is the taped one, and shows how it is not."""

import contextlib
import difflib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

from ambit_replay.gateway.dialects.json_access import encodable, loose_json, member, shared_length, string
from ambit_replay.gateway.http import CandidateRequest
from ambit_replay.gateway.replay.volatile import volatile_changes, without_volatile

# The provider files these away, and the model never sees them.
_BOOKKEEPING = ("client_metadata", "metadata", "prompt_cache_key", "safety_identifier", "user")
# A number with such a name, in the JSON that an agent wraps around a command's output.
_DURATION_PLACE = re.compile(r"\.(?:duration|elapsed)(?:_\w{1,8})?$")
_QUOTED_CHARACTERS = 200
_DIFF_WINDOW = 400
_DIFF_LINES = 80
_CONTEXT = 3


@dataclass(frozen=True)
class Change:
    kind: str
    place: str
    recorded: str
    replayed: str


class _MismatchError(Exception):
    pass


def compare(recorded: CandidateRequest, replayed: CandidateRequest) -> list[Change] | None:
    """How two requests with different bytes differ, or None if it is in more than what is volatile."""
    if _head(recorded) != _head(replayed):
        return None
    old, new = loose_json(recorded.body), loose_json(replayed.body)
    if not isinstance(old, dict) or not isinstance(new, dict) or old.get("model") != new.get("model"):
        return None
    changes = []
    try:
        for name in _BOOKKEEPING:
            before, after = old.pop(name, None), new.pop(name, None)
            if before != after:
                changes.append(_change("identifier", name, json.dumps(before), json.dumps(after)))
        changes += _changes(old, new, "")
    except (_MismatchError, RecursionError):
        return None
    return changes or [Change("spelling", "", "the same JSON", "in another order or spacing")]


def _changes(old: Any, new: Any, place: str) -> Iterator[Change]:
    if isinstance(old, str) and isinstance(new, str):
        if old != new:
            yield from _text_changes(old, new, place)
    elif isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for name in old:
            yield from _changes(old[name], new[name], f"{place}.{name}" if place else name)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old_ids, new_ids = [_result_id(item) for item in old], [_result_id(item) for item in new]
        if old_ids != new_ids:
            moved = next(pair for pair in zip(old_ids, new_ids, strict=True) if pair[0] != pair[1])
            yield _change("order", place, *moved)
            old, new = _results_sorted(old), _results_sorted(new)
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from _changes(before, after, f"{place}[{index}]")
    elif type(old) is not type(new) or old != new:
        if not (_DURATION_PLACE.search(place) and {type(old), type(new)} <= {int, float}):
            raise _MismatchError
        yield _change("duration", place, str(old), str(new))


def _text_changes(old: str, new: str, place: str) -> list[Change]:
    # Agents often wrap a command's output in JSON of their own.
    inner_old, inner_new = _embedded(old), _embedded(new)
    if inner_old is not None and inner_new is not None:
        with contextlib.suppress(_MismatchError):
            return list(_changes(inner_old, inner_new, place)) or [_change("spelling", place, old, new)]
    found = volatile_changes(old, new)
    if found is None:
        raise _MismatchError
    return [_change(kind, place, before, after) for kind, before, after in found]


def _embedded(text: str) -> Any:
    return loose_json(text) if text.lstrip().startswith(("{", "[")) else None


def _result_id(item: Any) -> str:
    is_output = string(member(item, "type")).endswith("_output")
    found = member(item, "call_id") if is_output else member(item, "tool_call_id")
    return string(found or member(item, "tool_use_id"))


def _results_sorted(items: list[Any]) -> list[Any]:
    """Tools that run in parallel report in whichever order they end."""
    runs = groupby(items, lambda item: bool(_result_id(item)))
    return [item for _, run in runs for item in sorted(run, key=_result_id)]


def _change(kind: str, place: str, recorded: str, replayed: str) -> Change:
    return Change(kind, *(encodable(text[:_QUOTED_CHARACTERS]) for text in (place, recorded, replayed)))


def _head(request: CandidateRequest) -> list[str]:
    headers = [f"{name}: {value}" for name, value in sorted(request.headers.items())]
    return [f"{request.method} {request.target}", *headers]


def describe_difference(recorded: CandidateRequest | None, replayed: CandidateRequest | None) -> str:
    """A unified diff that starts at the first real difference. Of a lone request, it shows the end."""
    old, new = _outline(recorded), _outline(replayed)
    if not old or not new:
        sign, lines = ("-", old) if old else ("+", new)
        shown = [sign + line for _, line in lines[-_DIFF_LINES // 4 :]]
    else:
        shown = list(islice(_hunks(old, new), _DIFF_LINES))
    return "\n".join(_printable(line) for line in ["--- recorded", "+++ replayed", *shown])


def _hunks(old: list[tuple[str, str]], new: list[tuple[str, str]]) -> Iterator[str]:
    pairs = enumerate(zip(old, new, strict=False))
    differing = [index for index, ((_, one), (_, other)) in pairs if one != other]
    real = (index for index in differing if volatile_changes(old[index][1], new[index][1]) is None)
    first = next(real, differing[0] if differing and len(old) == len(new) else min(len(old), len(new)))
    start = max(0, first - _CONTEXT)
    old, new = old[start : start + _DIFF_WINDOW], new[start : start + _DIFF_WINDOW]
    keys = [[without_volatile(line) for _, line in side] for side in (old, new)]
    if keys[0] == keys[1]:
        keys = [[line for _, line in side] for side in (old, new)]
    for group in difflib.SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_grouped_opcodes(
        _CONTEXT
    ):
        _, old_start, old_end, new_start, _ = next(step for step in group if step[0] != "equal")
        yield f"@@ {old[old_start][0] if old_start < old_end else new[new_start][0]} @@"
        for action, old_start, old_end, new_start, new_end in group:
            before = [line for _, line in old[old_start:old_end]]
            after = [] if action == "equal" else [line for _, line in new[new_start:new_end]]
            # In a long line, show the part where the two sides part.
            shared = shared_length(before[0], after[0]) if before and after else 0
            skipped = shared - 40 if shared > _QUOTED_CHARACTERS - 40 else 0
            for sign, lines in ((" " if action == "equal" else "-", before), ("+", after)):
                for index, line in enumerate(lines):
                    yield f"{sign}...{line[skipped:]}" if skipped and not index else sign + line


def _outline(request: CandidateRequest | None) -> list[tuple[str, str]]:
    """A request as lines, each with its place."""
    if request is None:
        return []
    body = loose_json(request.body)
    if isinstance(body, dict):
        body = {name: value for name, value in body.items() if name not in _BOOKKEEPING}
    head = [("request", line) for line in _head(request)]
    try:
        return [*head, *_lines(request.body if body is None else body, "")]
    except RecursionError:
        return [*head, ("body", request.body)]


def _lines(value: Any, place: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        value = _embedded(value) or value
    if isinstance(value, dict) and value:
        # The conversation comes last, where a lone request is shown from.
        for name in sorted(value, key=lambda name: (name in ("messages", "input"), name != "role", name)):
            yield from _lines(value[name], f"{place}.{name}" if place else name)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _lines(item, f"{place}[{index}]")
    elif isinstance(value, str) and "\n" in value:
        yield place, f"{place.rpartition('.')[2]}:"
        yield from ((place, f"  {line}") for line in value.split("\n"))
    else:
        yield place, f"{place.rpartition('.')[2]}: {json.dumps(value, ensure_ascii=False)}"


def _printable(line: str) -> str:
    shown = line[:_QUOTED_CHARACTERS] + ("..." if len(line) > _QUOTED_CHARACTERS else "")
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in shown)
