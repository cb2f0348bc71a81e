"""What the gateway must learn from an answer as it passes: who gave it, its tokens, and if it is whole."""

import re
from typing import Any

from ambit_replay.formats.tape import MODEL_NAME_PATTERN, Usage
from ambit_replay.gateway.dialects.json_access import member, objects, string
from ambit_replay.gateway.dialects.sse import DONE
from ambit_replay.gateway.routes import Dialect

_MAX_TOKENS = 10**10
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "message_stop", "error")
_DELTA_TEXTS = ("content", "reasoning_content", "reasoning", "text", "thinking", "partial_json")


class ResponseSummary:
    """Reads one answer, and adds to `issued` each id by which a later request may recall it."""

    def __init__(self, dialect: Dialect, issued: set[str]) -> None:
        self.model: str | None = None
        self.usage: Usage | None = None
        self.error: Any = None
        # The last event has come. Some chat servers send none, and just close after a finish reason.
        self.ended = False
        self.may_end = False
        self._dialect = dialect
        self._issued = issued
        self._counts: dict[str, Any] = {}

    def read_body(self, body: Any) -> None:
        if string(member(body, "model")) and re.fullmatch(MODEL_NAME_PATTERN, body["model"]):
            self.model = body["model"]
        self.error = member(body, "error") or self.error
        self.usage = _usage(self._dialect, member(body, "usage")) or self.usage
        if self._dialect != "chat":
            self._issue(body, *objects(member(body, "output")))
        for choice in objects(member(body, "choices")):
            self._issue(member(choice, "message", "audio"), member(choice, "delta", "audio"))
            self.may_end = self.may_end or bool(choice.get("finish_reason"))

    def read_event(self, data: Any) -> str:
        """Returns the text that the event adds to the answer."""
        kind = member(data, "type")
        if self._dialect == "chat":
            self.read_body(data)
        elif self._dialect == "responses":
            self.read_body(member(data, "response"))
            self._issue(member(data, "item"))
        elif kind == "message_start":
            # Its count of output is only a start, so usage stays unknown until the delta.
            self.read_body({name: member(data, "message", name) for name in ("id", "model")})
            self._count(member(data, "message", "usage"))
        elif kind == "message_delta" and member(data, "usage"):
            self._count(data["usage"])
            self.usage = _usage("messages", self._counts)
        if kind == "error":
            self.error = data.get("error") or data
        self.ended = data == DONE or kind in _LAST_EVENTS or self.error is not None
        return _added_text(data)

    def _count(self, usage: Any) -> None:
        if isinstance(usage, dict):
            self._counts |= {name: value for name, value in usage.items() if value is not None}

    def _issue(self, *items: Any) -> None:
        self._issued.update(filter(None, (string(member(item, "id")) for item in items)))


def _added_text(data: Any) -> str:
    parts = []
    for holder in (data, *objects(member(data, "choices"))):
        delta = member(holder, "delta")
        parts += [delta, *(member(delta, name) for name in _DELTA_TEXTS)]
        parts += [member(call, "function", "arguments") for call in objects(member(delta, "tool_calls"))]
    return "".join(part for part in parts if isinstance(part, str))


def _usage(dialect: Dialect, usage: Any) -> Usage | None:
    if usage is None:
        return None
    inputs, outputs = ("prompt", "completion") if dialect == "chat" else ("input", "output")
    if _total([usage], f"{inputs}_tokens") is None or _total([usage], f"{outputs}_tokens") is None:
        return None
    # Anthropic counts a compaction only among the iterations, and cached tokens apart from the input.
    steps = objects(usage.get("iterations")) or [usage]
    read, written = _total(steps, "cache_read_input_tokens"), _total(steps, "cache_creation_input_tokens")
    apart = (read or 0) + (written or 0) if dialect == "messages" else 0
    details = [usage.get(f"{inputs}_tokens_details")]
    counted = Usage(
        input=(_total(steps, f"{inputs}_tokens") or 0) + apart,
        output=_total(steps, f"{outputs}_tokens") or 0,
        cache_read=read or _total(details, "cached_tokens") or 0,
        cache_write=written or _total(details, "cache_write_tokens") or 0,
    )
    # No prompt is empty: a server that says so is not counting.
    return counted if counted.input else None


def _total(holders: list[Any], name: str) -> int | None:
    values = [member(holder, name) for holder in holders]
    counts = [value for value in values if type(value) is int and 0 <= value <= _MAX_TOKENS]
    return sum(counts) if counts else None
