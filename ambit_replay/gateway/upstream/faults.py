"""Decides whose fault a provider's error is.

Errors quote the request, which a candidate writes. So a pattern that can end a run matches a code, or the
start of a message, unless the status has already shown that the fault is the provider's.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ambit_replay.formats.tape import Cause
from ambit_replay.gateway.dialects.json_access import member, objects, string
from ambit_replay.gateway.upstream.retry_policy import LONGEST_WAIT, requested_wait

_KEY_CODE = re.compile(
    r"invalid_api_key|authentication_error|UNAUTHENTICATED|FAILED_PRECONDITION|account_\w+"
)
_KEY_MESSAGE = re.compile(
    r"This organization has been disabled|anthropic-workspace-id is required|Incorrect API key provided"
    r"|API key (not valid|expired)|Please pass a valid API key|Your organization must be verified"
)
_QUOTA_CODE = re.compile(
    r"insufficient_(quota|balance)|billing_\w+|credit_balance_exhausted|budget_exceeded"
    r"|(\w+_)?(spend|usage)_limit_(exceeded|reached)"
)
_QUOTA_MESSAGE = re.compile(
    r"Your credit balance is too low|You have reached your specified .{0,20}usage limit|Key limit exceeded"
)
# Some providers and proxies report a limit with a 400 or a 403, in words and with no code of its own.
_SPENT_MESSAGE = re.compile(
    r"(you(r| have|'ve)? )?((exceeded|reached|hit) (your|the) )?(current )?(daily|monthly) [\w ]{0,30}"
    r"(limit|quota|allowance|budget)|you exceeded your current quota|(quota|budget) (has been )?exceeded"
    r"|insufficient (account )?(balance|credit|fund|quota)",
    re.IGNORECASE,
)
_SPENT_WORD = re.compile(r"quota|credit|balance|billing|spend|\b(daily|monthly|per day)\b", re.IGNORECASE)
_BUSY_MESSAGE = re.compile(r"rate limit (reached|exceeded)|too many requests", re.IGNORECASE)
_DAILY_LIMIT = re.compile(r"per[ _-]?(day|month)|\b(daily|monthly|TPD|RPD)\b", re.IGNORECASE)
_RATE_LIMIT_CODE = re.compile(
    r"rate_limit_(exceeded|error)|slow_down|RESOURCE_EXHAUSTED|ThrottlingException|resource_unavailable"
    r"|(service_tier_)?capacity_exceeded"
)
_OUTAGE_CODE = re.compile(r"overloaded_error|server_is_overloaded|service_unavailable|UNAVAILABLE")
_MODEL_CODE = re.compile(r"model_(not_found|decommissioned|not_available)|invalid_model|DeploymentNotFound")
_MODEL_MESSAGE = re.compile(
    r"(the )?models?\b.{0,160}\b(not found|not exist)|model: \S+$|.{0,160} is not a valid model"
    r"|.{0,40}\b(invalid|unknown|no such) model\b",
    re.IGNORECASE,
)
_REQUEST_CODE = re.compile(
    r"invalid_(?!api_key).*|.*_policy(_violation)?|(unsupported_|empty_)?image_.*|context_length_exceeded"
    r"|content_filter|exceed_context_size_error|request_too_large|BadRequestError|INVALID_ARGUMENT"
)
_MODERATION = re.compile(r"flagged|moderation|guardrail|content.(policy|filter)", re.IGNORECASE)
_OVERSIZED = re.compile(r"Request too large(?:.*Requested:? (\d{1,12}))?")
# Today's models take a prompt of this many tokens, so only the operator's account is in its way.
_ORDINARY_PROMPT = 200_000
# Groq's status for a service tier that has no capacity.
_NO_CAPACITY = 498


class FaultError(Exception):
    """The run cannot go on. `detail` is for the operator, and holds no credential."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause
        self.detail = detail


@dataclass(frozen=True)
class Diagnosis:
    """What an error says of itself. With no `cause`, the request is to blame."""

    cause: Cause | None
    # The seconds to wait at least before a retry, or None if a retry cannot help.
    retry_after: float | None = None
    # The provider turned down one model or endpoint, which says nothing yet of any other.
    is_local: bool = False


def diagnose(status: int, body: Any, headers: Mapping[str, str]) -> Diagnosis:
    """Find the cause of an error, and whether to retry it as the official clients would."""
    # Gemini's compatible endpoint puts its error in a list.
    body = next(iter(objects(body)), body)
    error = member(body, "error") or body
    wait, should_retry = requested_wait(headers, error), headers.get("x-should-retry")
    cause = _cause(status, error, wait, has_header="retry-after" in headers)
    if should_retry == "true" and cause not in ("quota", "rate_limit"):
        cause = "outage"
    if cause not in ("outage", "rate_limit"):
        is_local = cause in ("unknown_model", "bad_address") or (cause, status) == ("bad_key", 403)
        return Diagnosis(cause, is_local=is_local)
    is_retried = should_retry != "false" and (wait or 0) <= LONGEST_WAIT
    return Diagnosis(cause, (wait or 0) if is_retried else None)


def status_of_error(error: Any) -> int:
    """Give the status that an error stands for, when it comes inside a response that began with a 200."""
    for code in _codes(error):
        if re.fullmatch(r"[45]\d\d", code, re.ASCII):
            return int(code)
    if _has_code(error, _REQUEST_CODE):
        return 400
    if _has_code(error, _RATE_LIMIT_CODE):
        return 429
    return 500 if {"server_error", "api_error"} & set(_codes(error)) else 503


def message_of(error: Any) -> str:
    """Return the message of a provider's error."""
    return string(error) or string(member(error, "message"))


def _cause(status: int, error: Any, wait: float | None, *, has_header: bool) -> Cause | None:
    message = message_of(error)
    if _has_code(error, _QUOTA_CODE) or _QUOTA_MESSAGE.match(message) or (status == 402 and wait is None):
        return "quota"
    if status == 401 or _has_code(error, _KEY_CODE) or _KEY_MESSAGE.match(message):
        return "bad_key"
    is_busy = _has_code(error, _RATE_LIMIT_CODE) or _BUSY_MESSAGE.match(message)
    if status in (402, 429, _NO_CAPACITY) or is_busy:
        return _cause_of_limit(error, wait, has_header=has_header)
    if _SPENT_MESSAGE.match(message):
        return "quota"
    if _has_code(error, _MODEL_CODE) or (status < 500 and _MODEL_MESSAGE.match(message)):
        return "unknown_model"
    if status == 403:
        said = f"{_codes(error)} {message}"
        return None if _MODERATION.search(said) else "quota" if _SPENT_WORD.search(said) else "bad_key"
    if status in (404, 405, 501):
        return "bad_address"
    is_outage = status >= 500 or status in (407, 408, 409, 424, 499) or _has_code(error, _OUTAGE_CODE)
    return "outage" if is_outage else None


def _cause_of_limit(error: Any, wait: float | None, *, has_header: bool) -> Cause | None:
    # One request that is larger than a whole minute's allowance can never get through.
    if oversized := _OVERSIZED.match(message_of(error)):
        return "quota" if oversized[1] and int(oversized[1]) <= _ORDINARY_PROMPT else None
    # Gemini suggests a wait of under a minute even when the day's allowance is spent.
    is_for_the_day = not has_header and _DAILY_LIMIT.search(json.dumps(error))
    return "quota" if is_for_the_day or (wait or 0) > LONGEST_WAIT else "rate_limit"


def _codes(error: Any) -> list[str]:
    return [str(member(error, *path)) for path in (["code"], ["type"], ["status"], ["details", "error_code"])]


def _has_code(error: Any, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, _codes(error)))
