"""The checker's own reading of a captured call and its context."""

from typing import Any, NamedTuple

from .strict import RejectedError, fingerprint

BRIDGE = "github-comment-bridge/1"


class Call(NamedTuple):
    native: dict[str, Any]
    context: dict[str, Any]
    repository: str
    issue: int
    body: bytes


def read_call(native: Any, context: Any) -> Call:
    repository, issue, body = _read_arguments(_unwrap(native))
    match context:
        case {"principal": str(who), "data_class": str(kind), "implementation": str(bridge)} if (
            who and kind and bridge
        ):
            if bridge != BRIDGE:
                raise RejectedError("untrusted_evidence", "implementation_binding")
        case _:
            raise RejectedError("untrusted_evidence", "missing_context")
    try:
        fingerprint({"context": context})
    except RejectedError:
        raise RejectedError("invalid_input", "native_input") from None
    return Call(native, context, repository, issue, body)


def _unwrap(native: Any) -> Any:
    match native:
        case {"lane": "sdk", "call": arguments, **rest} if not rest:
            return arguments
        case {"lane": "mcp", "call": {"name": str(tool), "arguments": dict(arguments), **more}, **rest} if (
            tool and not more and not rest
        ):
            if tool != "add_issue_comment":
                raise RejectedError("unsupported_profile", "operation")
            return arguments
    raise RejectedError("invalid_input", "native_input")


def _read_arguments(arguments: Any) -> tuple[str, int, bytes]:
    match arguments:
        case {"owner": str(owner), "repo": str(repo), "issue_number": int(issue), "body": str(text), **rest}:
            body = text.encode(errors="replace")
            faults = (
                rest,
                not _is_spelt_with(owner, "-", 39) or owner[0] == "-",
                not _is_spelt_with(repo, "_.-", 100) or repo in {".", ".."},
                isinstance(issue, bool) or issue not in range(1, 2_147_483_648),
                body.decode() != text or len(body) not in range(1, 8193),
            )
            if not any(faults):
                return f"{owner}/{repo}", issue, body
    raise RejectedError("invalid_input", "native_input")


def _is_spelt_with(name: str, marks: str, longest: int) -> bool:
    return (
        0 < len(name) <= longest and name.isascii() and all(each.isalnum() or each in marks for each in name)
    )
