"""How long a replay lets a candidate run on before it ends the run. No test here bounds a delay closely."""

import json
import threading
import time

import pytest
import zstandard

from ambit_replay.formats.tape import Tape
from ambit_replay.gateway import player
from ambit_replay.gateway.tapes import check_tape
from ambit_replay.sandbox.contract import Outcome, Stream
from tests.gateway.bench import begin, request, say, wait_until
from tests.support.model_server import Say, stall

AN_HOUR = 3_600_000


def timed_out_in_a_second_call(bench, *, stream=False, **when):
    with bench.record([Say("1"), stall(after=3 if stream else 0)]) as session:
        say(session, "a")
        with begin(session, request("b", stream=stream)) as connection:
            wait_until(lambda: len(bench.server.received) == 2)
            if stream:
                connection.getresponse().read(1)
            return session.finish(Outcome("limit", None, "seconds", 0, Stream(), Stream(), None, **when))


def with_lull(bench, recording, lull):
    *lines, last = bench.unpacked(recording).splitlines()
    data = b"\n".join([*lines, json.dumps(json.loads(last) | {"lull": lull}).encode(), b""])
    return Tape(blob=bench.blobs.put(zstandard.compress(data)), size=len(data))


def seconds_until_stop(bench, tape, *, stream=False):
    with bench.replay(tape, kills=True) as session:
        began = time.monotonic()
        say(session, "a")
        with begin(session, request("b", stream=stream)):
            assert bench.stop.wait(30)
        return time.monotonic() - began


@pytest.mark.parametrize("stream", [False, True])
def test_the_tape_counts_from_the_last_request_and_from_the_last_that_was_sent(bench, stream):
    answer, go_on = threading.Event(), threading.Event()
    # A stream that passes the budget itself, or a plain answer before the other call does.
    script = [Say("Slow.", wait=go_on), Say("hello", wait=answer, usage=(100 if stream else 1, 1))]
    with bench.record(script, kills=True, model_tokens=50) as session, begin(session, request("a")):
        wait_until(lambda: bench.server.received)
        with begin(session, request("b", stream=stream)) as second:
            wait_until(lambda: len(bench.server.received) == 2)
            time.sleep(0.2)
            answered_at = time.monotonic()
            answer.set()
            second.getresponse()
            if not stream:
                time.sleep(0.1)
                go_on.set()
            assert bench.stop.wait(30)
            most = (time.monotonic() - answered_at) * 1000 + 1
            lull = check_tape(session.finish("stopped"), bench.blobs).lull
    assert (0 if stream else 99) <= lull.after_answer <= most
    assert lull.after_request >= lull.after_answer + 199


def test_a_timeout_counts_until_the_job_ended_and_not_until_its_files_were_captured(bench):
    recording = timed_out_in_a_second_call(bench, ended_at=time.monotonic() + 3600)
    assert check_tape(recording, bench.blobs).lull.after_request > AN_HOUR / 2


@pytest.mark.parametrize(
    "lull",
    [
        {"after_request": 300, "after_answer": AN_HOUR},
        {"after_request": AN_HOUR, "after_answer": 300},
        {"after_request": 300},
    ],
    ids=str,
)
def test_a_replay_runs_on_until_the_first_of_the_two_has_passed(bench, monkeypatch, lull):
    monkeypatch.setattr(player, "_GRACE_SECONDS", 3600)
    assert seconds_until_stop(bench, with_lull(bench, timed_out_in_a_second_call(bench), lull)) >= 0.29


def test_a_replay_gives_time_to_read_a_stream_that_came_bit_by_bit(bench):
    recording = timed_out_in_a_second_call(bench, stream=True)
    tape = with_lull(bench, recording, {"after_request": AN_HOUR, "after_answer": 0})
    assert seconds_until_stop(bench, tape, stream=True) >= 0.24


def test_a_tape_cannot_hold_a_replay_up_for_long(bench, monkeypatch):
    monkeypatch.setattr(player, "_GRACE_SECONDS", 0.1)
    tape = with_lull(bench, timed_out_in_a_second_call(bench), {"after_request": AN_HOUR})
    assert seconds_until_stop(bench, tape) >= 0.09
