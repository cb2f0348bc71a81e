"""Reads a tape as a conversation, for transcripts."""

import hashlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ambit_replay.formats.tape import Call, Tape
from ambit_replay.gateway.dialects.json_access import encodable, loose_json, member, shared_length, string
from ambit_replay.gateway.dialects.messages import Turn, request_turns, response_turns
from ambit_replay.gateway.dialects.responses import error_in
from ambit_replay.gateway.dialects.sse import event_data, split_events
from ambit_replay.gateway.routes import route_of
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.tapes import read_calls

# How many recent calls a request may carry on from: an agent can hold several conversations at once.
_THREADS = 32


@dataclass(frozen=True)
class Step:
    """One call. Its request began with `repeated` turns of earlier steps, and went on with `prompt`."""

    call: Call
    repeated: int
    prompt: tuple[Turn, ...]
    answer: tuple[Turn, ...]
    error: str


def read_conversation(tape: Tape, blobs: Blobs) -> Iterator[Step]:
    """Yield each call on a tape as one step of a conversation."""
    threads: deque[list[bytes]] = deque(maxlen=_THREADS)
    for call in read_calls(tape, blobs):
        route = route_of(call.target)
        asked = request_turns(loose_json(call.request))
        answer = response_turns(route.dialect, call.response, call.streamed) if route else []
        marks = [_mark(turn) for turn in asked]
        repeated = max((shared_length(marks, thread) for thread in threads), default=0)
        threads.append(marks + [_mark(turn) for turn in answer[:1]])
        yield Step(call, repeated, tuple(asked[repeated:]), tuple(answer), _mishap(call))


def _mark(turn: Turn) -> bytes:
    # Clients often drop the reasoning, or trim the text, of a turn that they send back.
    return hashlib.sha256(repr(replace(turn, text=turn.text.strip(), reasoning="")).encode()).digest()


def _mishap(call: Call) -> str:
    if call.held_after is None or call.outcome == "unfinished":
        return _error(call)
    unsent = "all of this" if call.held_after else "this"
    return f"{_error(call)} The run was ended before the candidate was sent {unsent}.".lstrip()


def _error(call: Call) -> str:
    if call.outcome == "answered":
        return ""
    if call.outcome == "unfinished":
        return "The run ended before the answer did."
    if call.cut:
        return "The stream broke off."
    last = [event_data(event) for event in split_events(call.response)[-1:]] if call.streamed else []
    body = last[0] if last else loose_json(call.response)
    error = error_in(body) or body
    return encodable(string(error) or string(member(error, "message")) or call.response[-500:])
