"""Recording and replaying a run that was stopped with a call open."""

import threading
import time

import pytest

from ambit_replay.sandbox.base import Outcome, Stream
from tests.gateway.bench import begin, is_silent, request, wait_until
from tests.support.model_server import Say


def timeout(**when):
    return Outcome("limit", None, "seconds", 0, Stream(), Stream(), None, **when)


def read_events(connection, count):
    heard = b""
    while heard.count(b"data: ") < count:
        piece = connection.sock.recv(2**16)
        assert piece, f"The stream ended after {heard!r}."
        heard += piece


def test_a_call_that_ends_while_the_files_are_captured_was_open_at_the_timeout(bench):
    go_on = threading.Event()
    with (
        bench.record([Say("1", wait=go_on)], kills=True) as session,
        begin(session, request("a")) as open_call,
    ):
        wait_until(lambda: bench.server.received)
        killed = timeout(ended_at=time.monotonic())
        go_on.set()
        assert open_call.getresponse().status == 200
        recording = session.finish(killed)
    with bench.replay(recording.tape, kills=True) as session, begin(session, request("a")):
        assert bench.stop.wait(30)


@pytest.mark.parametrize("events_before", [0, 2])
def test_no_other_stream_flows_once_the_run_is_being_ended(bench, events_before):
    go_on = threading.Event()
    # Too long for one read: events that come with the last would be held back anyway.
    script = [Say("Aside. " * 3000, after=events_before, wait=go_on), Say("Main.")]
    with (
        bench.record(script, kills=True, model_tokens=1) as session,
        begin(session, request("a", stream=True)) as aside,
    ):
        wait_until(lambda: bench.server.received)
        read_events(aside, events_before)
        with begin(session, request("b")):
            assert bench.stop.wait(30)
            go_on.set()
            assert is_silent(aside, seconds=0.3)
            recording = session.finish("stopped")
    with (
        bench.replay(recording.tape, kills=True, model_tokens=1) as session,
        begin(session, request("a", stream=True)) as aside,
    ):
        read_events(aside, events_before)
        with begin(session, request("b")):
            assert bench.stop.wait(30)
            assert is_silent(aside)
