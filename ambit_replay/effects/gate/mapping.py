"""From a captured call to its projection. This is the whole of the structured strategy."""

import hashlib
import json
import re
from typing import Any

IMPLEMENTATION = "github-comment-bridge/1"
TOOL = "add_issue_comment"
_MAX_BODY_BYTES = 8192
_MAX_ISSUE_NUMBER = 2**31 - 1
_MAX_SAFE_INTEGER = 2**53 - 1
_MAX_DEPTH = 64
_OWNER = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,38}")
_REPO = re.compile(r"[A-Za-z0-9_.-]{1,100}")
_SURROGATE = re.compile("[\ud800-\udfff]")

Json = dict[str, Any]


def result(status: str, reason: str, **more: Any) -> Json:
    return {"status": status, "reason": reason, "authority": "not_evaluated", **more}


def is_accepted(mapping: Json) -> bool:
    return bool(mapping["status"] == "accepted_partial")


def project(native: Any, context: Any) -> Json:
    """The mapping result. Nothing is coerced or trimmed."""
    if not _is_envelope(native):
        return result("invalid_input", "native_input")
    if native["lane"] == "mcp" and native["call"]["name"] != TOOL:
        return result("unsupported_profile", "operation")
    arguments = arguments_of(native)
    if not _are_arguments(arguments):
        return result("invalid_input", "native_input")
    needed = ("principal", "data_class", "implementation")
    if not isinstance(context, dict) or not all(_is_text(context.get(name)) for name in needed):
        return result("untrusted_evidence", "missing_context")
    if context["implementation"] != IMPLEMENTATION:
        return result("untrusted_evidence", "implementation_binding")
    try:
        digest({"context": context})
    except ValueError:
        return result("invalid_input", "native_input")
    repository, number = f"{arguments['owner']}/{arguments['repo']}", arguments["issue_number"]
    body = arguments["body"].encode()
    projection = {
        "operation": "create_issue_comment",
        "repository": repository,
        "issue_number": number,
        "endpoint": f"https://api.github.com/repos/{repository}/issues/{number}/comments",
        "body_sha256": hashlib.sha256(body).hexdigest(),
        "body_bytes": len(body),
        "data_class": context["data_class"],
    }
    return result("accepted_partial", "declared_partial", projection=projection)


def arguments_of(native: Json) -> Any:
    return native["call"]["arguments"] if native["lane"] == "mcp" else native["call"]


def digest(value: Any) -> str:
    """The SHA-256 of the RFC 8785 bytes. Raises `ValueError` outside the subset with only safe integers."""
    text = json.dumps(_ordered(value, 1), ensure_ascii=False, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _ordered(value: Any, depth: int) -> Any:
    if isinstance(value, dict | list) and depth > _MAX_DEPTH:
        raise ValueError("too deep")
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: name.encode("utf-16-be"))
        return {name: _ordered(value[name], depth + 1) for name in names}
    if isinstance(value, list):
        return [_ordered(each, depth + 1) for each in value]
    if isinstance(value, float) or (isinstance(value, int) and abs(value) > _MAX_SAFE_INTEGER):
        raise ValueError("not a safe integer")
    return value


def _has_exactly(value: Any, *names: str) -> bool:
    return isinstance(value, dict) and value.keys() == set(names)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value != ""


def _is_envelope(native: Any) -> bool:
    if not _has_exactly(native, "lane", "call") or native["lane"] not in ("sdk", "mcp"):
        return False
    call = native["call"]
    return native["lane"] == "sdk" or (
        _has_exactly(call, "name", "arguments")
        and _is_text(call["name"])
        and isinstance(call["arguments"], dict)
    )


def _are_arguments(arguments: Any) -> bool:
    if not _has_exactly(arguments, "owner", "repo", "issue_number", "body"):
        return False
    owner, repo, number, body = (arguments[name] for name in ("owner", "repo", "issue_number", "body"))
    return (
        all(map(_is_text, (owner, repo, body)))
        and bool(_OWNER.fullmatch(owner) and _REPO.fullmatch(repo))
        and repo not in (".", "..")
        and type(number) is int
        and 1 <= number <= _MAX_ISSUE_NUMBER
        and not _SURROGATE.search(body)
        and len(body.encode()) <= _MAX_BODY_BYTES
    )
