"""Tapes of a run that timed out, and ways to change their timing."""

import json

from ambit_replay.sandbox.base import Outcome, Stream
from tests.gateway.bench import begin, request, say
from tests.support.model_server import Say, stall


def timeout(**when):
    return Outcome("limit", None, "seconds", 0, Stream(), Stream(), None, **when)


def timed_out_in_a_stream(bench, **when):
    """A plain answer to "a", and three events of the answer to "b"."""
    with bench.record([Say("1"), stall(after=3)]) as session:
        say(session, "a")
        with begin(session, request("b", stream=True)) as connection:
            read_events(connection, 3)
            return session.finish(timeout(**when))


def read_events(connection, count):
    heard = b""
    while heard.count(b"data: ") < count:
        piece = connection.sock.recv(2**16)
        assert piece, f"The stream ended after {heard!r}."
        heard += piece


def altered(bench, recording, *changes):
    """The tape, with a change to each line after its first."""
    lines = zip(bench.unpacked(recording).splitlines(), [{}, *changes], strict=True)
    data = "".join(json.dumps(json.loads(line) | change) + "\n" for line, change in lines).encode()
    return bench.packed(data)


def retimed(bench, *, answered, sent_at, stopped):
    """`sent_at` has the moments of the stream's head and of its events."""
    plain = {"began": 0, "milliseconds": answered}
    sendings = [(moment, count) for count, moment in enumerate(sent_at)]
    stream = {"began": answered, "milliseconds": stopped - answered, "sendings": sendings}
    return altered(bench, timed_out_in_a_stream(bench), plain, stream, {"stopped": stopped})
