"""Restates Gemini's contents as Anthropic-style messages, so that one reader serves both."""

import json
import re
from typing import Any

from ambit_replay.gateway.dialects.json_access import member, objects, string


def camel_case(value: Any) -> dict[str, Any]:
    """Give an object's own fields under their camel-case names. Gemini accepts snake case too."""
    fields = value.items() if isinstance(value, dict) else ()
    return {re.sub(r"_([a-z])", lambda found: found[1].upper(), name): item for name, item in fields}


def request_messages(body: Any) -> list[dict[str, Any]]:
    """Give the system instruction and the contents of a request, as messages."""
    fields = camel_case(body)
    system = fields.get("systemInstruction")
    messages = [_message("system", _listed(member(system, "parts")))] if system else []
    for content in _listed(fields.get("contents")):
        role = "assistant" if content.get("role") == "model" else "user"
        messages.append(_message(role, _listed(content.get("parts"))))
    return messages


def response_messages(chunks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Give one message for each candidate answer, from a whole response or from a stream's events."""
    answers: dict[str, list[dict[str, Any]]] = {}
    for candidate in (each for chunk in chunks for each in objects(chunk.get("candidates"))):
        parts = answers.setdefault(str(candidate.get("index") or 0), [])
        parts += objects(member(candidate, "content", "parts"))
    return [_message("assistant", parts) for parts in answers.values()]


def _listed(value: Any) -> list[dict[str, Any]]:
    return [value] if isinstance(value, dict) else objects(value)


def _message(role: str, parts: list[dict[str, Any]]) -> dict[str, Any]:
    blocks: list[dict[str, Any]] = []
    for block in map(_block, parts):
        # A stream splits a model's text into parts at no particular place.
        if role == "assistant" and blocks and "text" in block and "text" in blocks[-1]:
            blocks[-1]["text"] += block["text"]
        elif block.get("text") != "":
            blocks.append(block)
    return {"role": role, "content": blocks}


def _block(part: dict[str, Any]) -> dict[str, Any]:
    fields = camel_case(part)
    if call := fields.get("functionCall"):
        arguments = member(call, "args") or {}
        return {"type": "tool_use", "id": _id(call), "name": member(call, "name"), "input": arguments}
    if result := fields.get("functionResponse"):
        return {"type": "tool_result", "tool_use_id": _id(result), "content": _output(result)}
    if media := next((name for name in ("inlineData", "fileData") if name in fields), None):
        return {"type": media}
    kind = "thinking" if fields.get("thought") else "text"
    return {"type": kind, kind: string(fields.get("text"))}


def _id(call: Any) -> str:
    return string(member(call, "id") or member(call, "name"))


def _output(result: Any) -> str:
    """Give a function's result as text. The API takes only an object, so clients wrap text in one field."""
    response = member(result, "response")
    values = list(response.values()) if isinstance(response, dict) else []
    if len(values) == 1 and isinstance(values[0], str):
        return values[0]
    return json.dumps(response, ensure_ascii=False)
