"""Google's own client, unchanged, set up only by the variables that a candidate is given."""

import httpx2
import pytest
from google import genai
from google.genai import types

from ambit_replay.gateway.dialects.conversation import read_conversation
from ambit_replay.gateway.dialects.messages import ToolCall, Turn
from ambit_replay.gateway.routes import PORT
from tests.gateway.bench import GEMINI, PRICES
from tests.support.model_server import ANSWERING_MODEL, KEY, Fail, Say, json_reply


@pytest.fixture
def client_for(monkeypatch):
    def make(session):
        for name, value in session.variables.items():
            monkeypatch.setenv(name, value)
        # The transport stands in for the sandbox, which joins the port to the socket.
        transport = httpx2.HTTPTransport(uds=str(session.ports[PORT]), verify=False)
        http = httpx2.Client(transport=transport, trust_env=False)
        return genai.Client(http_options=types.HttpOptions(httpx_client=http))

    return make


def read_page(name: str) -> str:
    """Read a page."""
    return f"All about {name}."


def agent(client, stream):
    chat = client.chats.create(
        model="small", config={"system_instruction": "Be brief.", "tools": [read_page]}
    )
    answers = chat.send_message_stream("What is there?") if stream else [chat.send_message("What is there?")]
    return "".join(part.text or "" for answer in answers for part in answer.parts or ())


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_a_tool_loop_is_recorded_replayed_and_read(bench, client_for, stream):
    with bench.record(
        [Say(tools=[("read_page", {"name": "cats"})]), Fail(503), Say("Just cats.")]
    ) as session:
        assert agent(client_for(session), stream) == "Just cats."
        recording = session.finish("exited")
    use = recording.use
    assert (use.calls, use.input_tokens, use.output_tokens, recording.interruption) == (2, 200, 40, None)
    assert (use.requested_models, use.answering_models) == (("small",), (ANSWERING_MODEL,))
    assert {received.headers["x-goog-api-key"] for received in bench.server.received} == {KEY}

    with bench.replay(recording.tape) as session:
        assert agent(client_for(session), stream) == "Just cats."
        assert session.finish("exited").report.match == "exact"

    first, second = read_conversation(recording.tape, bench.blobs)
    assert first.prompt == (Turn("system", "Be brief."), Turn("user", "What is there?"))
    assert first.answer == (Turn("assistant", "", (ToolCall("read_page", "read_page", '{"name": "cats"}'),)),)
    assert second.prompt == (Turn("tool", "All about cats.", tool_call_id="read_page"),)
    assert second.answer == (Turn("assistant", "Just cats."),)


def test_lists_counts_and_embeddings_are_served_under_a_limit_on_cost(bench, client_for):
    def use(client):
        return (
            [model.name for model in client.models.list()],
            client.models.count_tokens(model="small", contents="Hello.").total_tokens,
            client.models.embed_content(model="small", contents="Hello.").embeddings[0].values,
        )

    bench.open(prices=PRICES, max_cost=10)
    with bench.record(
        [json_reply({"totalTokens": 3}), json_reply({"embeddings": [{"values": [1]}]})]
    ) as session:
        served = use(client_for(session))
        recording = session.finish("exited")
    assert served == (["models/small", "models/large"], 3, [1])
    assert (recording.interruption, recording.use.cost) == (None, None)
    assert 0 < recording.use.charged < 1
    with bench.replay(recording.tape) as session:
        assert use(client_for(session)) == served


def test_a_stream_that_stops_short_is_an_outage_and_its_running_count_is_not_final(bench, client_for):
    with bench.record([Say("One two three.", after=2, end=True)]) as session:
        with pytest.raises(httpx2.RemoteProtocolError):
            agent(client_for(session), stream=True)
        recording = session.finish("stopped")
    assert (recording.interruption.cause, recording.use.output_tokens) == ("outage", None)


def test_a_key_in_the_query_is_not_passed_on(bench):
    with bench.record([Say("Hi.")]) as session:
        assert session.post(f"{GEMINI}?key=mine", {"contents": []})[0] == 200
    assert bench.server.received[0].path == GEMINI
