"""Which parallel calls a replayed answer waits for."""

import asyncio
import threading
import time
import types

import pytest

from ambit_replay.gateway.replay import call_order, timing
from tests.gateway.bench import begin, is_silent, request, say, wait_until
from tests.gateway.cut_short import altered, read_events, retimed, timed_out_in_a_stream


@pytest.fixture(autouse=True)
def _endless_patience(monkeypatch):
    """A wait that should not happen then fails its test."""
    monkeypatch.setattr(call_order, "_PATIENCE_SECONDS", 3600)


def beside_a_stream(bench, plain, stream):
    """The tape of `timed_out_in_a_stream`, in which the stream was open from the start until the stop."""
    throughout = {"after": 0, "began": 0, "milliseconds": 1000, "sendings": [(250, 3)]}
    return altered(bench, timed_out_in_a_stream(bench), plain, throughout | stream, {"stopped": 1000})


def test_a_dropped_stream_does_not_wait_for_a_call_that_its_events_led_to(bench, clock):
    dropped = {"outcome": "answered", "hung_up_after": 3}
    tape = beside_a_stream(bench, {"began": 250, "milliseconds": 250}, dropped)
    with bench.replay(tape, kills=True) as session, begin(session, request("b", stream=True)) as connection:
        read_events(connection, 3)
    assert clock.woke == [0.25]


@pytest.mark.parametrize(
    "stream",
    [{"outcome": "answered"}, {"outcome": "answered", "hung_up_after": 3}, {}],
    ids=["whole", "dropped", "unfinished"],
)
def test_a_paced_stream_waits_for_a_call_that_began_before_its_events(bench, clock, stream):
    tape = beside_a_stream(bench, {"began": 125, "milliseconds": 375}, stream)
    with bench.replay(tape, kills=True) as session, begin(session, request("b", stream=True)) as connection:
        assert is_silent(connection)
        say(session, "a")
        read_events(connection, 3)


def test_a_paced_stream_leaves_a_gap_after_a_call_that_it_waited_for(bench, clock, monkeypatch):
    monkeypatch.setattr(call_order, "_SPACING_SECONDS", 3600)
    tape = beside_a_stream(bench, {"began": 125, "milliseconds": 375}, {"began": 125})
    with bench.replay(tape, kills=True) as session, begin(session, request("b", stream=True)) as connection:
        assert is_silent(connection, seconds=0.3)
        with begin(session, request("a")):
            assert is_silent(connection)


def test_a_paced_stream_waits_for_the_answer_to_a_call_that_ended_before_its_events(bench, monkeypatch):
    go_on, wait_for = threading.Event(), timing.Tempo.wait_for

    async def hold_the_plain_answer(self, moment):
        while moment == 125 and not go_on.is_set():
            await asyncio.sleep(0.001)
        await wait_for(self, moment)

    monkeypatch.setattr(timing.Tempo, "wait_for", hold_the_plain_answer)
    tape = beside_a_stream(bench, {"began": 0, "milliseconds": 125}, {"sendings": [(126, 3)]})
    with (
        bench.replay(tape, kills=True) as session,
        begin(session, request("b", stream=True)) as connection,
        begin(session, request("a")),
    ):
        time.sleep(0.2)
        assert is_silent(connection)
        go_on.set()
        read_events(connection, 3)


@pytest.mark.parametrize(
    "end",
    [{"milliseconds": 875}, {"milliseconds": 374, "outcome": "answered"}],
    ids=["unfinished", "whole, and rounded to seem earlier"],
)
def test_a_paced_answer_waits_for_a_call_that_began_before_it_and_ended_later(bench, clock, end):
    tape = beside_a_stream(bench, {"began": 0, "milliseconds": 500}, {"began": 125} | end)
    with bench.replay(tape, kills=True) as session, begin(session, request("a")) as plain:
        assert is_silent(plain)
        with begin(session, request("b", stream=True)):
            assert plain.getresponse().status == 200


def test_a_paced_answer_does_not_wait_for_the_call_that_followed_it(bench, clock):
    """Moments are rounded, so the next call may seem to have begun first."""
    tape = beside_a_stream(bench, {"began": 0, "milliseconds": 126}, {"after": 1, "began": 125})
    with bench.replay(tape, kills=True) as session:
        assert say(session, "a")[0] == 200


def test_a_paced_stream_does_not_wait_for_a_call_that_it_never_overlapped(bench, clock):
    tape = retimed(bench, answered=500, sent_at=[750] * 4, stopped=1000)
    with bench.replay(tape, kills=True) as session, begin(session, request("b", stream=True)) as connection:
        read_events(connection, 3)
    assert clock.woke == [0.25]


def test_a_paced_stream_waits_only_once_for_a_call_that_never_comes(bench, clock, monkeypatch):
    monkeypatch.setattr(call_order, "_PATIENCE_SECONDS", 0.25)
    sendings = [(moment, 0) for moment in range(250, 999)] + [(999, 3)]
    tape = beside_a_stream(bench, {"began": 0, "milliseconds": 125}, {"sendings": sendings})
    with bench.replay(tape, kills=True) as session, begin(session, request("b", stream=True)) as connection:
        wait_until(lambda: len(clock.woke) > 700)
        read_events(connection, 3)


@pytest.mark.parametrize("comes", ["never", "late", "early"])
def test_a_call_that_was_waited_for_in_vain_holds_up_no_other_unless_it_comes(monkeypatch, comes):
    absent, first, second = (
        types.SimpleNamespace(number=number, after=0, began=0, ended=number) for number in (1, 2, 3)
    )

    async def wait_for_all_before(calls, call):
        await calls.wait_for_milestones(calls.milestones_beside(call), call.ended)
        await calls.wait_for_turn(call)

    async def play():
        calls = call_order.CallOrder()
        for call in (absent, first, second):
            calls.expect(call)
        calls.mark_made(first)
        calls.mark_made(second)
        if comes == "early":
            calls.mark_made(absent)
        monkeypatch.setattr(call_order, "_PATIENCE_SECONDS", 0.001)
        await wait_for_all_before(calls, first)
        calls.mark_answered(first)
        monkeypatch.setattr(call_order, "_PATIENCE_SECONDS", 3600)
        if comes == "late":
            calls.mark_made(absent)
        waiting = asyncio.create_task(wait_for_all_before(calls, second))
        if comes != "never":
            await asyncio.sleep(0.1)
            assert not waiting.done()
            calls.mark_answered(absent)
        await asyncio.wait_for(waiting, 30)
        assert not calls.is_all_answered

    asyncio.run(play())


def test_a_call_that_comes_after_the_wait_for_it_still_puts_an_answer_back(bench, clock, monkeypatch):
    monkeypatch.setattr(call_order.CallOrder, "wait_for_milestones", lambda *_: asyncio.sleep(0))
    tape = beside_a_stream(bench, {"began": 125, "milliseconds": 375}, {"outcome": "answered"})
    with bench.replay(tape, kills=True) as session, begin(session, request("b", stream=True)) as connection:
        wait_until(lambda: clock.now == 1)
        say(session, "a")
        connection.getresponse().read()
    assert clock.woke == [0.25, 1, 1.375, 1.875]


@pytest.mark.parametrize(
    ("stream", "waits"),
    [
        ({"outcome": "answered"}, True),
        ({"outcome": "answered", "hung_up_after": 3}, True),
        ({"outcome": "answered", "held_after": 3}, False),
        ({}, False),
    ],
    ids=["whole", "dropped", "held", "unfinished"],
)
def test_a_stream_that_is_not_paced_waits_its_turn_unless_the_stop_cut_it(bench, stream, waits):
    tape = altered(bench, timed_out_in_a_stream(bench), {}, stream | {"after": 0}, {})
    with bench.replay(tape) as session, begin(session, request("b", stream=True)) as connection:
        if waits:
            assert is_silent(connection)
            say(session, "a")
        assert not is_silent(connection, seconds=30)
