"""The endpoints that pass, and how a candidate finds them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from ambit_replay.formats.tape import ModelApi

# Part of the contract: a prompt may quote these, and must read the same on replay.
PORT = 14100
DUMMY_KEY = "sk-ambit-replay-holds-the-real-key"
MAX_REQUEST_BYTES = 32 * 2**20
MAX_RESPONSE_BYTES = 64 * 2**20

Dialect = Literal["chat", "responses", "messages"]


@dataclass(frozen=True)
class Route:
    """`upstream_path` follows the base URL, which by custom ends in /v1 for OpenAI and not for Anthropic."""

    api: ModelApi
    dialect: Dialect
    upstream_path: str
    # The field that limits the answer's length, if the endpoint has one.
    output_limit: str | None = None
    generates: bool = True


ROUTES = {
    "/v1/chat/completions": Route("openai", "chat", "/chat/completions", "max_completion_tokens"),
    "/v1/responses": Route("openai", "responses", "/responses", "max_output_tokens"),
    "/v1/responses/compact": Route("openai", "responses", "/responses/compact"),
    "/v1/responses/input_tokens": Route("openai", "responses", "/responses/input_tokens", generates=False),
    "/v1/messages": Route("anthropic", "messages", "/v1/messages", "max_tokens"),
    "/v1/messages/count_tokens": Route("anthropic", "messages", "/v1/messages/count_tokens", generates=False),
}
# What the official clients' `beta` namespaces call.
ROUTES |= {
    f"{target}?beta=true": replace(route, upstream_path=f"{route.upstream_path}?beta=true")
    for target, route in ROUTES.items()
    if route.dialect != "chat"
}


def variables_for(apis: Iterable[ModelApi]) -> dict[str, str]:
    address = f"http://127.0.0.1:{PORT}"
    # Otherwise litellm tries to download its lists of prices and of betas.
    variables = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
    for api in apis:
        base_url = f"{address}/v1" if api == "openai" else address
        prefix = api.upper()
        variables |= {
            f"{prefix}_BASE_URL": base_url,
            f"{prefix}_API_BASE": base_url,
            f"{prefix}_API_KEY": DUMMY_KEY,
        }
    return variables


def error_body(code: str, message: str) -> str:
    """An error of the gateway's own, in a shape that both providers' clients read."""
    error = {"type": "invalid_request_error", "code": code, "message": f"ambit-replay: {message}"}
    return json.dumps({"type": "error", "error": error})
