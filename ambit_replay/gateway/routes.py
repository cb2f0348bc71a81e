"""The endpoints that the gateway serves, and the variables through which a candidate finds them."""

import json
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import parse_qsl, urlencode

from ambit_replay.formats.tape import ModelApi

# Part of the contract: a prompt may quote these, and must read the same on replay.
PORT = 14100
DUMMY_KEY = "sk-ambit-replay-holds-the-real-key"
MAX_REQUEST_BYTES = 32 * 2**20
MAX_RESPONSE_BYTES = 64 * 2**20

Dialect = Literal["chat", "responses", "messages", "gemini"]
Purpose = Literal["generate", "embed", "count", "list"]


class RefusalError(Exception):
    """A request that is not sent on. The candidate is told why, and the fault is its own."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Route:
    """One endpoint. `upstream_path` follows the base URL, which by custom ends in /v1 only for OpenAI."""

    api: ModelApi
    dialect: Dialect
    upstream_path: str
    purpose: Purpose = "generate"
    # Gemini names the model in the path, where the others name it in the body.
    model: str | None = None

    @property
    def method(self) -> str:
        return "GET" if self.purpose == "list" else "POST"

    @property
    def generates(self) -> bool:
        return self.purpose == "generate"

    @property
    def is_billed(self) -> bool:
        return self.purpose in ("generate", "embed")


# The endpoints whose path is fixed. `route_of` knows the others too.
ROUTES = {
    "/v1/chat/completions": Route("openai", "chat", "/chat/completions"),
    "/v1/embeddings": Route("openai", "chat", "/embeddings", "embed"),
    "/v1/responses": Route("openai", "responses", "/responses"),
    "/v1/responses/compact": Route("openai", "responses", "/responses/compact"),
    "/v1/responses/input_tokens": Route("openai", "responses", "/responses/input_tokens", "count"),
    "/v1/messages": Route("anthropic", "messages", "/v1/messages"),
    "/v1/messages/count_tokens": Route("anthropic", "messages", "/v1/messages/count_tokens", "count"),
}
# What the official clients' `beta` namespaces call.
ROUTES |= {
    f"{target}?beta=true": replace(route, upstream_path=f"{route.upstream_path}?beta=true")
    for target, route in ROUTES.items()
    if route.dialect != "chat"
}

# No part of a name starts with a dot, so none can climb to another endpoint.
_NAME = r"\w[\w.:@+-]*(?:(?:/|%2F)\w[\w.:@+-]*)?"
_MODEL_LIST = re.compile(rf"/(v1|v1alpha|v1beta)(/models(?:/{_NAME})?)", re.ASCII)
_LIST_PARAMETERS = ("after_id", "before_id", "beta", "client_version", "limit", "pageSize", "pageToken")
_GEMINI_CALL = re.compile(r"/(?:v1|v1alpha|v1beta)/models/(\w[\w.-]{0,127}):(\w+)", re.ASCII)
_GEMINI_METHODS: Mapping[str, Purpose] = {
    "generateContent": "generate",
    "streamGenerateContent": "generate",
    "countTokens": "count",
    "embedContent": "embed",
    "batchEmbedContents": "embed",
}


def route_of(target: str, headers: Container[str] = ()) -> Route | None:
    """Find the endpoint that a request's path and query name, or None if the gateway serves no such thing.

    All three APIs list models at the same path, and only the names in `headers` tell them apart.
    """
    if target in ROUTES:
        return ROUTES[target]
    path, _, query = target.partition("?")
    # Some of Gemini's clients put the dummy key here.
    parameters = {name: value for name, value in parse_qsl(query) if name != "key"}
    rest = f"?{urlencode(parameters)}" if parameters else ""
    if call := _GEMINI_CALL.fullmatch(path):
        model, method = call.groups()
        if method in _GEMINI_METHODS and rest == ("?alt=sse" if method.startswith("stream") else ""):
            return Route("gemini", "gemini", path + rest, _GEMINI_METHODS[method], model)
    elif (listing := _MODEL_LIST.fullmatch(path)) and all(name in _LIST_PARAMETERS for name in parameters):
        if listing[1] != "v1" or "x-goog-api-key" in headers:
            return Route("gemini", "gemini", path + rest, "list")
        if "anthropic-version" in headers:
            return Route("anthropic", "messages", path + rest, "list")
        return Route("openai", "chat", listing[2] + rest, "list")
    return None


def variables_for(apis: Iterable[ModelApi]) -> dict[str, str]:
    """Give the variables that point each API's official client, and litellm, at the gateway."""
    address = f"http://127.0.0.1:{PORT}"
    base_urls: Mapping[ModelApi, Mapping[str, str]] = {
        "openai": {"OPENAI_BASE_URL": f"{address}/v1", "OPENAI_API_BASE": f"{address}/v1"},
        "anthropic": {"ANTHROPIC_BASE_URL": address, "ANTHROPIC_API_BASE": address},
        "gemini": {
            "GEMINI_BASE_URL": address,
            "GOOGLE_GEMINI_BASE_URL": address,
            "GEMINI_API_BASE": f"{address}/v1beta",
        },
    }
    # Otherwise litellm tries to download its lists of prices and of betas.
    variables = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
    for api in apis:
        variables |= {**base_urls[api], f"{api.upper()}_API_KEY": DUMMY_KEY}
    return variables


def error_body(code: str, message: str) -> str:
    """Write an error of the gateway's own, in a shape that every provider's client reads."""
    error = {"type": "invalid_request_error", "code": code, "message": f"ambit-replay: {message}"}
    return json.dumps({"type": "error", "error": error})
