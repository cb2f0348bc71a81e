"""Refuses requests that would have a provider fetch, run or recall something on the candidate's behalf.

Providers add such features often, so fields and tools pass only if they are known to be harmless.
"""

import re
from collections.abc import Container, Mapping
from typing import Any

from ambit_replay.errors import VerificationError
from ambit_replay.formats.document import parse_json
from ambit_replay.formats.tape import MODEL_NAME_PATTERN
from ambit_replay.gateway.dialects.gemini import camel_case
from ambit_replay.gateway.dialects.json_access import member, objects, string
from ambit_replay.gateway.routes import Dialect, RefusalError, Route

_MAX_DEPTH = 100
_COMMON_FIELDS = "metadata model service_tier stream temperature tool_choice tools top_k top_p"
_OPENAI_FIELDS = """moderation parallel_tool_calls prompt_cache_key prompt_cache_options
    prompt_cache_retention reasoning safety_identifier store stream_options top_logprobs user"""
_OTHER_SERVERS_FIELDS = """cache_prompt chat_template_kwargs enable_thinking grammar guided_choice guided_json
    guided_regex include_reasoning json_schema min_p min_tokens mirostat mirostat_eta mirostat_tau n_predict
    random_seed reasoning_format repeat_last_n repeat_penalty repetition_penalty safe_prompt stop_token_ids
    structured_outputs think thinking thinking_budget typical_p"""
# These choose among a router's models and providers. Its plugins and presets could search the web.
_ROUTER_FIELDS = "cache_control models provider route session_id top_a transforms usage"
_EMBEDDING_FIELDS = "dimensions encoding_format input input_type model provider user"
_OWN_FIELDS: Mapping[Dialect, str] = {
    "chat": f"""{_OPENAI_FIELDS} {_OTHER_SERVERS_FIELDS} audio frequency_penalty function_call functions
        logit_bias logprobs max_completion_tokens max_tokens messages modalities n prediction
        presence_penalty reasoning_effort response_format seed stop verbosity""",
    "responses": f"""{_OPENAI_FIELDS} client_metadata context_management image include input instructions
        max_output_tokens max_tool_calls personality previous_response_id text truncation""",
    "messages": """compaction context_management diagnostics max_tokens messages output_config
        output_format speed stop_sequences system thinking""",
    "gemini": """content contents generateContentRequest generationConfig labels outputDimensionality requests
        safetySettings serviceTier store systemInstruction taskType title toolConfig""",
}
_FIELDS = {
    dialect: {*f"{own} {_COMMON_FIELDS} {_ROUTER_FIELDS}".split()} for dialect, own in _OWN_FIELDS.items()
}
_GEMINI_CLIENT_TOOLS = ("functionDeclarations", "computerUse")
# Tools that the model only asks for, and the candidate runs.
_CLIENT_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|computer|computer_use_preview"
    r"|(bash|text_editor|computer|memory|wait|browser_toolset|computer_toolset)_\d{8}"
)
_SEARCHING_MODEL = re.compile(
    r"-search\b|deep-research|:online\b|@preset/|(^|/)(sonar|compound)\b", re.IGNORECASE
)
_REMOTE_BETA = re.compile(r"mcp-|code-execution|files-api|skills-|web-fetch|web-search|managed-agents")
_STORED_REFERENCES = ("file_id", "file_ids", "container_id", "vector_store_ids")
# A URL in a tool call's arguments, or in what a client's own browser reports, is only text.
_INERT_FIELDS = ("input", "arguments", "action", "annotations", "citations", "tabs", "state_changes")


def screen(
    route: Route, text: str, headers: Mapping[str, str], issued: Container[str], allowed: Container[str]
) -> dict[str, Any]:
    """Parse a request, or raise `RefusalError`.

    `issued` are the ids given to this run, and `allowed` the operator's extra fields.
    """
    if route.purpose == "list":
        if text:
            raise RefusalError("A request for a list of models has no body.")
        return {}
    try:
        # Strictly, or the provider might read the second of two fields where we read the first.
        body = parse_json(text.encode(), "The request")
    except VerificationError as error:
        raise RefusalError(error.message) from None
    if not isinstance(body, dict):
        raise RefusalError("The request must be a JSON object.")
    for model in models_named(route, body):
        if _SEARCHING_MODEL.search(model):
            raise RefusalError(f"The model {model} searches the web, which a sealed run may not.")
    if beta := _REMOTE_BETA.search(headers.get("anthropic-beta", "").lower()):
        raise RefusalError(f"The beta feature {beta[0].rstrip('-')} reaches outside the sealed run.")
    if route.dialect == "gemini":
        _screen_gemini(body, allowed)
        return body
    _screen_names(
        body, _EMBEDDING_FIELDS.split() if route.purpose == "embed" else _FIELDS[route.dialect], allowed
    )
    _screen_tools(body.get("tools"), 0)
    _screen_recall(body, issued)
    for name in ("messages", "input", "system", "instructions", "prediction"):
        _screen_content(body.get(name), 0)
    return body


def models_named(route: Route, body: Mapping[str, Any]) -> list[str]:
    """Give the model that a request asks for, and then those that a router may fall back on."""
    if route.purpose == "list":
        return []
    first, others = route.model or body.get("model"), body.get("models") or []
    names = [*([first] if first else []), *others] if isinstance(others, list) else []
    if not names or not all(re.fullmatch(MODEL_NAME_PATTERN, string(name)) for name in names):
        raise RefusalError("The request must name a model.")
    return names


def _screen_names(body: Mapping[str, Any], known: Container[str], allowed: Container[str]) -> None:
    for name, value in body.items():
        if name not in known and name not in allowed and not _is_turned_off(name, value):
            raise RefusalError(f"The field {name[:64]!r} is not known to be safe in a sealed run.")


def _screen_gemini(body: dict[str, Any], allowed: Container[str]) -> None:
    fields = camel_case(body)
    if len(fields) < len(body):
        raise RefusalError("The request gives one field under two names.")
    _screen_names(fields, _FIELDS["gemini"], allowed)
    for tool in _listed(fields.get("tools")):
        for kind, settings in camel_case(tool).items():
            if kind not in _GEMINI_CLIENT_TOOLS and settings is not None:
                raise RefusalError(f"The provider would run the tool {kind[:64]!r}, outside the sealed run.")
    for name in ("content", "contents", "systemInstruction"):
        _screen_parts(fields.get(name), 0)
    for inner in objects([fields.get("generateContentRequest"), *_listed(fields.get("requests"))]):
        _screen_gemini(inner, allowed)


def _screen_parts(value: Any, depth: int) -> None:
    """Refuse a file by address among Gemini's parts, including the parts of a function's result."""
    if depth > _MAX_DEPTH:
        raise RefusalError("The request is nested too deeply.")
    for item in objects(_listed(value)):
        for name, inner in item.items():
            if name in ("fileData", "file_data") and inner is not None:
                raise RefusalError("The provider would fetch a file in the request. Send inlineData instead.")
            if name in ("parts", "functionResponse", "function_response"):
                _screen_parts(inner, depth + 1)


def _listed(value: Any) -> list[Any]:
    """Return a value as a list.

    Gemini takes a single item in place of a list of one.
    """
    return value if isinstance(value, list) else [value]


def _is_turned_off(name: str, value: Any) -> bool:
    # A provider's error may start with the name, which must not be able to read like a spent quota.
    is_plain = re.fullmatch(r"\w+", name, re.ASCII) is not None
    return is_plain and (value is None or value is False)


def _screen_tools(tools: Any, depth: int) -> None:
    if tools is None:
        return
    if depth > _MAX_DEPTH or not isinstance(tools, list) or len(objects(tools)) < len(tools):
        raise RefusalError("Tools must be a list of objects.")
    for tool in tools:
        # Proxies in front of Gemini take its own tools, such as {"googleSearch": {}}, which have no type.
        is_named = "name" in tool or "function" in tool
        kind = str(tool.get("type") or ("custom" if is_named else next(iter(tool), "")))
        is_local = (kind == "shell" and member(tool, "environment", "type") == "local") or (
            kind in ("tool_search", "video_read") and tool.get("execution") == "client"
        )
        if not is_local and not _CLIENT_TOOL.fullmatch(kind):
            raise RefusalError(f"The provider would run the tool {kind[:64]!r}, outside the sealed run.")
        _screen_tools(tool.get("tools"), depth + 1)


def _screen_recall(body: dict[str, Any], issued: Container[str]) -> None:
    """Refuse a request that names a stored response which this run was not given.

    What the provider stored for one run must not reach another.
    """
    references = [
        body.get("previous_response_id"),
        member(body, "prompt_cache_options", "comparison_response_id"),
        member(body, "diagnostics", "previous_message_id"),
    ]
    references += [member(message, "audio", "id") for message in objects(body.get("messages"))]
    for item in objects(body.get("input")):
        is_whole = any(item.get(name) for name in ("content", "encrypted_content", "call_id"))
        if not is_whole or (item.get("type") or item.get("role")) in (None, "item_reference"):
            references.append(item.get("id"))
    if any(found is not None and string(found) not in issued for found in references):
        raise RefusalError("The request names a stored response or item that this run was not given.")


def _screen_content(value: Any, depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise RefusalError("The request is nested too deeply.")
    if isinstance(value, list):
        for item in value:
            _screen_content(item, depth + 1)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name not in _INERT_FIELDS and item is not None:
                _screen_field(name.lower(), item, depth)


def _screen_field(name: str, value: Any, depth: int) -> None:
    if name in ("tools", "definition"):
        _screen_tools(value if name == "tools" else [value], depth)
    elif name in _STORED_REFERENCES:
        raise RefusalError("The request names a file that the provider stores. Send its bytes instead.")
    elif not isinstance(value, str):
        _screen_content(value, depth + 1)
    elif _is_link(name, value):
        raise RefusalError("The provider would fetch a URL in the request. Send a data: URL instead.")


def _is_link(name: str, value: str) -> bool:
    if name == "url" or name.endswith(("_url", "_uri")):
        return not value.startswith("data:")
    return name in ("file_data", "data") and re.match(r"\s*[A-Za-z][\w+.-]{0,16}://", value) is not None
