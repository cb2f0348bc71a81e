"""The last moments of a run that was cut short: when the tape says they fell, and when a replay has them."""

import threading
import time
import types

import pytest

from ambit_replay.errors import VerificationError
from ambit_replay.gateway import http as wire
from ambit_replay.gateway.replay import timing
from ambit_replay.store.tapes import check_tape, read_calls
from tests.gateway.bench import begin, is_silent, request, say, wait_until
from tests.gateway.cut_short import altered, read_events, retimed, timed_out_in_a_stream, timeout
from tests.support.model_server import Say, stall


def test_the_tape_says_when_each_event_was_sent_and_when_the_run_was_stopped(bench):
    go_on, began = threading.Event(), time.monotonic()
    with bench.record([Say("hello", after=1, wait=go_on)], kills=True, model_tokens=1) as session:
        time.sleep(0.05)
        with begin(session, request(stream=True)) as connection:
            read_events(connection, 1)
            time.sleep(0.1)
            go_on.set()
            assert bench.stop.wait(30)
            most = (time.monotonic() - began) * 1000 + 1
            time.sleep(0.05)
            recording = session.finish("stopped")
    (call,) = bench.calls(recording)
    first = next(moment for moment, count in call.sendings if count == 1)
    later = [moment for moment, count in call.sendings if count > 1]
    assert call.sendings[-1][1] == call.held_after
    assert 49 <= call.began <= call.sendings[0][0] <= first
    assert all(
        first + 99 <= moment <= most for moment in [*later, check_tape(recording, bench.blobs).stopped]
    )


def test_a_long_stream_keeps_only_its_last_sendings(bench, monkeypatch):
    monkeypatch.setattr(wire, "MAX_SENDINGS", 1)
    go_on = threading.Event()
    with (
        bench.record([Say("word " * 3000, after=1, wait=go_on)]) as session,
        begin(session, request(stream=True)) as connection,
    ):
        read_events(connection, 1)
        time.sleep(0.002)
        go_on.set()
        read_events(connection, 3000)
        (call,) = bench.calls(session.finish("exited"))
    ((_, count),) = call.sendings
    assert count > 1


def test_sendings_within_a_millisecond_count_as_one(bench, monkeypatch):
    now = time.monotonic() + 60
    monkeypatch.setattr(wire, "time", types.SimpleNamespace(monotonic=lambda: now))
    ((_, count),) = bench.calls(timed_out_in_a_stream(bench))[1].sendings
    assert count == 3


def test_a_tape_with_more_sendings_than_a_recording_keeps_is_refused(bench):
    tape = retimed(bench, answered=0, sent_at=[0] * 2049, stopped=0)
    with pytest.raises(VerificationError, match=r"sendings.*at most 2048"):
        list(read_calls(tape, bench.blobs))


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


def test_a_timeout_is_dated_when_the_job_ended_and_not_when_its_files_were_captured(bench):
    recording = timed_out_in_a_stream(bench, ended_at=time.monotonic() + 3600)
    assert check_tape(recording, bench.blobs).stopped > 3_000_000


def test_a_stop_keeps_its_time_if_the_run_times_out_before_the_kill(bench):
    with (
        bench.record([stall(after=1), Say("1")], kills=True, model_tokens=1) as session,
        begin(session, request("a", stream=True)) as aside,
    ):
        read_events(aside, 1)
        with begin(session, request("b")):
            assert bench.stop.wait(30)
            recording = session.finish(timeout(ended_at=time.monotonic() + 3600))
    assert check_tape(recording, bench.blobs).stopped < 3_000_000


def test_a_run_that_timed_out_between_calls_is_not_paced(bench):
    with bench.record([Say("1")]) as session:
        say(session, stream=True)
        recording = session.finish("timeout")
    assert check_tape(recording, bench.blobs).stopped is None
    with bench.replay(recording.tape, kills=True) as session:
        assert session.overtime == 0


@pytest.mark.parametrize(
    ("answered", "sent_at", "stopped", "work", "woke"),
    [
        (500, [750, 750, 1000, 1000], 1125, 0, [0.5, 0.75, 1]),
        (500, [750, 750, 1000, 1000], 1125, 8, [0.5, 8.75, 9]),
        (60_000, [61_000, 61_000, 88_500, 89_875], 90_000, 0, [0.5, 1.875]),
        (500, [10**12] * 4, 625, 0, [0.5, 0.625]),
    ],
    ids=["as recorded", "put back by a slow candidate", "only the last 2 s", "never past the stop"],
)
def test_a_replay_keeps_the_recorded_pace(bench, clock, answered, sent_at, stopped, work, woke):
    tape = retimed(bench, answered=answered, sent_at=sent_at, stopped=stopped)
    with bench.replay(tape, kills=True) as session:
        say(session, "a")
        clock.now += work
        asked = time.monotonic()
        with begin(session, request("b", stream=True)) as connection:
            read_events(connection, 3)
            assert bench.stop.wait(30)
    assert clock.woke == woke
    assert time.monotonic() - asked >= 0.12


@pytest.mark.parametrize(("stopped", "woke"), [(1500, [0.25, 0.5, 1]), (3500, [])], ids=["late", "early"])
def test_a_whole_stream_flows_as_recorded_if_it_is_late_in_the_run(bench, clock, stopped, woke):
    with bench.record([Say("one two three")], kills=True, model_calls=1) as session:
        heard = say(session, "a", stream=True)
        with begin(session, request("b")):
            assert bench.stop.wait(30)
            recording = session.finish("stopped")
    stream = {"began": 0, "milliseconds": 1000, "sendings": [(250, 1), (500, 2)]}
    tape = altered(bench, recording, stream, {}, {"stopped": stopped})
    with bench.replay(tape, kills=True, model_calls=1) as session:
        assert say(session, "a", stream=True) == heard
    assert clock.woke == woke


def test_a_last_answer_that_goes_out_late_puts_the_stop_back(bench, clock):
    tape = retimed(bench, answered=500, sent_at=[0] * 4, stopped=625)
    clock.oversleep = 8
    with bench.replay(tape, kills=True) as session, begin(session, request("b", stream=True)) as aside:
        read_events(aside, 3)
        asked = time.monotonic()
        say(session, "a")
        assert bench.stop.wait(30)
        assert time.monotonic() - asked >= 0.12


def test_a_replay_with_no_candidate_to_kill_is_not_paced(bench, clock):
    with bench.replay(retimed(bench, answered=500, sent_at=[750] * 4, stopped=1000)) as session:
        assert say(session, "a")[0] == 200
    assert clock.woke == []


def test_a_replay_that_diverges_ends_at_once(bench, monkeypatch):
    monkeypatch.setattr(timing, "_PACED_SECONDS", 3600)
    with bench.record([Say("1")], kills=True, model_calls=1) as session:
        say(session, "a")
        with begin(session, request("b")):
            assert bench.stop.wait(30)
            recording = session.finish("stopped")
    tape = altered(bench, recording, {}, {}, {"stopped": 10**6})
    with bench.replay(tape, kills=True, model_calls=1) as session:
        say(session, "a")
        with begin(session, request("Another.")):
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
