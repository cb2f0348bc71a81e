"""What the gateway must learn from an answer as it passes: who gave it, its tokens, and if it is whole."""

import re
from typing import Any

from ambit_replay.formats.tape import MODEL_NAME_PATTERN, Usage
from ambit_replay.gateway.dialects.json_access import member, objects, string
from ambit_replay.gateway.dialects.sse import DONE
from ambit_replay.gateway.dialects.usage import usage_in
from ambit_replay.gateway.routes import Route

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "message_stop", "error")
_PREAMBLE = ("response.created", "response.queued", "response.in_progress", "message_start", "ping")
_DELTA_TEXTS = ("content", "reasoning_content", "reasoning", "text", "thinking", "partial_json")
_ANSWER_FIELDS = {"choices", "content", "output", "candidates", "promptFeedback", "usage", "usageMetadata"}
# Routers and some providers end a choice with one of these, and still answer with a 200.
_FAILED_FINISHES = ("error", "insufficient_system_resource", "network_error")


class ResponseSummary:
    """Reads one answer. `ids` are those by which a later request may recall it."""

    def __init__(self, route: Route) -> None:
        self.model: str | None = None
        self.usage: Usage | None = None
        self.error: Any = None
        self.ids: set[str] = set()
        # The last event has come. Gemini and some chat servers send none, and close after a finish reason.
        self.ended = False
        self.may_end = False
        self._route = route
        self._counts: dict[str, Any] = {}

    def read_body(self, body: Any) -> None:
        """Read a whole response."""
        self._read(body)
        self.usage = usage_in(self._route, body)
        self.error = error_in(body)
        if self.error or not isinstance(body, dict):
            return
        if not body.get("choices", True):
            self.error = {"message": "The answer has no choices."}
        elif self._route.generates and _ANSWER_FIELDS.isdisjoint(body):
            # Some proxies send a bare code and message.
            self.error = body or {"message": "The answer is empty."}

    def read_event(self, data: Any) -> str:
        """Read one event of a stream, and return the text that it adds to the answer."""
        kind = member(data, "type")
        body = member(data, "response") or member(data, "message") or data
        self._read(body)
        self._note_ids(member(data, "item"))
        if self._route.dialect == "messages":
            counts = member(body, "usage")
            if isinstance(counts, dict):
                self._counts |= {name: value for name, value in counts.items() if value is not None}
            # The count of output at a message's start is only a start.
            body = {"usage": self._counts} if kind == "message_delta" and counts else None
        # Gemini reports a running count in every event.
        if self._route.dialect != "gemini" or self.may_end:
            self.usage = usage_in(self._route, body) or self.usage
        self.error = error_in(data)
        self.ended = data == DONE or kind in _LAST_EVENTS or self.error is not None
        return _added_text(data)

    def _read(self, body: Any) -> None:
        model = string(member(body, "model") or member(body, "modelVersion"))
        if re.fullmatch(MODEL_NAME_PATTERN, model):
            self.model = model
        if self._route.dialect != "chat":
            self._note_ids(body, *objects(member(body, "output")))
        endings = [member(body, "promptFeedback", "blockReason")]
        endings += [candidate.get("finishReason") for candidate in objects(member(body, "candidates"))]
        for choice in objects(member(body, "choices")):
            self._note_ids(member(choice, "message", "audio"), member(choice, "delta", "audio"))
            endings.append(choice.get("finish_reason"))
        self.may_end = self.may_end or any(endings)

    def _note_ids(self, *items: Any) -> None:
        self.ids.update(filter(None, (string(member(item, "id")) for item in items)))


def error_in(data: Any) -> Any:
    """Find the error that a response or an event reports, wherever in it that is, or return None."""
    choices = objects(member(data, "choices"))
    for holder in (data, member(data, "response"), *choices):
        if error := member(holder, "error"):
            return error
        if member(holder, "finish_reason") in _FAILED_FINISHES or member(holder, "status") == "failed":
            return {"message": "The provider could not finish the answer."}
    return data if "error" in (member(data, "type"), member(data, "object")) else None


def is_preamble(data: Any) -> bool:
    """Whether the event may come before the provider has decided to answer."""
    if data is None or member(data, "type") in _PREAMBLE:
        return True
    # A chat stream opens with a chunk that gives only the role.
    choices = objects(member(data, "choices"))
    return bool(choices) and not error_in(data) and all(map(_says_nothing, choices))


def _says_nothing(choice: dict[str, Any]) -> bool:
    delta = choice.get("delta")
    fields = delta.items() if isinstance(delta, dict) else ()
    return not choice.get("finish_reason") and not any(value for name, value in fields if name != "role")


def _added_text(data: Any) -> str:
    parts = []
    for holder in (data, *objects(member(data, "choices"))):
        delta = member(holder, "delta")
        parts += [delta, *(member(delta, name) for name in _DELTA_TEXTS)]
        parts += [member(call, "function", "arguments") for call in objects(member(delta, "tool_calls"))]
    for candidate in objects(member(data, "candidates")):
        parts += [part.get("text") for part in objects(member(candidate, "content", "parts"))]
    return "".join(part for part in parts if isinstance(part, str))
