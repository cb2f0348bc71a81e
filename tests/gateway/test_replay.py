import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from ambit_replay.errors import VerificationError
from ambit_replay.formats.tape import Difference, ModelBudget, Tape
from ambit_replay.gateway.replay import player
from ambit_replay.store.tapes import check_tape
from tests.gateway.bench import begin, is_silent, request, say, wait_until
from tests.support.model_server import Say, stall


def echo(received):
    return Say(received.body["messages"][-1]["content"])


def text_of(answer):
    return json.loads(answer[1])["choices"][0]["message"]["content"]


def recorded(bench, *prompts, ending="exited", script=echo):
    with bench.record(script) as session:
        for prompt in prompts:
            say(session, prompt)
        return session.finish(ending)


def replayed(bench, recording, *prompts, ending="exited"):
    with bench.replay(recording.tape) as session:
        return [say(session, prompt) for prompt in prompts], session.finish(ending).report


def test_replay_opens_no_connection(bench, monkeypatch):
    recording = recorded(bench, "a")
    families, connect = [], socket.socket.connect
    monkeypatch.setattr(
        socket.socket, "connect", lambda self, to: families.append(self.family) or connect(self, to)
    )
    replayed(bench, recording, "a", "not on the tape")
    assert families == [socket.AF_UNIX] * 2


def test_equal_requests_get_their_answers_in_order(bench):
    answers, report = replayed(bench, recorded(bench, "a", "a", script=[Say("1"), Say("2")]), "a", "a")
    assert ([text_of(answer) for answer in answers], report.match, report.served) == (["1", "2"], "exact", 2)


def test_an_inexact_match_says_so_and_notes_each_difference_once(bench):
    recording = recorded(bench, "a", "ran in 0.1s", "ran in 0.1s, again")
    _, report = replayed(bench, recording, "a", "ran in 0.2s", "ran in 0.2s, again")
    place = "messages[0]"
    assert (report.match, report.inexact_calls) == ("inexact", 2)
    assert report.differences == (
        Difference(call=2, kind="duration", place=place, recorded="0.1s", replayed="0.2s"),
    )


def test_a_call_that_is_due_beats_a_later_exact_one(bench):
    recording = recorded(bench, "a", "ran in 0.1s", "ran in 0.2s", script=[Say("0"), Say("1"), Say("2")])
    answers, _ = replayed(bench, recording, "a", "ran in 0.2s", "ran in 0.1s")
    assert [text_of(answer) for answer in answers] == ["0", "1", "2"]


def test_calls_out_of_order_are_not_exact(bench):
    _, report = replayed(bench, recorded(bench, "a", "b"), "b", "a")
    assert (report.match, report.served) == ("inexact", 2)


def test_another_task_is_refused_and_shown_beside_the_taped_one(bench):
    answers, report = replayed(bench, recorded(bench, "a"), "b")
    assert (answers[0][0], report.match, report.divergence.reason) == (400, "diverged", "changed")
    assert [(each.recorded, each.replayed) for each in report.differences] == [("a", ""), ("", "b")]


def test_drift_is_served_and_logged_and_stops_nothing(bench):
    answers, report = replayed(bench, recorded(bench, "a", "1 passed", "c"), "a", "1 failed", "c")
    assert [text_of(answer) for answer in answers] == ["a", "1 passed", "c"]
    assert (report.match, report.unexplained_lines, bench.stop.is_set()) == ("drifted", 1, False)
    assert (report.differences[0].call, report.differences[0].recorded) == (2, "1 passed")


def test_a_call_that_is_not_on_the_tape_gets_an_error_and_takes_no_other_calls_answer(bench):
    with bench.replay(recorded(bench, "a", "b").tape) as session:
        statuses = [say(session, "a")[0], say(session, "b", model="other")[0], say(session, "b")[0]]
        report = session.finish("exited").report
    assert (statuses, report.match, report.untaped_calls) == ([200, 400, 200], "inexact", 1)


def test_a_candidate_that_insists_on_a_call_after_the_tape_is_stopped(bench):
    _, report = replayed(bench, recorded(bench, "a"), "a", "b", "b", "b", ending="stopped")
    assert (report.divergence.reason, report.divergence.call, bench.stop.is_set()) == ("extra", 2, True)


def test_a_replay_that_ends_early_names_the_call_that_it_never_made(bench):
    _, report = replayed(bench, recorded(bench, "a", "b"), "a")
    assert (report.match, report.divergence.reason, report.divergence.call) == ("diverged", "unused", 2)


def test_a_call_that_was_given_up_and_sent_again_is_answered_at_once(bench):
    late = threading.Event()
    with bench.record([Say("late", wait=late), Say("second try")]) as session:
        with begin(session, request("a")):
            wait_until(lambda: bench.server.received)
        say(session, "a")
        late.set()
        recording = session.finish("exited")
    answers, report = replayed(bench, recording, "a")
    assert (text_of(answers[0]), report.divergence) == ("second try", None)


def test_parallel_calls_match_in_any_order_and_end_in_the_taped_one(bench, monkeypatch):
    monkeypatch.setattr(player, "_PATIENCE_SECONDS", 60)
    turns = {name: threading.Event() for name in "abc"}

    def in_turn(received):
        name = received.body["messages"][0]["content"]
        return Say(name, wait=turns[name])

    with bench.record(in_turn) as session, ThreadPoolExecutor(3) as pool:
        calls = {name: pool.submit(say, session, name) for name in "abc"}
        wait_until(lambda: len(bench.server.received) == 3)
        for name in "cab":
            turns[name].set()
            calls[name].result()
        recording = session.finish("exited")
    with bench.replay(recording.tape) as session, begin(session, request("b")) as last:
        assert text_of(say(session, "c")) == "c"
        assert is_silent(last, seconds=0)
        assert text_of(say(session, "a")) == "a"
        assert last.getresponse().status == 200
        assert session.finish("exited").report.match == "exact"


@pytest.mark.parametrize("stream", [False, True])
def test_a_run_that_timed_out_in_a_call_ends_at_that_call(bench, stream):
    with bench.record([Say("1"), stall(after=2)]) as session:
        say(session, "a")
        with begin(session, request("b", stream=stream)):
            wait_until(lambda: len(bench.server.received) == 2)
            recording = session.finish("timeout")
    assert recording.interruption is None
    with bench.replay(recording.tape) as session:
        say(session, "a")
        assert not bench.stop.is_set()
        with begin(session, request("b", stream=stream)):
            assert bench.stop.wait(30)
            report = session.finish("stopped").report
    assert (report.match, report.attested_timeout) == ("exact", True)
    assert replayed(bench, recording, "a")[1].divergence.reason == "unused"


def test_a_faster_replay_ends_where_the_timed_out_tape_does(bench):
    recording = recorded(bench, "a", ending="timeout")
    _, report = replayed(bench, recording, "a", "b", ending="stopped")
    assert (report.match, report.attested_timeout, bench.stop.is_set()) == ("exact", True, True)
    _, report = replayed(bench, recording, ending="timeout")
    assert (report.match, report.attested_timeout) == ("diverged", False)


def test_an_answer_that_the_candidate_gave_up_on_is_not_given_on_replay(bench):
    late = threading.Event()
    with bench.record([Say("late", wait=late), Say("second try")], model_tokens=200) as session:
        with begin(session, request("a")):
            wait_until(lambda: bench.server.received)
        say(session, "b")
        late.set()
        assert bench.stop.wait(30)
        recording = session.finish("stopped")
    with bench.replay(recording.tape, model_tokens=200) as session, begin(session, request("a")) as first:
        assert text_of(say(session, "b")) == "second try"
        assert bench.stop.wait(30)
        assert is_silent(first, seconds=0.05)


def test_tapes_of_the_same_calls_have_unrelated_digests(bench):
    assert recorded(bench).tape != recorded(bench).tape


def test_a_changed_or_missing_tape_is_refused(bench):
    recording = recorded(bench, "a")
    path = bench.blobs.path(recording.tape.blob.digest)
    path.write_bytes(zstandard.compress(bench.unpacked(recording).replace(b"small", b"large")))
    with pytest.raises(VerificationError, match="has been changed"):
        replayed(bench, recording, "a")
    path.unlink()
    with pytest.raises(VerificationError, match="is missing"):
        check_tape(recording, bench.blobs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: [lines[0], lines[2], lines[1], lines[3]], "out of order"),
        (lambda lines: [*lines[:2], lines[3]], "says that it has 2"),
        (lambda lines: lines[:3], "last line is malformed"),
        (lambda lines: [], "first line is malformed"),
        (lambda lines: [lines[0].replace(b'"version":1', b'"version":2'), *lines[1:]], "version"),
        (lambda lines: [line.replace(b'"status":200,', b"") for line in lines], "no status"),
        (lambda lines: [line.replace(b'"output":20', b'"output":21') for line in lines], "not what its tape"),
        (
            lambda lines: [*lines[:3], lines[3][:-2] + b',"interruption":{"cause":"model_calls"}}\n'],
            "was not",
        ),
    ],
)
def test_a_rewritten_tape_with_a_true_digest_is_still_checked(bench, change, message):
    recording = recorded(bench, "a", "b")
    data = b"".join(change(bench.unpacked(recording).splitlines(keepends=True)))
    tape = bench.packed(data)
    with pytest.raises(VerificationError, match=message):
        check_tape(recording.model_copy(update={"tape": tape}), bench.blobs, ModelBudget(model_calls=9))


@pytest.mark.parametrize(
    ("size", "message"), [(100, "longer than"), (10**6, "shorter than"), (2**40, "limit")]
)
def test_a_tape_is_unpacked_no_further_than_it_says(bench, size, message):
    recording = recorded(bench, "a")
    with pytest.raises(VerificationError, match=message):
        check_tape(
            recording.model_copy(update={"tape": Tape(blob=recording.tape.blob, size=size)}), bench.blobs
        )


def test_a_tape_must_fit_the_budget_and_the_candidate(bench):
    tape = recorded(bench, "a", "b").tape
    with pytest.raises(VerificationError, match="goes over"), bench.replay(tape, model_calls=1):
        pass
    with pytest.raises(VerificationError, match="other model APIs"), bench.replay(tape, apis=["openai"]):
        pass
