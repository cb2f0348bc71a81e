"""Writes the gateway's own requests, and reads from a candidate's the most that it could use."""

from collections.abc import Mapping
from typing import Any

from ambit_replay.formats.tape import ModelApi, Usage
from ambit_replay.gateway.dialects.gemini import camel_case
from ambit_replay.gateway.dialects.usage import tier_in
from ambit_replay.gateway.routes import Dialect, Route

USUAL_DIALECTS: Mapping[ModelApi, Dialect] = {"openai": "chat", "anthropic": "messages", "gemini": "gemini"}
# Taken as the longest answer when a request sets no limit of its own.
_LONGEST_ANSWER = 128_000
_MOST_ANSWERS = 128
_OUTPUT_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict", "maxOutputTokens")


def simple_request(
    dialect: Dialect,
    model: str,
    prompt: str,
    max_tokens: int,
    system: str = "",
    temperature: float | None = None,
) -> tuple[str, dict[str, Any]]:
    """Give the target and the body of a request for one answer to one prompt."""
    sampling = {} if temperature is None else {"temperature": temperature}
    if dialect == "gemini":
        return f"/v1beta/models/{model}:generateContent", {
            "contents": [{"role": "user", "parts": [{"text": prompt}]}],
            "generationConfig": {**sampling, "maxOutputTokens": max_tokens},
            **({"systemInstruction": {"parts": [{"text": system}]}} if system else {}),
        }
    body: dict[str, Any] = {"model": model, **sampling}
    messages = [{"role": "user", "content": prompt}]
    if dialect == "messages":
        instructions = {"system": system} if system else {}
        return "/v1/messages", body | {"max_tokens": max_tokens, **instructions, "messages": messages}
    if system:
        messages.insert(0, {"role": "system", "content": system})
    if dialect == "responses":
        return "/v1/responses", body | {"max_output_tokens": max_tokens, "input": messages}
    return "/v1/chat/completions", body | {"max_completion_tokens": max_tokens, "messages": messages}


def worst_usage(route: Route, body: dict[str, Any], request_size: int) -> Usage:
    """Give the most that a request is taken to use: a token for each byte, and the longest answers."""
    settings = _settings(body)
    longest = max(_positive(settings, *_OUTPUT_LIMITS), default=_LONGEST_ANSWER)
    answers = max(_positive(settings, "n", "candidateCount"), default=1)
    output = min(longest * answers, _MOST_ANSWERS * _LONGEST_ANSWER) if route.generates else 0
    return Usage(input=request_size if route.is_billed else 0, output=output, tier=tier_in(body))


def asks_for_bulk(route: Route, body: dict[str, Any]) -> bool:
    """Whether the request asks for so much that the response may be of any size."""
    several = _positive(_settings(body), "n", "candidateCount")
    return route.purpose == "embed" or max(several, default=1) > 1 or bool(body.get("top_logprobs"))


def _settings(body: dict[str, Any]) -> dict[str, Any]:
    return body | camel_case(camel_case(body).get("generationConfig"))


def _positive(settings: dict[str, Any], *names: str) -> list[int]:
    return [settings[name] for name in names if type(settings.get(name)) is int and settings[name] > 0]
