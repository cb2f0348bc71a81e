import base64
import gzip
import http.client
import json
import logging
from urllib.parse import quote

import pytest

from ambit_replay.errors import InputError
from ambit_replay.formats.tape import ModelBudget
from ambit_replay.gateway.server import Gateway
from ambit_replay.gateway.upstream.account import upstream_from
from ambit_replay.gateway.upstream.redaction import Redactor
from tests.gateway.bench import begin, request, say
from tests.support.model_server import KEY, Fail, Raw, Say

ERROR = json.dumps({"error": {"message": f"Bad key {KEY}."}}).encode()
EVENTS = {"Content-Type": "text/event-stream"}


def bytewise(data):
    return [bytes([byte]) for byte in data]


def delta(text):
    return b"data: %s\n\n" % json.dumps({"choices": [{"delta": {"content": text}}]}).encode()


ECHOES = {
    "error": Fail(401, f"Bad key {KEY}."),
    "own error": Fail(400, f"Bad request with {KEY}."),
    "starred": Fail(401, f"Incorrect API key provided: {KEY[:8]}{'*' * 30}{KEY[-4:]}."),
    "shortened": Fail(401, f"Bad key {KEY[:15]}..."),
    "header": Fail(400, headers={"X-Echo": KEY, "Content-Type": f"text/{KEY}", "Retry-After": KEY}),
    "broken header": Raw([b"{}"], 200, {f"X {KEY}\0": KEY}),
    "split": Raw(bytewise(ERROR), 401),
    "compressed": Raw(bytewise(gzip.compress(ERROR)), 401, {"Content-Encoding": "gzip"}),
    "compressed unannounced": Raw([gzip.compress(ERROR)], 401),
    "utf-16": Raw([ERROR.decode().encode("utf-16-le")], 401),
    "escaped": Raw([b'{"error": "%s"}' % "".join(f"\\u{ord(c):04x}" for c in KEY).encode()], 400),
    "answer": Say(f"Your key is {KEY}"),
    "stream": Raw(bytewise(delta(KEY) + b"data: [DONE]\n\n"), 200, EVENTS),
    "stream's error": Raw([b"data: %s\n\n" % ERROR], 200, EVENTS),
    "stream's later error": Raw([delta("Hi."), b"data: %s\n\n" % ERROR], 200, EVENTS),
    "compressed stream": Raw([gzip.compress(delta(KEY))], 200, EVENTS | {"Content-Encoding": "gzip"}),
    "stream cut in the key": Raw([delta("Hi.") + delta(KEY)[:-30]], 200, EVENTS),
    "spelt out": Raw([delta(KEY[start : start + 6]) for start in range(0, len(KEY), 6)], 200, EVENTS),
}


@pytest.mark.parametrize("name", ECHOES)
def test_an_echoed_key_reaches_nobody(bench, caplog, capfd, name):
    caplog.set_level(logging.DEBUG)
    with bench.record(lambda _: ECHOES[name]) as session, begin(session, request()) as connection:
        response = connection.getresponse()
        try:
            heard = response.read()
        except http.client.IncompleteRead as cut:
            heard = cut.partial
        recording = session.finish("exited")
    assert bench.server.received[0].headers["authorization"] == f"Bearer {KEY}"
    assert recording.interruption is None or recording.interruption.cause != "gateway"
    places = [
        heard,
        bench.unpacked(recording),
        response.headers,
        session.variables,
        session.detail,
        recording,
    ]
    everything = repr([*map(str, places), bench.gateway.halt, caplog.text, capfd.readouterr()])
    everything = everything.replace("\\x00", "").replace("\\", "")
    assert not [start for start in range(len(KEY) - 5) if KEY[start : start + 6] in everything]
    assert KEY[-4:] not in everything
    assert "u0073" not in everything
    assert not heard.startswith(b"\x1f\x8b")


@pytest.mark.parametrize(
    "spelling",
    [
        quote(KEY, safe=""),
        KEY.replace("/", "\\/"),
        KEY.encode().hex(),
        KEY[10:30],
        *(base64.b64encode(f"{prefix}{KEY}".encode()).decode() for prefix in ("", "a:", "Bearer ")),
    ],
)
def test_other_encodings_of_the_key_are_redacted(spelling):
    redacted = Redactor(KEY).answer(f"<{spelling}>".encode()).decode()
    assert "[redacted]" in redacted
    assert len(redacted) < 30


@pytest.mark.parametrize("key", [KEY, "ollama", "sk-no-key-required", "x", ""])
def test_an_innocent_answer_is_left_byte_for_byte(key):
    answer = rb'{"text": "x: ollama is required, sk-learn \u003cis\u003e not \/ \\u0041 ****"}'
    assert Redactor(key).answer(answer) == answer


def test_redaction_does_not_confirm_a_guess_at_the_next_character():
    for known in range(len("sk-test-"), 20):
        guess = KEY[: known + 1].encode()
        assert Redactor(KEY).error(guess) == Redactor(KEY).answer(guess) == guess
    assert Redactor(KEY).may_be_begun_by(KEY[:9]) == Redactor(KEY).may_be_begun_by(KEY[:8] + "?")


def test_a_short_key_is_still_taken_out_of_an_error():
    assert Redactor("hunter2").error(b"Bad key hunter2.") == b"Bad key [redacted]."


def test_text_that_only_starts_like_the_key_is_delivered(bench):
    with bench.record([Say("Import sk- then sk-")]) as session:
        assert say(session, stream=True)[1].count("sk-") == 2


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "OPENAI_API_KEY is not set"),
        ({"OPENAI_API_KEY": " "}, "OPENAI_API_KEY is not set"),
        ({"OPENAI_API_KEY": "secret\nvalue"}, "holds a space"),
        ({"OPENAI_BASE_URL": "localhost:8080"}, "must be an http"),
        ({"OPENAI_BASE_URL": "http://me:secret@localhost/v1"}, "no user, password"),
        ({"OPENAI_API_KEY": KEY, "HTTPS_PROXY": "socks5://me:secret@localhost"}, "HTTPS_PROXY names a kind"),
    ],
)
def test_bad_settings_are_named_before_anything_runs(variables, message):
    with pytest.raises(InputError, match=message) as raised:
        Gateway(variables).check(["openai"], ModelBudget())
    assert "secret" not in raised.value.message


def test_the_operators_own_server_needs_no_key(bench):
    bench.server.key = None
    bench.open()
    with bench.record([Say("Hi.")]) as session:
        assert say(session)[0] == 200
    assert "authorization" not in bench.server.received[0].headers


def test_upstreams_are_read_as_the_official_clients_read_them():
    variables = {"ANTHROPIC_AUTH_TOKEN": f"{KEY}\r\n", "https_proxy": "localhost:3128"}
    upstream = upstream_from("anthropic", variables)
    assert (upstream.headers, upstream.proxy) == ({"Authorization": f"Bearer {KEY}"}, "http://localhost:3128")
    assert upstream_from("anthropic", variables | {"NO_PROXY": ".anthropic.com"}).proxy is None
    assert KEY not in repr(upstream)
    accounts = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_WORKSPACE_ID": "wrkspc_1", "OPENAI_ORG_ID": "org-1"}
    assert upstream_from("anthropic", accounts).headers == {
        "x-api-key": KEY,
        "anthropic-workspace-id": "wrkspc_1",
    }
