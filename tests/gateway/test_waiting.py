"""Pacing by what the provider says, and whose time a wait is."""

import contextlib
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from ambit_replay.gateway.record import history
from ambit_replay.gateway.upstream import queues
from ambit_replay.gateway.upstream.retry_policy import requested_wait, wait_for_allowance
from tests.gateway.bench import PRICES, begin, request, say, wait_until
from tests.support.model_server import Fail, Say, json_reply

PAUSE = 0.4


def timed(session, text="Hello."):
    """The seconds that a call took, and how many of them the run's clock left out."""
    began, on_clock = time.monotonic(), session.clock()
    say(session, text)
    counted = session.clock() - on_clock
    seconds = time.monotonic() - began
    return seconds, seconds - counted


@pytest.mark.parametrize(
    ("headers", "error", "seconds"),
    [
        ({"retry-after": "20"}, None, 20),
        ({"retry-after": "20", "retry-after-ms": "1500"}, None, 1.5),
        ({"retry-after": formatdate(0, usegmt=True)}, None, 0),
        ({"retry-after": "nan"}, None, None),
        ({}, {"details": [{"retryDelay": "37.5s"}]}, 37.5),
    ],
)
def test_a_wait_is_read_in_every_form(headers, error, seconds):
    assert requested_wait(headers, error) == seconds


def test_an_allowance_is_waited_for_only_when_it_is_used_up():
    def wait(remaining, reset):
        return wait_for_allowance(
            {"x-ratelimit-remaining-tokens": remaining, "x-ratelimit-reset-tokens": reset}
        )

    assert [wait("0", "1m0.5s"), wait("9", "20ms"), wait("0", "9h")] == [60.5, 0, 0]


@pytest.mark.parametrize("status", [429, 529])
def test_the_clock_stops_for_a_wait_that_the_provider_asks_for(bench, status):
    with bench.record([Fail(status, headers={"Retry-After": str(PAUSE)}), Say("Hi.")]) as session:
        assert timed(session)[1] >= PAUSE
        assert bench.calls(session.finish("exited"))[0].waited >= PAUSE * 1000


def test_the_clock_stops_for_a_slow_attempt_that_fails_and_runs_for_one_that_answers(bench):
    replies = [Fail(503), Say("Hi.")]
    with bench.record(lambda _: time.sleep(PAUSE) or replies.pop(0)) as session:
        seconds, waited = timed(session)
    assert PAUSE <= waited <= seconds - PAUSE


def test_a_request_that_crashes_the_server_gains_no_time(bench):
    crash = Fail(500, headers={"Retry-After": "0.1"})
    with bench.record(lambda got: Say("OK.") if got.is_health_check else crash) as session:
        assert timed(session)[1] < 0.1


def test_a_used_up_allowance_holds_back_other_runs_of_that_model_alone(bench):
    headers = {"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "30s"}
    last = json_reply(
        {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}, headers=headers
    )
    with bench.record([last, Say("Hi.")]) as one, bench.record() as other:
        say(one)
        with begin(other, request()):
            assert say(one, model="large")[0] == 200
            wait_until(lambda: time.monotonic() - other.clock() > 0.05)
            assert len(bench.server.received) == 2


def test_the_clock_stops_while_another_run_holds_the_last_of_the_money(bench):
    bench.open(prices=PRICES, max_cost=1)
    go_on = threading.Event()
    with (
        bench.record([Say("Hi.", wait=go_on), Say("Hi.")]) as one,
        bench.record() as other,
        begin(one, request()),
        ThreadPoolExecutor(1) as pool,
    ):
        wait_until(lambda: bench.server.received)
        answer = pool.submit(say, other)
        wait_until(lambda: time.monotonic() - other.clock() > 0.1)
        go_on.set()
        assert answer.result()[0] == 200


@pytest.mark.parametrize(
    ("answers", "waits"),
    [
        ([(0, 10), (1, 20), (2, 30)], [0, 9, 18]),
        ([(0, 10), (1, 11), (2, 12)], [0, 0, 0]),
        ([(2, 5), (1, 6), (0, 7)], [0, 0, 0]),
    ],
    ids=["one at a time", "all at once", "overtaking"],
)
def test_time_in_a_servers_own_queue_is_waiting(monkeypatch, answers, waits):
    """Three runs call a second apart. `answers` says which call is answered when."""
    clock = types.SimpleNamespace(now=0)
    monkeypatch.setattr(queues, "time", types.SimpleNamespace(monotonic=lambda: 100 + clock.now))
    queue, calls = queues.ServerQueue(), [queues.Wait(100 + run) for run in range(3)]
    for clock.now, call in enumerate(calls):
        queue.enter(call, clock.now)
    for run, clock.now in answers:
        queue.note_answer(calls[run])
        queue.leave(calls[run])
    assert [call.seconds for call in calls] == waits


@pytest.mark.parametrize(
    ("status", "calls", "cause"), [(503, 1, "outage"), (429, 1, "rate_limit"), (429, 2, None)]
)
def test_a_client_that_gives_up_during_retries_is_excused_unless_it_made_a_burst(
    bench, monkeypatch, status, calls, cause
):
    monkeypatch.setattr(history, "_SHORTEST_CLIENT_TIMEOUT", 0.05)
    with bench.record(lambda _: Fail(status, headers={"Retry-After": "60"})) as session:
        with contextlib.ExitStack() as connections:
            for _ in range(calls):
                connections.enter_context(begin(session, request()))
            wait_until(lambda: time.monotonic() - session.clock() > 0.3)
        interruption = session.finish("exited").interruption
    assert (interruption and interruption.cause) == cause
