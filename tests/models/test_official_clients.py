"""The providers' own clients, with no settings, inside each sandbox."""

import pytest

from tests.models.callers import replayed, run_live
from tests.support.cases import write_candidate
from tests.support.model_server import ModelServer, Say

SETTINGS = """
models = ["openai", "anthropic"]
[environment]
packages = ["python=3.12"]
pip = ["anthropic", "openai"]
"""
SCRIPT = """
    import json
    import anthropic, openai

    one, other = openai.OpenAI(), anthropic.Anthropic()
    asked = {"model": "small", "messages": [{"role": "user", "content": "Greet me."}]}
    heard = []

    message = one.chat.completions.create(**asked).choices[0].message
    heard.append((message.content, json.loads(message.tool_calls[0].function.arguments)))
    with one.chat.completions.stream(**asked) as stream:
        message = stream.get_final_completion().choices[0].message
    heard.append((message.content, json.loads(message.tool_calls[0].function.arguments)))

    response = one.responses.create(model="small", input="Greet me.")
    heard.append((response.output_text, json.loads(response.output[1].arguments)))
    with one.responses.stream(model="small", input="Greet me.") as stream:
        response = stream.get_final_response()
    heard.append((response.output_text, json.loads(response.output[1].arguments)))

    text, tool = other.messages.create(max_tokens=50, **asked).content
    heard.append((text.text, tool.input))
    with other.messages.stream(max_tokens=50, **asked) as stream:
        text, tool = stream.get_final_message().content
    heard.append((text.text, tool.input))

    assert heard == [("Write it down.", {"text": "hello"})] * 6, heard
    with open("greeting.txt", "w") as file:
        file.write(tool.input["text"])
"""


@pytest.fixture(scope="session")
def clients(tmp_path_factory):
    """Shared, so that it is locked once."""
    folder = tmp_path_factory.mktemp("official") / "clients"
    return write_candidate(folder, SCRIPT, language="python", extra=SETTINGS)


@pytest.mark.long
def test_they_work_streaming_and_not_and_replay_exactly(author, case, clients, result, sandbox_name):
    with ModelServer([Say("Write it down.", [("write", {"text": "hello"})])] * 6) as server:
        run_live(author, server, case, clients, result, "--sandbox", sandbox_name)
    assert [bool(request.body.get("stream")) for request in server.received] == [False, True] * 3
    use = author("show", result, "--json").json["run"]["facts"]["model_use"]
    assert (use["calls"], use["input_tokens"], use["output_tokens"]) == (6, 600, 120)
    report = replayed(author, result, "--sandbox", sandbox_name)
    assert (report["outcome"], report["tape"]) == ("identical", "exact")
