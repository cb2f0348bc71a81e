"""Reads the messages of every model API into one shape."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from ambit_replay.gateway.dialects import gemini
from ambit_replay.gateway.dialects.json_access import encodable, loose_json, member, objects, string
from ambit_replay.gateway.dialects.sse import event_data, split_events
from ambit_replay.gateway.routes import Dialect

Role = Literal["system", "user", "assistant", "tool"]

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_REASONING = ("thinking", "redacted_thinking", "reasoning")


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Turn:
    """A turn of role "tool" is the result of the call `tool_call_id`. Text is raw: escape it to show it."""

    role: Role
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    reasoning: str = ""


def request_turns(body: Any) -> list[Turn]:
    """Read what a request says to the model, in any dialect."""
    if member(body, "contents"):
        return _turns(gemini.request_messages(body))
    system = _text(member(body, "system") or member(body, "instructions"))
    items = member(body, "messages") or member(body, "input")
    said = [Turn("user", _text(items))] if isinstance(items, str) else _turns(objects(items))
    return [Turn("system", system), *said] if system else said


def response_turns(dialect: Dialect, response: str, streamed: bool) -> list[Turn]:
    """Read an answer as one turn, or one for each choice. A stream that broke off gives as much as came."""
    chunks = objects([*map(event_data, split_events(response))] if streamed else [loose_json(response)])
    if dialect == "gemini":
        return [turn for message in gemini.response_messages(chunks) for turn in _turns([message])]
    if streamed:
        body = {"chat": _join_chat, "responses": _join_responses, "messages": _join_messages}[dialect](chunks)
    else:
        body = chunks[0] if chunks else {}
    if dialect == "chat":
        messages = objects([choice.get("message") for choice in objects(member(body, "choices"))])
        return [turn for message in messages for turn in _turns([message | {"role": "assistant"}])]
    if dialect == "responses":
        return _turns(objects(member(body, "output")))
    return _turns([{"role": "assistant", "content": member(body, "content")}])


def _turns(items: list[dict[str, Any]]) -> list[Turn]:
    turns: list[Turn] = []
    for turn in (turn for item in items for turn in _item_turns(item)):
        if turns and turn.role == turns[-1].role == "assistant":
            # The responses dialect spreads one turn over several items.
            last = turns.pop()
            text = "\n".join(filter(None, (last.text, turn.text)))
            turns.append(
                Turn(
                    "assistant", text, last.tool_calls + turn.tool_calls, "", last.reasoning + turn.reasoning
                )
            )
        else:
            turns.append(turn)
    return turns


def _item_turns(item: dict[str, Any]) -> list[Turn]:
    kind = string(item.get("type"))
    if kind.endswith("_call_output"):
        return [Turn("tool", _text(item.get("output")), tool_call_id=_text(item.get("call_id")))]
    if kind.endswith("_call"):
        return [Turn("assistant", tool_calls=(_tool_call(item),))]
    if kind == "reasoning":
        return [Turn("assistant", reasoning=_text(item.get("summary") or item.get("content")))]
    content = item.get("content") or item.get("refusal")
    blocks = objects(content)
    results = [
        Turn("tool", _text(block.get("content")), tool_call_id=_text(block.get("tool_use_id")))
        for block in blocks
        if block.get("type") == "tool_result"
    ]
    calls = [
        *objects(item.get("tool_calls")),
        *(block for block in blocks if block.get("type") == "tool_use"),
    ]
    thoughts = [
        item.get("reasoning_content"),
        item.get("reasoning"),
        *(block.get("thinking") for block in blocks),
    ]
    turn = Turn(
        _ROLES.get(string(item.get("role")), "user"),
        _text(content),
        tuple(_tool_call(call) for call in calls),
        _text(item.get("tool_call_id")),
        encodable("".join(string(thought) for thought in thoughts)),
    )
    return results if turn == Turn(turn.role) else [*results, turn]


def _tool_call(item: dict[str, Any]) -> ToolCall:
    inner = item.get("function") or item.get("custom") or item
    given = (member(inner, name) for name in ("arguments", "input", "action", "operation"))
    arguments = next((value for value in given if value is not None), "")
    # Written one way, since a client may respell the arguments when it sends them back.
    parsed = loose_json(arguments) if isinstance(arguments, str) else arguments
    return ToolCall(
        _text(item.get("call_id") or item.get("id")),
        _text(member(inner, "name") or item.get("type")),
        encodable(
            json.dumps(parsed, ensure_ascii=False) if isinstance(parsed, dict | list) else str(arguments)
        ),
    )


def _text(content: Any) -> str:
    if isinstance(content, str):
        return encodable(content)
    parts = []
    for block in objects([content] if isinstance(content, dict) else content):
        if block.get("type") not in ("tool_use", "tool_result", *_REASONING):
            texts = [
                block[name] for name in ("text", "refusal", "stdout") if isinstance(block.get(name), str)
            ]
            parts.append(texts[0] if texts else f"[{string(block.get('type'))}]")
    return encodable("\n".join(parts))


def _append(target: dict[str, Any], source: Any, *names: str) -> None:
    for name in names:
        if added := string(member(source, name)):
            target[name] = string(target.get(name)) + added


def _join_chat(events: list[dict[str, Any]]) -> dict[str, Any]:
    messages: dict[str, dict[str, Any]] = {}
    calls: dict[tuple[str, str], dict[str, Any]] = {}
    for choice in (choice for event in events for choice in objects(event.get("choices"))):
        index = str(choice.get("index"))
        message = messages.setdefault(index, {"tool_calls": []})
        _append(message, choice.get("delta"), "content", "refusal", "reasoning_content", "reasoning")
        for part in objects(member(choice, "delta", "tool_calls")):
            key = index, str(part.get("index"))
            if key not in calls:
                calls[key] = {"id": part.get("id"), "function": {}}
                message["tool_calls"].append(calls[key])
            _append(calls[key]["function"], part.get("function"), "name", "arguments")
    return {"choices": [{"message": message} for message in messages.values()]}


def _join_responses(events: list[dict[str, Any]]) -> dict[str, Any]:
    items: dict[str, dict[str, Any]] = {}
    for event in events:
        index, kind = str(event.get("output_index")), event.get("type")
        if isinstance(event.get("item"), dict):
            items[index] = event["item"]
        elif kind in ("response.output_text.delta", "response.function_call_arguments.delta"):
            name = "content" if kind == "response.output_text.delta" else "arguments"
            _append(items.setdefault(index, {"role": "assistant"}), {name: event.get("delta")}, name)
    final = member(events[-1], "response", "output") if events else None
    return {"output": final or list(items.values())}


def _join_messages(events: list[dict[str, Any]]) -> dict[str, Any]:
    blocks: dict[str, dict[str, Any]] = {}
    for event in events:
        index = str(event.get("index"))
        if isinstance(event.get("content_block"), dict):
            blocks[index] = event["content_block"]
        elif index in blocks:
            _append(blocks[index], event.get("delta"), "text", "thinking", "partial_json")
    for block in blocks.values():
        block["input"] = block.get("partial_json") or block.get("input")
    return {"content": list(blocks.values())}
