"""A scripted model on loopback, speaking OpenAI's, Anthropic's and Gemini's APIs.

    with ModelServer([Say(tools=[("bash", {"command": "ls"})]), Fail(429), Say("Done.")]) as server:
        Gateway(server.variables)

A script is a list of replies, or a function from each `Received` request to its reply. With a list,
the health check that the gateway makes after a lasting error gets the last reply again.
The check of a chosen model, before any other call, is answered outside a list and not kept in `received`.
"""

import contextlib
import json
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-test-Vq7/Zr2mXw9LpB4nTc8+Hd3KfY6gJs1AeU5oNi0RbM"
ANSWERING_MODEL = "scripted-2026-01-01"


@dataclass(frozen=True)
class Received:
    path: str
    headers: Mapping[str, str]
    raw: bytes
    body: dict

    @property
    def is_health_check(self):
        return b"This is a health check" in self.raw


@dataclass(frozen=True)
class Say:
    """An answer. `tools` are (name, arguments), and `usage` is (input, output) tokens, or None for no count.

    After `after` events (0 for a plain answer) it may `wait` for an event, `cut` the connection, `end` the
    body as if it were whole, or send an `error` of that type.
    """

    text: str = ""
    tools: Sequence[tuple[str, dict]] = ()
    usage: tuple[int, int] | None = (100, 20)
    after: int = 0
    wait: threading.Event | None = None
    cut: bool = False
    end: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Fail:
    status: int
    message: str = "Something went wrong."
    code: str = "api_error"
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Raw:
    """Exactly these bytes, each piece in an HTTP chunk of its own."""

    pieces: Sequence[bytes]
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})


def json_reply(body, status=200, headers=None):
    return Raw([json.dumps(body).encode()], status, {**_JSON, **(headers or {})})


def stall(after=0):
    """An answer that falls silent until the server closes."""
    return Say("This answer never ends.", after=after, wait=threading.Event())


class ModelServer:
    """A request with any key but `key` gets a 401 that quotes it. None accepts every request."""

    def __init__(self, script=(), key=KEY, keep=True, models=("small", "large")):
        self.models = models
        self.script = script if callable(script) else list(script)
        self.key = key
        self.received = []
        self.connections = 0
        self.closing = threading.Event()
        self._keep = keep
        self._count = 0
        self._last = None
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    @property
    def variables(self):
        """What an operator would set."""
        keys = {f"{api}_API_KEY": self.key for api in ("OPENAI", "ANTHROPIC", "GEMINI") if self.key}
        urls = {"ANTHROPIC_BASE_URL": self.url, "GEMINI_BASE_URL": self.url}
        return {"OPENAI_BASE_URL": f"{self.url}/v1", **urls, **keys}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def reply_to(self, request):
        with self._lock:
            if request.is_health_check and not (self._count or callable(self.script)):
                return 0, Say("OK.")
            self._count += 1
            number = self._count
            if self._keep:
                self.received.append(request)
            given = request.headers.get("x-api-key") or request.headers.get("x-goog-api-key")
            given = given or request.headers.get("authorization", "")[7:]
            if self.key and given != self.key:
                return number, Fail(401, f"Incorrect API key provided: {given}", "authentication_error")
            if not callable(self.script):
                if not request.is_health_check:
                    self._last = self.script.pop(0) if self.script else Fail(400, "The script has run out.")
                return number, self._last
        return number, self.script(request)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def server_bind(self):
        # The base class would look up the host's name.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.model.connections += 1
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        names = self.server.model.models
        if "x-goog-api-key" in self.headers:
            listed = {"models": [{"name": f"models/{name}"} for name in names]}
        else:
            listed = {"object": "list", "data": [{"id": name} for name in names], "has_more": False}
        self._send(200, _JSON, [json.dumps(listed).encode()])

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.path, headers, raw, json.loads(raw))
        number, reply = self.server.model.reply_to(request)
        if isinstance(reply, Fail):
            body = {
                "type": "error",
                "error": {"type": reply.code, "code": reply.code, "message": reply.message},
            }
            reply = Raw([json.dumps(body).encode()], reply.status, {**_JSON, **reply.headers})
        if isinstance(reply, Raw):
            self._send(reply.status, reply.headers, reply.pieces)
        else:
            self._say(request, number, reply)

    def _say(self, request, number, say):
        path = request.path.partition("?")[0]
        if path.endswith(("/count_tokens", "/input_tokens")):
            return self._send(200, _JSON, [json.dumps({"input_tokens": say.usage[0]}).encode()])
        dialects = {"completions": _chat, "responses": _responses, "messages": _messages}
        dialect = _gemini if ":" in path else dialects[path.removesuffix("/compact").split("/")[-1]]
        whole, events = dialect(request.body, number, say)
        if not (request.body.get("stream") or ":stream" in path):
            self._wait(say)
            data = json.dumps(whole).encode()
            return self._send(200, _JSON, [data[:20] if say.cut or say.end else data], cut=say.cut)
        if say.error:
            error = {"type": say.error, "code": say.error, "message": "It went wrong midway."}
            events[say.after :] = [
                {"error": error} if dialect in (_chat, _gemini) else {"type": "error", "error": error}
            ]
        elif say.cut or say.end:
            del events[say.after :]
        return self._send(200, {"Content-Type": "text/event-stream"}, self._stream(events, say), cut=say.cut)

    def _stream(self, events, say):
        for index, event in enumerate(events):
            if index == say.after:
                self._wait(say)
            name = f"event: {event['type']}\n" if "type" in event else ""
            yield f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()

    def _wait(self, say):
        while say.wait and not say.wait.wait(0.05):
            if self.server.model.closing.is_set():
                raise ConnectionAbortedError

    def _send(self, status, headers, pieces, cut=False):
        self.send_response(status)
        for name, value in {**headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.close_connection = cut
        if not cut:
            self.wfile.write(b"0\r\n\r\n")


_JSON = {"Content-Type": "application/json"}


def _words(text):
    return re.findall(r"\s*\S+|\s+", text)


def _calls(number, say):
    return [(f"call_{number}_{n}", name, json.dumps(given)) for n, (name, given) in enumerate(say.tools)]


def _chat(request, number, say):
    head = {"id": f"chatcmpl-{number}", "created": 1767225600, "model": ANSWERING_MODEL}
    reason = "tool_calls" if say.tools else "stop"
    message = {"role": "assistant", "content": say.text or None}
    deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in _words(say.text))]
    for index, (call_id, name, arguments) in enumerate(_calls(number, say)):
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(call)
        parts = [call | {"function": {"name": name, "arguments": ""}}]
        parts += [{"function": {"arguments": word}} for word in _words(arguments)]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": reason})
    events = [head | {"object": "chat.completion.chunk", "choices": [choice]} for choice in choices]
    choice = {"index": 0, "message": message, "finish_reason": reason}
    whole = head | {"object": "chat.completion", "choices": [choice]}
    if say.usage:
        names = ("prompt_tokens", "completion_tokens", "total_tokens")
        whole["usage"] = dict(zip(names, (*say.usage, sum(say.usage)), strict=True))
        if (request.get("stream_options") or {}).get("include_usage"):
            events.append(head | {"object": "chat.completion.chunk", "choices": [], "usage": whole["usage"]})
    return whole, [*events, "[DONE]"]


def _responses(_, number, say):
    head = {"id": f"resp_{number}", "object": "response", "created_at": 1767225600, "model": ANSWERING_MODEL}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    events = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    output = []

    def add(item, empty, middle):
        place = {"output_index": len(output), "item_id": item["id"]}
        events.append({"type": "response.output_item.added", "item": item | empty, **place})
        events.extend(event | place for event in middle)
        events.append({"type": "response.output_item.done", "item": item, **place})
        output.append(item)

    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
        middle = [{"type": "response.content_part.added", "content_index": 0, "part": part | {"text": ""}}]
        delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
        add(
            item | {"content": [part]},
            {"content": []},
            middle + [delta | {"delta": w} for w in _words(say.text)],
        )
    for call_id, name, arguments in _calls(number, say):
        item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
        middle = [{"type": "response.function_call_arguments.delta", "delta": w} for w in _words(arguments)]
        add(item | {"arguments": arguments}, {"arguments": ""}, middle)
    whole = head | {"status": "completed", "output": output}
    if say.usage:
        names = ("input_tokens", "output_tokens", "total_tokens")
        whole["usage"] = dict(zip(names, (*say.usage, sum(say.usage)), strict=True))
    events.append({"type": "response.completed", "response": whole})
    return whole, [event | {"sequence_number": index} for index, event in enumerate(events)]


def _messages(_, number, say):
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": ANSWERING_MODEL}
    reason = {"stop_reason": "tool_use" if say.tools else "end_turn", "stop_sequence": None}
    blocks = []
    if say.text:
        deltas = [{"type": "text_delta", "text": word} for word in _words(say.text)]
        blocks.append(({"type": "text", "text": say.text}, {"text": ""}, deltas))
    for call_id, name, arguments in _calls(number, say):
        deltas = [{"type": "input_json_delta", "partial_json": word} for word in _words(arguments)]
        block = {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}
        blocks.append((block, {"input": {}}, deltas))
    usage = {"input_tokens": say.usage[0], "output_tokens": say.usage[1]} if say.usage else {}
    start = head | {"content": [], "usage": usage and usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}]
    for index, (block, empty, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    last = usage and {"output_tokens": usage["output_tokens"]}
    events += [{"type": "message_delta", "delta": reason, "usage": last}, {"type": "message_stop"}]
    return head | reason | {"content": [block for block, _, _ in blocks], "usage": usage}, events


def _gemini(_, number, say):
    parts = [{"text": word} for word in _words(say.text)]
    calls = [{"functionCall": {"name": name, "args": given}} for name, given in say.tools]

    def chunk(parts, **ending):
        candidate = {"content": {"role": "model", "parts": parts}, **ending}
        body = {"candidates": [candidate], "modelVersion": ANSWERING_MODEL, "responseId": f"gen-{number}"}
        if say.usage:
            counts = (say.usage[0], say.usage[1] if ending else 1)
            names = ("promptTokenCount", "candidatesTokenCount", "totalTokenCount")
            body["usageMetadata"] = dict(zip(names, (*counts, sum(counts)), strict=True))
        return body

    whole = chunk([{"text": say.text}, *calls] if say.text else calls, finishReason="STOP")
    return whole, [*(chunk([part]) for part in parts), chunk(calls or [{"text": ""}], finishReason="STOP")]
