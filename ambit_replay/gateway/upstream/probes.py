"""Small requests of the gateway's own, which show whether a provider serves a model at all."""

import asyncio
import contextlib
import difflib
import json
import re
from collections.abc import Mapping
from typing import Any

from ambit_replay.errors import InputError
from ambit_replay.formats.tape import MODEL_NAME_PATTERN, Interruption, ModelApi, Usage
from ambit_replay.gateway.dialects.json_access import loose_json, member, objects, string
from ambit_replay.gateway.dialects.requests import USUAL_DIALECTS, simple_request
from ambit_replay.gateway.routes import Dialect, Route, route_of
from ambit_replay.gateway.upstream.connection import Answer, Connection, Rejection
from ambit_replay.gateway.upstream.faults import FaultError

_PROMPT = "This is a health check. Say OK."
_TOKENS = 16
_CHECK_SECONDS = 30
PROBE_USAGE = Usage(input=len(_PROMPT), output=_TOKENS)
# These choose the machines that answer, so a probe without them would say nothing of the call.
_ROUTING_FIELDS = ("models", "provider", "route", "service_tier", "serviceTier", "speed", "stream")
_MODEL_LISTS: Mapping[ModelApi, Route] = {
    "openai": Route("openai", "chat", "/models", "list"),
    "anthropic": Route("anthropic", "messages", "/v1/models?limit=1000", "list"),
    "gemini": Route("gemini", "gemini", "/v1beta/models?pageSize=1000", "list"),
}


async def probe(
    connection: Connection, dialect: Dialect, model: str, like: Mapping[str, Any], headers: Mapping[str, str]
) -> Rejection | None:
    """Send the model a request that is surely sound, routed `like` another. Give the error, if any."""
    target, body = simple_request(dialect, model, _PROMPT, _TOKENS)
    if (route := route_of(target)) is None:
        raise InputError(f"{model!r} is not the name of a Gemini model.", "Write it like gemini-2.5-pro.")
    body |= {name: like[name] for name in _ROUTING_FIELDS if name in like}
    result = await connection.attempt(route, json.dumps(body).encode(), headers)
    if isinstance(result, Rejection):
        return result
    result.response.close()
    return None


async def check_model(connection: Connection, api: ModelApi, model: str) -> None:
    """Raise `InputError` if the provider says that it has no such model, or refuses the key."""
    offered, rejection = [], None
    # A provider that is slow or down says nothing about the name. The runs will report it.
    with contextlib.suppress(TimeoutError, FaultError):
        async with asyncio.timeout(_CHECK_SECONDS):
            offered = await _offered_models(connection, api)
            # A list leaves out aliases, and some servers answer to any name, so only a call shows a mistake.
            if model not in offered:
                rejection = await probe(connection, USUAL_DIALECTS[api], model, {}, {})
    if rejection is None:
        return
    cause = rejection.diagnosis.cause
    if cause == "bad_key":
        raise InputError(
            f"{Interruption(cause=cause).explanation} {rejection.summary}",
            f"Check {api.upper()}_API_KEY, and that it may use {model}.",
        )
    if cause == "unknown_model" or (cause == "bad_address" and offered):
        nearest = difflib.get_close_matches(model, offered, n=1)
        raise InputError(
            f"The {api} provider does not offer the model {model}. {rejection.summary}",
            f"Did you mean {api}/{nearest[0]}?" if nearest else "Check the model's name and the base URL.",
        )


async def _offered_models(connection: Connection, api: ModelApi) -> list[str]:
    result = await connection.attempt(_MODEL_LISTS[api], b"", {})
    if not isinstance(result, Answer):
        return []
    result.response.release()
    body = loose_json(connection.redactor.answer(result.opening))
    entries = objects(member(body, "data") or member(body, "models") or body)
    names = (string(entry.get("id") or entry.get("name")).removeprefix("models/") for entry in entries)
    return [name for name in names if re.fullmatch(MODEL_NAME_PATTERN, name)]
