"""Whose fault a provider's error is."""

import re
from typing import Any

from ambit_replay.formats.tape import Cause
from ambit_replay.gateway.routes import member, string

_QUOTA_CODES = {"insufficient_quota", "billing_error", "billing_hard_limit_reached", "billing_not_active"}
# Anthropic gives these as a plain 400. They are anchored, since other errors quote the request.
_QUOTA_MESSAGE = re.compile(
    r"Your credit balance is too low|You have reached your specified .{0,20}usage limit"
)
_OWN_CODE = re.compile(
    r"invalid_(?!api_key).*|.*_policy(_violation)?|(unsupported_|empty_)?image_.*|context_length_exceeded"
    r"|content_filter|exceed_context_size_error|request_too_large|BadRequestError|400"
)


class FaultError(Exception):
    """The run cannot go on. `detail` is for the operator, and holds no credential."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause
        self.detail = detail


def cause_of_status(status: int, body: Any, proven: bool) -> Cause | None:
    """None if the request is to blame. `proven` says that this upstream has answered this run before."""
    error = member(body, "error") or body
    codes, message = _codes(error), string(error) or string(member(error, "message"))
    if status == 401:
        return "bad_key"
    if status == 402 or codes & _QUOTA_CODES or _QUOTA_MESSAGE.match(message):
        return "quota"
    if status == 429:
        # OpenAI's answer to one request that is larger than a whole minute's allowance.
        return None if message.startswith("Request too large") else "rate_limit"
    if status in (403, 404, 405) and not proven and "model" not in f"{codes} {message}".lower():
        return "bad_key" if status == 403 else "outage"
    return None if 400 <= status < 500 and status not in (407, 408, 409) else "outage"


def cause_of_error(error: Any) -> Cause | None:
    """The same for an error inside a response that began well."""
    codes = _codes(error)
    if codes & _QUOTA_CODES:
        return "quota"
    return None if any(_OWN_CODE.fullmatch(code) for code in codes) else "outage"


def _codes(error: Any) -> set[str]:
    return {str(member(error, name)) for name in ("type", "code")}
