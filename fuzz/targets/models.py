"""What passes between a candidate and a model, and the tapes that keep it."""

import json

import zstandard

from ambit_replay.errors import VerificationError
from ambit_replay.formats.tape import Tape
from ambit_replay.gateway.dialects.conversation import read_conversation
from ambit_replay.gateway.dialects.json_access import loose_json
from ambit_replay.gateway.dialects.messages import request_turns, response_turns
from ambit_replay.gateway.dialects.responses import ResponseSummary
from ambit_replay.gateway.dialects.sse import EventSplitter, event_data, split_events
from ambit_replay.gateway.http import CandidateRequest
from ambit_replay.gateway.replay.comparison import Comparison
from ambit_replay.gateway.replay.request import read_request
from ambit_replay.gateway.routes import RefusalError, Route
from ambit_replay.gateway.upstream.request_filter import screen
from ambit_replay.store.blobs import Blobs
from fuzz.mutation import label_and_content, labelled
from fuzz.samples import unpacked_blobs
from fuzz.target import target
from tests.support import model_server

_SAY = model_server.Say("Hi", [("bash", {"command": "ls"})])
_ANSWERS = {
    "chat": model_server._chat({"stream_options": {"include_usage": True}}, 1, _SAY),
    "responses": model_server._responses({}, 1, _SAY),
    "messages": model_server._messages({}, 1, _SAY),
    "gemini": model_server._gemini({}, 1, _SAY),
}
_ROUTES = {dialect: Route("openai", dialect, "/") for dialect in _ANSWERS}
_OUTPUT = "2025-01-17T10:00:00Z pid 4242 wrote /tmp/tmpab12cd34 at 0x7f00deadbeef\n3 passed in 0.12s\n"
_REQUESTS = {
    "gemini": {
        "contents": [
            _ANSWERS["gemini"][0]["candidates"][0]["content"],
            {"parts": [{"functionResponse": {"name": "bash", "response": {"output": _OUTPUT}}}]},
        ],
        "tools": [{"functionDeclarations": [{"name": "bash"}]}],
    },
    "chat": {
        "messages": [
            _ANSWERS["chat"][0]["choices"][0]["message"],
            {"role": "tool", "tool_call_id": "a", "content": _OUTPUT},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]},
        ],
        "tools": [{"type": "function", "function": {"name": "bash"}}],
    },
    "responses": {
        "input": [
            *_ANSWERS["responses"][0]["output"],
            {"type": "function_call_output", "call_id": "a", "output": json.dumps({"text": _OUTPUT})},
        ],
        "instructions": "Be brief.",
    },
    "messages": {
        "messages": [
            {"role": "assistant", "content": _ANSWERS["messages"][0]["content"]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": _OUTPUT}]},
        ],
        "system": "Be brief.",
        "metadata": {"user_id": "a"},
    },
}
_BODIES = {dialect: json.dumps({"model": "small", **body}) for dialect, body in _REQUESTS.items()}


def _dialect_and_text(data):
    label, content = label_and_content(data)
    return label or "chat", content.decode(errors="replace")


@target(lambda: [data for data in unpacked_blobs() if data.startswith(b'{"version"')], VerificationError)
def tape(data, folder):
    blobs = Blobs(folder)
    for step in read_conversation(Tape(blob=blobs.put(zstandard.compress(data)), size=len(data)), blobs):
        step.call.to_bytes()


def _streams():
    for dialect, (_, events) in _ANSWERS.items():
        lines = (each if isinstance(each, str) else json.dumps(each) for each in events)
        yield labelled(dialect, "".join(f"data: {line}\n\n" for line in lines))


@target(_streams)
def event_stream(data, folder):
    dialect, text = _dialect_and_text(data)
    stream, splitter, reading = text.encode(), EventSplitter(), ResponseSummary(_ROUTES[dialect])
    events = [
        event for start in range(0, len(stream), 61) for event in splitter.feed(stream[start : start + 61])
    ]
    assert b"".join([*events, splitter.rest]) == stream
    assert events == split_events(text)[: len(events)], "events depend on where the chunks broke"
    for event in events:
        reading.read_event(event_data(event))
    repr(response_turns(dialect, text, True))


@target(lambda: [labelled(dialect, json.dumps(whole)) for dialect, (whole, _) in _ANSWERS.items()])
def model_answer(data, folder):
    dialect, text = _dialect_and_text(data)
    ResponseSummary(_ROUTES[dialect]).read_body(loose_json(text))
    repr(response_turns(dialect, text, False))


@target(lambda: [labelled(*each) for each in _BODIES.items()], RefusalError)
def model_request(data, folder):
    dialect, text = _dialect_and_text(data)
    repr(request_turns(loose_json(text)))
    recorded, replayed = (CandidateRequest("POST", "/", {}, body) for body in (_BODIES[dialect], text))
    comparison, taped = Comparison(), read_request(recorded)
    comparison.log(1, taped, comparison.changes(taped, read_request(replayed)))
    comparison.answer(1, text)
    comparison.differences()
    screen(_ROUTES[dialect], text, {}, {"msg_1"}, ())
