import http.client
import itertools
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ambit_replay.errors import InputError
from ambit_replay.formats.tape import ModelBudget
from ambit_replay.gateway.dialects.conversation import read_conversation
from ambit_replay.gateway.routes import MAX_RESPONSE_BYTES
from ambit_replay.store.tapes import check_tape
from tests.gateway.bench import CHAT, MESSAGES, RESPONSES, TARGETS, begin, request, say, wait_until
from tests.support.model_server import Fail, ModelServer, Raw, Say, json_reply, stall

LONG = "One two three four five six."
GEMINI_DAY = {"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}


@pytest.mark.parametrize(
    "reply",
    [
        *map(Fail, (408, 409, 429, 500, 503, 529)),
        Fail(400, headers={"x-should-retry": "true"}),
        Fail(402, headers={"Retry-After": "0"}),
        Fail(429, "Limit reached on tokens per day.", headers={"Retry-After": "0"}),
        json_reply({"error": {"code": 429}}),
        Fail(400, "Rate limit exceeded, try again shortly."),
        json_reply({}),
        json_reply({"code": 500, "msg": "The upstream failed.", "success": False}),
        json_reply({"choices": []}),
        json_reply({"choices": [{"error": {"code": 502}}]}),
        json_reply({"choices": [{"finish_reason": "insufficient_system_resource"}]}),
        json_reply({"status": "failed", "error": {"code": "server_error"}}),
        Raw([b""]),
        Raw([b": waiting\n\n"], headers={"Content-Type": "text/event-stream"}),
        Raw([b"data: [DONE]\n\n"], headers={"Content-Type": "text/event-stream"}),
        Say("Lost.", cut=True),
    ],
)
def test_a_passing_fault_is_hidden_from_the_candidate(bench, reply):
    with bench.record([reply, reply, Say("Hi.")]) as session:
        assert "Hi." in say(session)[1]
        recording = session.finish("exited")
    assert (recording.interruption, recording.use.calls, bench.calls(recording)[0].attempts) == (None, 1, 3)


@pytest.mark.parametrize(
    ("reply", "cause", "halts"),
    [
        (Fail(429), "rate_limit", False),
        (Fail(500), "outage", False),
        (Fail(529, code="overloaded_error"), "outage", False),
        (Raw([b"<html>Sign in</html>"]), "outage", False),
        (Raw([b'{"error": {"code": 502}}']), "outage", False),
        (Say("Hi.", cut=True), "outage", False),
        (Fail(401), "bad_key", True),
        (Fail(429, headers={"Retry-After": "3600"}), "quota", True),
        (Fail(429, "Rate limit reached on requests per day (RPD): Limit 200."), "quota", True),
        (Fail(413, "Request too large: Limit 6000, Requested 9000.", "rate_limit_exceeded"), "quota", True),
        (Fail(403, "Key limit exceeded."), "quota", True),
        (Fail(403, "Your team has reached its monthly spending limit."), "quota", True),
        (Fail(400, "You have reached your daily token limit."), "quota", True),
        (Fail(400, "Insufficient balance."), "quota", True),
        (Fail(400, code="budget_exceeded"), "quota", True),
        (json_reply({"error": {"details": [GEMINI_DAY, {"retryDelay": "9s"}]}}, 429), "quota", True),
        (json_reply({"error": {"code": 402}}), "quota", True),
        (json_reply({"error": {"status": "FAILED_PRECONDITION"}}, 400), "bad_key", True),
        (Fail(498), "rate_limit", False),
        (Fail(400, headers={"x-should-retry": "true"}), "outage", False),
        (json_reply({"choices": [{"finish_reason": "error"}]}), "outage", False),
        (Fail(400, "This organization has been disabled."), "bad_key", True),
        (
            Raw([b'{"code": "invalid-argument", "error": "Incorrect API key provided."}'], 400),
            "bad_key",
            True,
        ),
        (Raw([b'[{"error": {"code": 400, "message": "API key not valid."}}]'], 400), "bad_key", True),
        (Fail(429, code="insufficient_quota"), "quota", True),
        (Fail(429, code="credit_balance_exhausted"), "quota", True),
        (Fail(429, code="project_spend_limit_exceeded"), "quota", True),
        (
            Raw([b'{"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}'], 429),
            "quota",
            True,
        ),
        (Fail(402, code="billing_error"), "quota", True),
        (Fail(400, "Your credit balance is too low to access the API."), "quota", True),
    ],
)
def test_a_providers_fault_ends_the_run_as_infrastructure(bench, reply, cause, halts):
    with bench.record(lambda _: reply) as session:
        answer = say(session)
        assert bench.stop.is_set()
        recording = session.finish("exited")
    assert (recording.interruption.cause, recording.interruption.fault) == (cause, "infrastructure")
    assert (bench.gateway.halt is not None) == halts
    assert session.detail
    with bench.replay(recording.tape) as session:
        assert say(session) == answer
        assert bench.stop.is_set()
        assert session.finish("stopped").interruption == recording.interruption


@pytest.mark.parametrize(
    "reply",
    [
        Fail(400, code="context_length_exceeded"),
        Fail(400, "Unknown role: Your credit balance is too low"),
        Fail(404, "The model does not exist.", "model_not_found"),
        Fail(403, "This project has no access to that model.", "model_not_found"),
        Fail(400, "Unknown role: Incorrect API key provided"),
        Fail(400, "Unknown role: Daily limit exceeded"),
        Fail(413),
        Fail(429, "Request too large for small on tokens per min."),
        Fail(429, "Request too large for small: Limit 2000000, Requested 3000000."),
        Fail(403, "Your input was flagged by moderation."),
        json_reply({"error": {"code": 400, "message": "The prompt is too long."}}),
        # This lasts for this request alone, while the same model answers another.
        Fail(500, "Failed to parse the tool call's arguments."),
    ],
)
def test_an_error_caused_by_the_request_is_the_candidates_own(bench, reply):
    with bench.record(lambda received: reply if b"Bad." in received.raw else Say("OK.")) as session:
        assert [say(session, "Bad.")[0], say(session)[0]] == [reply.status, 200]
        recording = session.finish("exited")
    assert (recording.interruption, bench.gateway.halt) == (None, None)
    assert [call.outcome for call in bench.calls(recording)] == ["rejected", "answered"]


def test_after_a_bad_key_no_run_calls_the_provider(bench):
    bench.open({"OPENAI_API_KEY": "sk-wrong-0123456789"})
    for _ in range(2):
        with bench.record() as session:
            say(session)
            assert session.finish("stopped").interruption.cause == "bad_key"
    assert len(bench.server.received) == 1
    assert "Incorrect API key provided: [redacted]" in bench.gateway.halt.message


def test_a_provider_that_is_not_there(bench):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        bench.open({"OPENAI_BASE_URL": f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"})
        with bench.record() as session:
            assert say(session)[0] == 502
            assert session.finish("stopped").interruption.cause == "outage"


def test_a_redirect_is_not_followed(bench):
    with ModelServer(key=None) as other:
        with bench.record([Fail(307, headers={"Location": f"{other.url}/v1/chat/completions"})]) as session:
            assert other.url not in say(session)[1]
            assert session.finish("stopped").interruption.cause == "outage"
        assert other.connections == 0


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("how", ["cut", "end"])
def test_a_stream_cut_midway_is_never_taken_for_whole(bench, target, how):
    def heard(session):
        with pytest.raises(http.client.IncompleteRead) as cut:
            say(session, target=target, stream=True)
        return cut.value.partial

    with bench.record([Say(LONG, after=5, **{how: True})]) as session:
        partial = heard(session)
        recording = session.finish("stopped")
    assert (recording.interruption.cause, recording.use.output_tokens) == ("outage", None)
    (step,) = read_conversation(recording.tape, bench.blobs)
    assert step.answer[0].text.startswith("One two")
    assert step.error == "The stream broke off."
    with bench.replay(recording.tape) as session:
        assert heard(session) == partial


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("error", "cause"), [("overloaded_error", "outage"), ("invalid_prompt", None)])
def test_an_error_inside_a_stream(bench, target, error, cause):
    with bench.record([Say(LONG, after=3, error=error)]) as session:
        assert error in say(session, target=target, stream=True)[1]
        interruption = session.finish("exited").interruption
    assert (interruption and interruption.cause) == cause


@pytest.mark.parametrize(("target", "preamble"), [(CHAT, 0), (CHAT, 1), (RESPONSES, 1), (MESSAGES, 1)])
@pytest.mark.parametrize(
    ("error", "cause"), [("rate_limit_exceeded", "rate_limit"), ("overloaded_error", "outage")]
)
def test_an_error_before_a_streams_answer_is_retried_like_a_status(bench, target, preamble, error, cause):
    failing = Say(LONG, after=preamble, error=error)
    with bench.record([failing, Say(LONG)]) as session:
        status, text = say(session, target=target, stream=True)
        recording = session.finish("exited")
    assert (status, recording.interruption, bench.calls(recording)[0].attempts) == (200, None, 2)
    assert "six." in text
    assert error not in text
    with bench.record(lambda received: Fail(429) if received.is_health_check else failing) as session:
        assert error in say(session, target=target, stream=True)[1]
        assert session.finish("stopped").interruption.cause == cause


def test_a_stream_that_is_too_large_for_any_minute_is_the_candidates_own(bench):
    error = {"code": "rate_limit_exceeded", "message": "Request too large for small on tokens per min."}
    event = b"data: %s\n\n" % json.dumps({"type": "response.failed", "response": {"error": error}}).encode()
    with bench.record([Raw([event], headers={"Content-Type": "text/event-stream"})]) as session:
        assert "too large" in say(session, target=RESPONSES, stream=True)[1]
        assert session.finish("exited").interruption is None


def test_a_preamble_is_not_held_for_as_long_as_the_model_thinks(bench):
    bench.open(retries={"preamble": 0.01})
    go_on = threading.Event()
    with (
        bench.record([Say(LONG, after=1, wait=go_on)]) as session,
        begin(session, request(target=RESPONSES, stream=True), RESPONSES) as connection,
    ):
        response = connection.getresponse()
        assert b"response.created" in response.readline()
        go_on.set()
        assert b"six" in response.read()


@pytest.mark.parametrize("stream", [False, True])
def test_a_stall(bench, stream):
    bench.open(retries={"stall": 0.1})
    with bench.record([stall(after=2)]) as session, begin(session, request(stream=stream)):
        assert bench.stop.wait(30)
        assert session.finish("stopped").interruption.cause == "stall"


def test_a_run_that_never_heard_from_the_provider_is_excused_its_timeout(bench):
    began = time.monotonic()
    with bench.record([stall()]) as session, begin(session, request()):
        wait_until(lambda: bench.server.received)
        time.sleep(0.1 + 2 * (time.monotonic() - began))
        assert session.finish("timeout").interruption.cause == "stall"


@pytest.mark.parametrize(("more", "cause"), [({}, "outage"), ({"n": 128}, None)])
def test_an_oversized_response(bench, more, cause):
    pieces = itertools.repeat(b" " * 2**20, MAX_RESPONSE_BYTES // 2**20 + 1)
    with bench.record([Raw(pieces)]) as session:
        assert "larger than" in say(session, **more)[1]
        recording = session.finish("exited")
    assert (recording.interruption and recording.interruption.cause) == cause
    assert recording.tape.size < 2000


def test_events_are_passed_on_before_the_answer_is_whole(bench):
    go_on = threading.Event()
    with bench.record([Say(LONG, after=3, wait=go_on)]) as session:
        with begin(session, request(stream=True), MESSAGES) as connection:
            response = connection.getresponse()
            assert any(b"One" in line for line in response)
            go_on.set()
            assert b"six" in response.read()
        assert session.finish("exited").interruption is None


def test_a_burst_cannot_provoke_a_rate_limit_into_a_retry(bench):
    """This provider allows two calls, and then no more until it has been left alone for a while."""
    bench.open(retries={"rate_limit_patience": 60})
    lock, state = threading.Lock(), {"last": 0.0, "left": 2}

    def limited(_):
        with lock:
            now = time.monotonic()
            state.update(left=(2 if now - state["last"] > 0.01 else state["left"]) - 1, last=now)
            return Say("Hi.") if state["left"] >= 0 else Fail(429)

    with bench.record(limited) as session, ThreadPoolExecutor(12) as pool:
        assert {status for status, _ in pool.map(lambda n: say(session, str(n)), range(12))} == {200}
        assert session.finish("exited").interruption is None


@pytest.mark.parametrize(
    "reply", [Fail(429, "Tokens per minute."), Fail(429, code="resource_unavailable"), Fail(500)]
)
def test_a_tier_with_no_capacity_is_not_the_candidates_fault_though_another_tier_answers(bench, reply):
    with bench.record(lambda received: reply if "service_tier" in received.body else Say("OK.")) as session:
        say(session, service_tier="flex")
        assert session.finish("stopped").interruption.fault == "infrastructure"


def test_a_plain_answer_is_no_evidence_against_a_stream(bench):
    with bench.record(lambda got: Fail(500) if got.body.get("stream") else Say("OK.")) as session:
        say(session, target=MESSAGES, stream=True)
        assert session.finish("exited").interruption.cause == "outage"


def test_a_small_request_that_fits_a_rate_limit_is_no_evidence_against_a_larger_one(bench):
    with bench.record(lambda received: Say("OK.") if received.is_health_check else Fail(429)) as session:
        say(session)
        assert session.finish("stopped").interruption.cause == "rate_limit"


@pytest.mark.parametrize("headers", [{"x-should-retry": "false"}, {"Retry-After": "121"}])
def test_a_provider_that_wants_no_retry_gets_none(bench, headers):
    with bench.record(lambda _: Fail(503, headers=headers)) as session:
        say(session)
        assert session.finish("stopped").interruption.cause == "outage"
    assert len(bench.server.received) == 1


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Fail(404, "Not found."), "bad_address"),
        (Fail(403), "bad_key"),
        (Fail(404, "The model `smal` does not exist."), "unknown_model"),
        (Fail(404, "model: smal", "not_found_error"), "unknown_model"),
        (Fail(400, "smal is not a valid model ID"), "unknown_model"),
        (Fail(404, "models/smal is not found for API version v1beta"), "unknown_model"),
    ],
)
def test_a_model_that_was_never_there_stops_only_the_candidate_that_needs_it(bench, reply, cause):
    def script(received):
        return Say("Hi.") if received.body["model"] == "small" else reply

    with bench.record(script, caller="mistaken", model_calls=2) as session:
        assert [say(session, model="smal")[0] for _ in range(3)] == [reply.status, reply.status, 400]
        recording = session.finish("stopped")
    check_tape(recording, bench.blobs, ModelBudget(model_calls=2))
    assert recording.interruption.cause == bench.gateway.halt_for("mistaken").cause == cause
    with bench.record(caller="adaptable") as session:
        assert [say(session, model=name)[0] for name in ("smal", "small", "smal")][1] == 200
        assert session.finish("exited").interruption is None
    assert list(bench.gateway.halts) == ["mistaken"]


@pytest.mark.parametrize(("status", "cause"), [(403, "bad_key"), (404, "outage")])
@pytest.mark.parametrize("for_all", [True, False])
def test_a_model_that_is_withdrawn_midway_is_told_from_a_bad_request(bench, status, cause, for_all):
    with bench.record([Say("Hi.")]) as session:
        say(session)
        bench.server.script = lambda got: Fail(status) if for_all or b"Bad." in got.raw else Say("OK.")
        say(session, "Bad.")
        interruption = session.finish("exited").interruption
    assert (interruption and interruption.cause) == (cause if for_all else None)


@pytest.mark.parametrize(
    "reply",
    [
        Fail(422, "Extra inputs."),
        Fail(500),
        Fail(501, "stream_options is not implemented."),
        json_reply({"error": {"code": 400}}),
    ],
)
def test_a_field_that_the_gateway_added_is_taken_back_if_it_is_refused(bench, reply):
    with bench.record(lambda got: reply if "stream_options" in got.body else Say("Hi.")) as session:
        assert ["Hi." in say(session, stream=True)[1] for _ in range(2)] == [True, True]
        recording = session.finish("exited")
    assert (recording.interruption, bench.calls(recording)[1].attempts) == (None, 1)


@pytest.mark.parametrize("api", ["openai", "anthropic", "gemini"])
def test_a_mistyped_model_is_found_and_an_unlisted_alias_is_not(bench, api):
    missing = Fail(404, code="model_not_found")
    bench.server.script = lambda got: missing if "smal" in f"{got.path}{got.body}" else Say("OK.")
    bench.gateway.check_model(api, "small")
    assert not bench.server.received
    bench.gateway.check_model(api, "an-alias")
    with pytest.raises(InputError, match="does not offer the model smal") as raised:
        bench.gateway.check_model(api, "smal")
    assert raised.value.remedy == f"Did you mean {api}/small?"
