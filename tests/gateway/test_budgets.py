import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ambit_replay.errors import InputError
from ambit_replay.formats.tape import ModelBudget, Usage
from ambit_replay.gateway.dialects.conversation import read_conversation
from ambit_replay.gateway.prices import Prices
from ambit_replay.gateway.record.cost_limit import CostLimit
from ambit_replay.store import tapes
from ambit_replay.store.config_files import read_settings
from ambit_replay.store.tapes import check_tape
from tests.gateway.bench import (
    CHAT,
    MESSAGES,
    PRICES,
    RESPONSES,
    TARGETS,
    begin,
    is_silent,
    request,
    say,
    wait_until,
)
from tests.support.model_server import Raw, Say, stall


def always(_):
    return Say("Hi.")


@pytest.mark.parametrize(
    ("cause", "limit"),
    [
        ("model_calls", 2),
        ("model_tokens", 240),
        ("model_tokens", 200),
        ("model_cost", 0.4),
        ("model_cost", 0.3),
    ],
)
def test_a_spent_budget_is_the_candidates_failure_and_replays(bench, cause, limit):
    def greedy(session):
        statuses = []
        while not bench.stop.is_set():
            statuses.append(say(session)[0])
        return statuses

    bench.open(prices=PRICES)
    with bench.record(always, **{cause: limit}) as session:
        statuses = greedy(session)
        recording = session.finish("stopped")
    assert (recording.interruption.cause, recording.interruption.fault) == (cause, "candidate")
    assert (len(bench.server.received), recording.use.cost, bench.gateway.halt) == (2, 0.4, None)
    check_tape(recording, bench.blobs, ModelBudget(**{cause: limit}))
    with bench.replay(recording.tape, **{cause: limit}) as session:
        assert greedy(session) == statuses
        playback = session.finish("stopped")
    assert (playback.interruption, playback.report.match) == (recording.interruption, "exact")


def test_a_caller_that_is_being_killed_hears_nothing_more(bench):
    def ask_past_the_end(session):
        with begin(session, request("Last.")) as last:
            assert bench.stop.wait(30)
            with begin(session, request("Too late.")) as later:
                assert is_silent(last, later, seconds=0.2)
        return session.finish("stopped")

    with bench.record(always, kills=True, model_tokens=1) as session:
        recording = ask_past_the_end(session)
    (step,) = read_conversation(recording.tape, bench.blobs)
    assert step.error == "The run was ended before the candidate was sent this."
    with bench.replay(recording.tape, kills=True, model_tokens=1) as session:
        assert ask_past_the_end(session).report.match == "exact"


def test_a_replay_holds_the_call_that_was_held_though_another_comes_after_it(bench):
    go_on = threading.Event()
    with (
        bench.record([Say("Hi.", wait=go_on), stall()], kills=True, model_tokens=1) as session,
        begin(session, request("Main.")),
    ):
        wait_until(lambda: bench.server.received)
        with begin(session, request("Aside.")):
            wait_until(lambda: len(bench.server.received) == 2)
            go_on.set()
            assert bench.stop.wait(30)
            recording = session.finish("stopped")
    with (
        bench.replay(recording.tape, kills=True, model_tokens=1) as session,
        begin(session, request("Main.")) as main,
    ):
        assert is_silent(main, seconds=0.2)
        with begin(session, request("Aside.")):
            assert bench.stop.wait(30)
            assert session.finish("stopped").report.match == "exact"


def test_a_stream_that_ended_the_run_is_replayed_as_far_as_it_was_sent(bench):
    go_on = threading.Event()

    def listen(session):
        with begin(session, request(stream=True)) as connection:
            heard = b""
            while b"hello" not in heard:
                heard += connection.sock.recv(2**16)
            go_on.set()
            assert bench.stop.wait(30)
            while not is_silent(connection):
                heard += connection.sock.recv(2**16)
            return re.findall(rb"data: .*", heard), session.finish("stopped")

    with bench.record([Say("hello", after=3, wait=go_on)], kills=True, model_tokens=1) as session:
        events, recording = listen(session)
    with bench.replay(recording.tape, kills=True, model_tokens=1) as session:
        assert listen(session)[0] == events
    assert b"data: [DONE]" not in events
    (step,) = read_conversation(recording.tape, bench.blobs)
    assert "data: [DONE]" in step.call.response
    assert step.error == "The run was ended before the candidate was sent all of this."


def test_a_run_may_use_all_of_its_budget(bench):
    bench.open(prices=PRICES)
    with bench.record(always, model_calls=1, model_tokens=120, model_cost=0.2) as session:
        say(session)
        assert session.finish("exited").interruption is None


def test_parallel_calls_cannot_outrun_the_budget_of_calls(bench):
    with bench.record(always, model_calls=3) as session, ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda _: say(session), range(12)))
    assert len(bench.server.received) == 3


def test_hanging_up_does_not_dodge_the_count(bench):
    go_on = threading.Event()
    with bench.record([Say("One two three.", after=2, wait=go_on)], model_tokens=100) as session:
        with begin(session, request(stream=True)) as connection, connection.getresponse() as response:
            response.readline()
        go_on.set()
        assert bench.stop.wait(30)
        assert session.finish("stopped").use.output_tokens == 20


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("stream", [False, True])
def test_unknown_tokens_are_not_zero_and_still_count(bench, target, stream):
    bench.open(prices=PRICES)
    with bench.record([Say("Hi."), Say("Hi.", usage=None)], model_tokens=500) as session:
        say(session, target=target, stream=stream)
        say(session, "word " * 500, target, stream=stream)
        recording = session.finish("stopped")
    assert (recording.use.input_tokens, recording.use.output_tokens, recording.use.cost) == (None, None, None)
    assert recording.interruption.cause == "model_tokens"


@pytest.mark.parametrize(
    ("target", "usage"),
    [
        (
            CHAT,
            {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 60}},
        ),
        (RESPONSES, {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 60}}),
        (MESSAGES, {"input_tokens": 40, "output_tokens": 5, "cache_read_input_tokens": 60}),
    ],
)
def test_cached_tokens_are_counted_alike_in_every_dialect(bench, target, usage):
    bench.open(
        prices=Prices.model_validate({"models": {"s*": {"input": 10, "output": 100, "cache_read": 1}}})
    )
    with bench.record([Raw([json.dumps({"usage": usage}).encode()])]) as session:
        say(session, target=target)
        (call,) = bench.calls(session.finish("exited"))
    assert (call.usage, call.cost) == (Usage(input=100, output=5, cache_read=60), 0.00096)


def test_the_plans_maximum_holds_across_parallel_runs_and_sittings(bench):
    bench.open(prices=PRICES, max_cost=1.0, spent=0.5)
    bench.server.script = always

    def run(_):
        with bench.record() as session:
            while say(session)[0] == 200:
                pass
            return session.finish("stopped").interruption

    with ThreadPoolExecutor(4) as pool:
        assert {(ended.cause, ended.fault) for ended in pool.map(run, range(4))} == {
            ("max_cost", "infrastructure")
        }
    assert (len(bench.server.received), bench.gateway.spent, bench.gateway.halt.cause) == (3, 1.1, "max_cost")
    assert CostLimit(1.0, spent=1.1).halt.cause == "max_cost"


def test_a_call_that_the_run_ended_under_is_charged_at_its_worst(bench):
    bench.open(prices=PRICES, max_cost=100)
    with bench.record([Say("Hi."), stall()], model_cost=1) as session:
        say(session)
        with begin(session, request(max_tokens=1000)):
            wait_until(lambda: len(bench.server.received) == 2)
            recording = session.finish("timeout")
    assert (recording.use.cost, recording.interruption, bench.gateway.halt) == (None, None, None)
    assert 5.2 < recording.use.charged == bench.gateway.spent < 5.4
    check_tape(recording, bench.blobs, ModelBudget(model_cost=1))


@pytest.mark.parametrize(("model", "reply", "sent"), [("dear", Say("Hi."), 0), ("small", Say(usage=None), 1)])
def test_a_limit_on_cost_fails_closed(bench, model, reply, sent):
    bench.open(prices=PRICES, max_cost=10)
    with bench.record([reply]) as session:
        say(session, model=model)
        assert session.finish("stopped").interruption.cause == bench.gateway.halt.cause == "unknown_cost"
    assert len(bench.server.received) == sent


def test_an_unpriced_model_midway_does_not_void_the_run(bench):
    bench.open(prices=PRICES, max_cost=10)
    with bench.record(always) as session:
        assert [say(session)[0], say(session, model="dear")[0]] == [200, 400]
        recording = session.finish("exited")
    assert (recording.interruption, recording.use.requested_models) == (None, ("small",))


def test_a_limit_on_cost_needs_prices(bench):
    with pytest.raises(InputError, match="without prices"):
        bench.gateway.check(["openai"], ModelBudget(model_cost=1))


def test_a_full_tape_ends_the_run(bench, monkeypatch):
    monkeypatch.setattr(tapes, "FULL_CALLS", 2)
    with bench.record() as session:
        for _ in range(4):
            session.post("/elsewhere", {})
        recording = session.finish("stopped")
    assert (recording.interruption.cause, recording.use.refused) == ("tape_size", 3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_prices_are_found_by_name_or_by_the_longest_pattern(tmp_path, encoding):
    path = tmp_path / "prices.toml"
    tables = [
        f'[models."{name}"]\r\ninput = {n}\r\noutput = 0.5\r\n' for n, name in enumerate(["a", "a*", "a-b*"])
    ]
    path.write_bytes("".join(tables).encode(encoding))
    prices = read_settings(path, Prices)
    assert [prices.find(name).input for name in ("a", "a-1", "a-b-1")] == [0, 1, 2]
    assert prices.find("b") is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot be read"),
        (b"[models", "not valid TOML"),
        (b"[models.a]\ninput = 1\noutput = 1\ncache_reed = 1", "cache_read"),
        (b"[models.a]\ninput = 1", "models.a.output"),
        (b"[models.a]\ninput = -1\noutput = 1", "models.a.input"),
    ],
)
def test_bad_prices_are_named(tmp_path, text, message):
    path = tmp_path / "prices.toml"
    if text:
        path.write_bytes(text)
    with pytest.raises(InputError, match=message) as raised:
        read_settings(path, Prices)
    assert str(path) in raised.value.message
