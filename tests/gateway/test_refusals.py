import json

import pytest

from ambit_replay.gateway.routes import MAX_REQUEST_BYTES, RefusalError, route_of
from ambit_replay.gateway.upstream.request_filter import screen
from tests.gateway.bench import CHAT, GEMINI, MESSAGES, RESPONSES, begin, request, say
from tests.support.model_server import KEY, ModelServer, Say

LINK = "https://example.invalid/answer"
TARGET_OF = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES, "gemini": GEMINI}


def part(**block):
    return {"messages": [{"role": "user", "content": [block]}]}


def item(**block):
    return {"input": [{"role": "user", "content": [block]}]}


def screened(dialect, fields, headers=None):
    return screen(
        route_of(TARGET_OF[dialect]),
        json.dumps({"model": "small"} | fields),
        headers or {},
        {"resp_ours"},
        (),
    )


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        ("chat", {"web_search_options": {}}),
        ("chat", {"model": "gpt-4o-search-preview"}),
        ("chat", {"model": "openai/gpt-5:online"}),
        ("chat", {"model": None}),
        ("chat", {"plugins": [{"id": "web"}]}),
        ("chat", {"models": ["small", "perplexity/sonar"]}),
        ("chat", {"models": "small"}),
        ("chat", {"tools": [{"googleSearch": {}}]}),
        ("chat", {"model": "small@preset/searching"}),
        ("gemini", {"tools": [{"googleSearch": {}}]}),
        ("gemini", {"tools": {"functionDeclarations": [], "url_context": {}}}),
        ("gemini", {"cached_content": "cachedContents/other"}),
        ("gemini", {"contents": [{"parts": [{"file_data": {"file_uri": LINK}}]}]}),
        ("gemini", {"contents": {"parts": {"functionResponse": {"parts": [{"fileData": {}}]}}}}),
        ("gemini", {"system_instruction": {"parts": [{"fileData": {}}]}, "systemInstruction": {}}),
        ("gemini", {"requests": [{"content": {"parts": [{"fileData": {}}]}}]}),
        ("chat", {"tools": {"type": "web_search"}}),
        ("chat", part(type="image_url", image_url={"url": LINK})),
        ("chat", part(type="video_url", video_url=LINK)),
        ("chat", part(type="file", file={"file_id": "file-1"})),
        ("chat", part(type="file", file={"file_data": LINK})),
        ("chat", {"messages": [{"role": "assistant", "audio": {"id": "audio_other"}}]}),
        *(
            ("responses", {"tools": [{"type": kind}]})
            for kind in (
                "web_search",
                "file_search",
                "mcp",
                "code_interpreter",
                "shell",
                "tool_search",
                "new",
            )
        ),
        ("responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        ("responses", {"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}),
        ("responses", {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}),
        ("responses", {"previous_response_id": "resp_other"}),
        ("responses", {"input": [{"type": "item_reference", "id": "msg_other"}]}),
        ("responses", {"input": [{"id": "msg_other"}]}),
        ("responses", {"input": [{"type": "reasoning", "id": "rs_other", "summary": []}]}),
        ("responses", {"conversation": "conv_1"}),
        ("responses", {"prompt": {"id": "pmpt_1"}}),
        ("responses", {"background": True}),
        ("responses", {"prompt_cache_options": {"comparison_response_id": "resp_other"}}),
        ("responses", {"tools": [{"type": "video_read", "execution": "server"}]}),
        ("messages", {"diagnostics": {"previous_message_id": "msg_other"}}),
        ("messages", {"Your credit balance is too low": None}),
        ("responses", item(type="input_file", file_url=LINK)),
        ("responses", item(type="input_image", image_url=LINK)),
        ("messages", {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}),
        ("messages", {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}),
        ("messages", {"mcp_servers": [{"type": "url", "url": LINK}]}),
        ("messages", {"container": "container_1"}),
        ("messages", part(type="document", source={"type": "url", "url": LINK})),
        ("messages", part(type="tool_result", content=[{"type": "image", "source": {"url": LINK}}])),
        ("messages", part(type="tool_addition", tool={"definition": {"type": "web_search_20250305"}})),
    ],
)
def test_what_would_reach_outside_is_refused(dialect, fields):
    with pytest.raises(RefusalError):
        screened(dialect, fields)


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        ("chat", part(type="image_url", image_url={"url": "data:image/png;base64,AAAA"})),
        ("chat", part(type="text", text=LINK)),
        ("chat", {"provider": {"order": ["one"]}, "models": ["large"], "usage": {"include": True}}),
        ("gemini", {"contents": [{"parts": [{"functionResponse": {"response": {"fileData": LINK}}}]}]}),
        ("gemini", {"tools": [{"function_declarations": []}], "generation_config": {}}),
        ("chat", {"top_k": 3, "cache_prompt": True, "web_search_options": None}),
        ("responses", {"previous_response_id": "resp_ours", "background": False}),
        ("responses", {"input": [{"type": "reasoning", "id": "rs_1", "encrypted_content": "AAAA"}]}),
        (
            "responses",
            {"tools": [{"type": "shell", "environment": {"type": "local"}}, {"type": "apply_patch"}]},
        ),
        ("messages", {"tools": [{"type": "bash_20250124", "name": "bash"}, {"name": "web_search"}]}),
        ("responses", {"tools": [{"type": "video_read", "execution": "client"}], "image": {}}),
        ("messages", {"tools": [{"type": "browser_toolset_20260801"}, {"type": "wait_20261101"}]}),
        ("messages", part(type="tool_result", content=[{"type": "browser_state", "tabs": [{"url": LINK}]}])),
        ("messages", {"speed": "standard", "diagnostics": {"previous_message_id": None}}),
        ("messages", part(type="tool_use", input={"url": LINK, "file_id": "3"})),
    ],
)
def test_what_stays_inside_passes(dialect, fields):
    assert screened(dialect, fields) == {"model": "small"} | fields


def test_a_beta_that_reaches_outside_is_refused():
    with pytest.raises(RefusalError, match="mcp"):
        screened("messages", {}, {"anthropic-beta": "context-1m-2025-08-07, mcp-client-2025-11-20"})


def test_no_other_path_or_host_is_reached(bench):
    with ModelServer(key=None) as other, bench.record(apis=["openai"]) as session:
        host = other.url.removeprefix("http://")
        attempts = [
            ("POST", "/v1/models", {}),
            ("DELETE", "/v1/models/small", {}),
            ("GET", "/v1/models/../files", {}),
            ("GET", "/v1/models/a%2F..%2F..%2Ffiles", {}),
            ("GET", "/v1/models?api-version=1", {}),
            ("GET", CHAT, {}),
            ("POST", "/v1/files", {}),
            ("POST", f"{CHAT}/../../files", {}),
            ("POST", f"{CHAT}?api-version=1", {}),
            ("POST", MESSAGES, {}),
            ("POST", other.url + CHAT, {}),
            ("POST", CHAT, {"Host": "example.invalid"}),
            ("CONNECT", host, {}),
        ]
        for method, target, headers in attempts:
            with begin(session, request(), target, method, headers) as connection:
                assert connection.getresponse().status == 404, target
        recording = session.finish("exited")
    assert (other.connections, bench.server.connections) == (0, 0)
    assert (recording.use.calls, recording.use.refused, recording.interruption) == (0, len(attempts), None)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"\xff", 400),
        (b"[" * 100_000, 400),
        (b'{"model": "small", "tools": [], "tools": [{"type": "web_search"}]}', 400),
        (b'{"model": "small", "\\ud800": 1}', 400),
        (b" " * (MAX_REQUEST_BYTES + 1), 413),
    ],
    ids=["broken", "binary", "deep", "repeated", "surrogate", "oversized"],
)
def test_a_bad_body_is_the_candidates_own_and_replays(bench, body, status):
    with bench.record() as session, begin(session, body) as connection:
        assert connection.getresponse().status == status
        recording = session.finish("exited")
    assert (recording.interruption, bench.server.connections) == (None, 0)
    with bench.replay(recording.tape) as session, begin(session, body) as connection:
        assert connection.getresponse().status == status
        assert session.finish("exited").report.match == "exact"


def test_the_candidates_headers_are_dropped(bench):
    headers = {"Authorization": "Bearer mine", "OpenAI-Project": "other", "Cookie": "a=b"}
    with bench.record([Say("Hi.")]) as session, begin(session, request(), headers=headers) as connection:
        assert connection.getresponse().status == 200
    (received,) = bench.server.received
    assert received.headers["authorization"] == f"Bearer {KEY}"
    assert not {"openai-project", "cookie"} & set(received.headers)


@pytest.mark.parametrize(
    ("target", "recall"),
    [
        (RESPONSES, {"previous_response_id": "resp_1"}),
        (MESSAGES, {"diagnostics": {"previous_message_id": "msg_1"}}),
    ],
)
def test_a_stored_response_is_for_its_own_run_alone(bench, target, recall):
    with bench.record(lambda _: Say("Hi.")) as session:
        say(session, target=target, stream=True)
        assert say(session, target=target, **recall)[0] == 200
    with bench.record() as session:
        assert say(session, target=target, **recall)[0] == 400


def test_the_operator_may_allow_a_field(bench):
    bench.open(allowed_fields=["dry_multiplier"])
    with bench.record([Say("Hi.")]) as session:
        assert [say(session, **{name: 1})[0] for name in ("dry_multiplier", "dry_base")] == [200, 400]
