"""Splits a request of any dialect into the parts that a replay compares.

Every field becomes text, known or not, so that nothing the model saw can escape the comparison.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ambit_replay.formats.strict_json import load_strict_json
from ambit_replay.formats.tape import Call
from ambit_replay.gateway.dialects.json_access import member, string
from ambit_replay.gateway.http import CandidateRequest

# The provider stores these, and the model never sees them.
_BOOKKEEPING = ("client_metadata", "metadata", "prompt_cache_key", "safety_identifier", "user")
_HISTORY_FIELDS = ("messages", "contents", "input")
_TEXT_FIELDS = ("", "content", "output", "text")


class Part(NamedTuple):
    """One part of a request to compare.

    A fixed part must be the taped one, and any other may drift. `command` is the answer before it.
    """

    place: str
    text: str
    is_fixed: bool
    command: str = ""


class Conversation(NamedTuple):
    """A request, split into the parts that a replay compares.

    Only requests of one `thread` can be the same call. A part's key is its kind, turn and tool call.
    """

    thread: tuple[str, ...]
    parts: dict[tuple[str, int, int], Part]
    answers: tuple[str, ...]


def request_of(call: Call) -> CandidateRequest:
    return CandidateRequest(call.method, call.target, call.headers, call.request)


def read_request(request: CandidateRequest, *, holds_task: bool = False) -> Conversation:
    """Split a request into its parts.

    Unless it `holds_task`, the opening message may drift: side conversations begin with tools' output.
    """
    try:
        return _read(request, _json_object(request.body) or {"body": request.body}, holds_task)
    except RecursionError:
        return _read(request, {"body": f"too deeply nested: {request.body}"}, holds_task)


def _read(request: CandidateRequest, body: dict[str, Any], holds_task: bool) -> Conversation:
    field = next((name for name in _HISTORY_FIELDS if isinstance(body.get(name), list | str)), "")
    history = body.pop(field) if field else []
    parts = {("route", 0, 0): Part("route", f"{request.method} {request.target}", is_fixed=True)}
    for name, value in [*body.items(), ("headers", dict(request.headers))]:
        if name not in _BOOKKEEPING:
            ordered = sorted(map(_text, value)) if name == "tools" and isinstance(value, list) else None
            parts[f".{name}", 0, 0] = Part(name, "\n".join(ordered or [_text(value)]), is_fixed=True)
    answers, was_answer = [""], False

    def add(kind: str, call: int, part: Part) -> None:
        key = kind, len(answers), call
        parts[key] = parts[key]._replace(text=f"{parts[key].text}\n{part.text}") if key in parts else part

    for index, item in enumerate([history] if isinstance(history, str) else history):
        place, role, kind = f"{field}[{index}]", member(item, "role"), string(member(item, "type"))
        if is_answer := role in ("assistant", "model") or kind == "reasoning" or kind.endswith("_call"):
            text = _text(item)
            answers.append(f"{answers.pop() if was_answer else ''}{text}\n")
            add("answer", 0, Part(place, text, is_fixed=True))
        elif len(answers) == 1:
            is_system = role in ("system", "developer")
            add("system" if is_system else "opening", 0, Part(place, _text(item), is_system or holds_task))
        else:
            for call_id, text in _results(item):
                # Parallel tools report in any order, so a result is known by the line of its call.
                line = answers[-1].partition(f"id: {call_id}\n")[0].count("\n")
                add("result", line, Part(place, text, is_fixed=False, command=answers[-1]))
        was_answer = is_answer
    # The last answer's punctuation tells most calls apart, and no random name changes it.
    thread = request.method, request.target, _text(body.get("model")), re.sub(r"[\w-]+", "", answers[-1])
    return Conversation(thread, parts, tuple(answers[1:]))


def _results(item: Any) -> Iterator[tuple[str, str]]:
    """The texts in a message that follows an answer, each with the id of its tool call if it has one."""
    if isinstance(blocks := member(item, "content"), list) and item.get("role") != "tool":
        yield from ((string(member(block, "tool_use_id")), _text(block)) for block in blocks)
        item = {name: value for name, value in item.items() if name != "content"}
    yield string(member(item, "tool_call_id") or member(item, "call_id")), _text(item)


def _text(value: Any, name: str = "") -> str:
    if isinstance(value, str):
        # Agents often wrap a command's output in JSON of their own.
        value = _json_object(value) or value
    label = [] if name in _TEXT_FIELDS else [f"{name}:"]
    if isinstance(value, dict) and value:
        return "\n".join([*label, *(_text(value[key], key) for key in sorted(value))])
    if isinstance(value, list) and any(isinstance(item, dict | str) for item in value):
        return "\n".join([*label, *map(_text, value)])
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return ("\n" if "\n" in text else " ").join([*label, text])


def _json_object(text: str) -> dict[str, Any] | None:
    """Parse a JSON object. Return None if it repeats a field, which could hide text."""
    try:
        return dict(load_strict_json(text)) if text.lstrip().startswith("{") else None
    except ValueError:
        return None
