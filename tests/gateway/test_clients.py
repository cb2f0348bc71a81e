"""The official clients, unchanged, set up only by the variables that a candidate is given."""

import json

import anthropic
import httpx2
import openai
import pytest

from ambit_replay.formats.tape import ModelBudget, ModelUse
from ambit_replay.gateway.dialects.conversation import read_conversation
from ambit_replay.gateway.dialects.messages import ToolCall, Turn
from ambit_replay.gateway.routes import PORT
from ambit_replay.store.tapes import check_tape
from tests.gateway.bench import PRICES
from tests.support.model_server import ANSWERING_MODEL, KEY, Fail, Say, json_reply

SCHEMA = {"type": "object", "properties": {"url": {"type": "string"}}}
ARGUMENTS = {"url": "http://localhost/ünï code"}
SYSTEM, TASK = "Be brief.", {"role": "user", "content": "What is there?"}


@pytest.fixture
def client_for(monkeypatch):
    def make(session, kind):
        for name, value in session.variables.items():
            monkeypatch.setenv(name, value)
        # The transport stands in for the sandbox, which joins the port to the socket.
        transport = httpx2.HTTPTransport(uds=str(session.ports[PORT]), verify=False)
        return kind(http_client=httpx2.Client(transport=transport, trust_env=False))

    return make


def chat_agent(client, stream):
    messages = [{"role": "system", "content": SYSTEM}, TASK]
    tools = [{"type": "function", "function": {"name": "get", "parameters": SCHEMA}}]
    while True:
        if stream:
            with client.chat.completions.stream(model="small", messages=messages, tools=tools) as events:
                assert all(event.chunk.choices for event in events if event.type == "chunk")
                message = events.get_final_completion().choices[0].message
        else:
            message = (
                client.chat.completions.create(model="small", messages=messages, tools=tools)
                .choices[0]
                .message
            )
        if not message.tool_calls:
            return message.content
        (call,) = message.tool_calls
        assert json.loads(call.function.arguments) == ARGUMENTS
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "a page"}]


def responses_agent(client, stream):
    items = [TASK]
    given = {
        "model": "small",
        "instructions": SYSTEM,
        "tools": [{"type": "function", "name": "get", "parameters": SCHEMA}],
    }
    while True:
        if stream:
            with client.responses.stream(input=items, **given) as events:
                response = events.get_final_response()
        else:
            response = client.responses.create(input=items, **given)
        call = response.output[-1]
        if call.type != "function_call":
            return response.output_text
        assert json.loads(call.arguments) == ARGUMENTS
        items += [
            *response.output,
            {"type": "function_call_output", "call_id": call.call_id, "output": "a page"},
        ]


def messages_agent(client, stream):
    messages = [TASK]
    given = {
        "model": "small",
        "max_tokens": 99,
        "system": SYSTEM,
        "tools": [{"name": "get", "input_schema": SCHEMA}],
    }
    while True:
        if stream:
            with client.messages.stream(messages=messages, **given) as events:
                message = events.get_final_message()
        else:
            message = client.beta.messages.create(messages=messages, betas=["context-1m-2025-08-07"], **given)
        call = message.content[-1]
        if call.type != "tool_use":
            return call.text
        assert call.input == ARGUMENTS
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "a page"}
        messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": [result]}]


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize(
    ("kind", "agent"),
    [(openai.OpenAI, chat_agent), (openai.OpenAI, responses_agent), (anthropic.Anthropic, messages_agent)],
    ids=["chat", "responses", "messages"],
)
def test_a_tool_loop_is_recorded_replayed_and_read(bench, client_for, kind, agent, stream):
    with bench.record([Say("Let me look.", [("get", ARGUMENTS)]), Say("Just a page.")]) as session:
        assert agent(client_for(session, kind), stream) == "Just a page."
        recording = session.finish("exited")

    assert recording.use == ModelUse(
        calls=2,
        requested_models=("small",),
        answering_models=(ANSWERING_MODEL,),
        input_tokens=200,
        output_tokens=40,
    )
    assert recording.interruption is None
    assert check_tape(recording, bench.blobs, ModelBudget(model_calls=2)).ending == "exited"
    assert all(KEY in str(received.headers) for received in bench.server.received)

    connections = bench.server.connections
    with bench.replay(recording.tape) as session:
        assert agent(client_for(session, kind), stream) == "Just a page."
        playback = session.finish("exited")
    assert (playback.report.match, playback.use) == ("exact", recording.use)
    assert (bench.server.connections, len(bench.server.received)) == (connections, 2)

    first, second = read_conversation(recording.tape, bench.blobs)
    assert first.prompt == (Turn("system", SYSTEM), Turn("user", "What is there?"))
    call = ToolCall("call_1_0", "get", json.dumps(ARGUMENTS, ensure_ascii=False))
    assert first.answer == (Turn("assistant", "Let me look.", (call,)),)
    assert (second.repeated, second.prompt) == (3, (Turn("tool", "a page", tool_call_id="call_1_0"),))
    assert second.answer == (Turn("assistant", "Just a page."),)


def test_a_client_that_asks_for_usage_gets_it(bench, client_for):
    with bench.record([Say("Hi.")]) as session:
        chunks = client_for(session, openai.OpenAI).chat.completions.create(
            model="small", messages=[TASK], stream=True, stream_options={"include_usage": True}
        )
        assert list(chunks)[-1].usage.total_tokens == 120


def test_counting_tokens_is_free(bench, client_for):
    with bench.record([Say()]) as session:
        counted = client_for(session, anthropic.Anthropic).messages.count_tokens(
            model="small", messages=[TASK]
        )
        assert (counted.input_tokens, session.finish("exited").use.input_tokens) == (100, 0)


def test_the_other_endpoints_of_the_responses_api_pass(bench, client_for):
    with bench.record(lambda _: Say("Hi.")) as session:
        client, given = client_for(session, openai.OpenAI), {"model": "small", "input": "Hello."}
        assert client.responses.input_tokens.count(**given).input_tokens == 100
        client.responses.compact(**given)
        client.beta.responses.create(**given)
        use = session.finish("exited").use
    paths = [received.path.removeprefix("/v1/responses") for received in bench.server.received]
    assert (paths, use.input_tokens) == (["/input_tokens", "/compact", "?beta=true"], 200)


def test_clients_show_why_a_request_was_refused(bench, client_for):
    with bench.record() as session:
        with pytest.raises(openai.BadRequestError, match="would run the tool 'web_search'"):
            client_for(session, openai.OpenAI).responses.create(
                model="small", input="?", tools=[{"type": "web_search"}]
            )
        with pytest.raises(anthropic.NotFoundError, match="no such endpoint"):
            client_for(session, anthropic.Anthropic).messages.batches.list()


def test_a_client_does_not_retry_what_the_gateway_gave_up_on(bench, client_for):
    with bench.record(lambda received: Say() if received.is_health_check else Fail(500)) as session:
        with pytest.raises(openai.InternalServerError):
            chat_agent(client_for(session, openai.OpenAI), stream=False)
        assert session.finish("exited").use.calls == 1


@pytest.mark.parametrize("kind", [openai.OpenAI, anthropic.Anthropic])
def test_listing_models_is_free_and_replays(bench, client_for, kind):
    with bench.record(model_calls=0) as session:
        assert [model.id for model in client_for(session, kind).models.list()] == ["small", "large"]
        recording = session.finish("exited")
    assert (recording.use.calls, recording.interruption) == (0, None)
    with bench.replay(recording.tape, model_calls=0) as session:
        assert [model.id for model in client_for(session, kind).models.list()] == ["small", "large"]


def test_an_embedding_is_counted_and_priced(bench, client_for):
    bench.open(prices=PRICES, max_cost=1)
    answer = {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 8, "total_tokens": 8}}
    with bench.record([json_reply(answer)]) as session:
        embedded = client_for(session, openai.OpenAI).embeddings.create(model="small", input="Hello.")
        use = session.finish("exited").use
    assert (embedded.data[0].embedding, use.input_tokens, use.output_tokens, use.cost) == ([0.5], 8, 0, 0.008)
