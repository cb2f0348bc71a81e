"""Whose fault a provider's error is."""

import re
from typing import Any

from ambit_replay.formats.tape import Cause
from ambit_replay.gateway.dialects.json_access import member, objects, string

_QUOTA_CODE = re.compile(
    r"insufficient_quota|billing_\w+|credit_balance_exhausted|\w+_(spend|usage)_limit_(exceeded|reached)"
)
# Some providers give these as a plain 400. They are anchored, since other errors quote the request.
_KEY_MESSAGE = re.compile(
    r"This organization has been disabled|anthropic-workspace-id is required"
    r"|Incorrect API key provided|API key not valid|Please pass a valid API key"
)
_QUOTA_MESSAGE = re.compile(
    r"Your credit balance is too low|You have reached your specified .{0,20}usage limit"
)
_OWN_CODE = re.compile(
    r"invalid_(?!api_key).*|.*_policy(_violation)?|(unsupported_|empty_)?image_.*|context_length_exceeded"
    r"|content_filter|exceed_context_size_error|request_too_large|BadRequestError|400"
)
_RATE_LIMIT_CODES = {"rate_limit_exceeded", "rate_limit_error", "slow_down", "429"}
_SERVER_ERROR_CODES = {"server_error", "api_error", "500"}


class FaultError(Exception):
    """The run cannot go on. `detail` is for the operator, and holds no credential."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause
        self.detail = detail


def cause_of_status(status: int, body: Any, proven: bool) -> Cause | None:
    """None if the request is to blame. `proven` says that this upstream has answered this run before."""
    # Gemini's compatible endpoint puts its error in a list.
    body = next(iter(objects(body)), body)
    error = member(body, "error") or body
    codes, message = _codes(error), string(error) or string(member(error, "message"))
    if status == 401 or (status == 400 and _KEY_MESSAGE.match(message)):
        return "bad_key"
    if status == 402 or any(map(_QUOTA_CODE.fullmatch, codes)) or _QUOTA_MESSAGE.match(message):
        return "quota"
    if status == 429:
        # OpenAI's answer to one request that is larger than a whole minute's allowance.
        return None if message.startswith("Request too large") else "rate_limit"
    if status in (403, 404, 405) and not proven and "model" not in f"{codes} {message}".lower():
        return "bad_key" if status == 403 else "bad_address"
    return None if 400 <= status < 500 and status not in (407, 408, 409) else "outage"


def cause_of_error(error: Any) -> Cause | None:
    """The same for an error inside a response that began well."""
    codes = _codes(error)
    if any(map(_QUOTA_CODE.fullmatch, codes)):
        return "quota"
    return None if any(_OWN_CODE.fullmatch(code) for code in codes) else "outage"


def status_of_error(error: Any) -> int | None:
    """The status that a stream's error stands for, if trying again may help."""
    if cause_of_error(error) != "outage":
        return None
    codes = _codes(error)
    return 429 if codes & _RATE_LIMIT_CODES else 500 if codes & _SERVER_ERROR_CODES else 503


def _codes(error: Any) -> set[str]:
    return {str(member(error, *path)) for path in (["type"], ["code"], ["details", "error_code"])}
