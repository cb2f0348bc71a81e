"""What a consumer may print, whatever the case: the runner's framing, and the contract's shapes of result."""

import base64
import hashlib
import re
from decimal import Decimal
from typing import Any, Literal

from ambit_replay.formats.document import MAX_SAFE_INTEGER
from ambit_replay.formats.strict_json import load_strict_json
from ambit_replay.oracles.kinds.expect.checks import mismatch
from ambit_replay.oracles.kinds.expect.values import NOTHING, compact, depth, same, shown

Contract = Literal["offline-consumer-v1", "offline-consumer-v1.1"]
V1: Contract = "offline-consumer-v1"
WIRE_VERSION = "0.1.0-draft.1"
PROFILE = f"https://example.org/profiles/refund/{WIRE_VERSION}"

REASONS = {
    "capabilities": ["offline_snapshot"],
    "canonicalized": ["supported_subset"],
    "accepted_partial": ["declared_partial"],
    "invalid_input": ["transport", "syntax", "structure", "references"],
    "unsupported_profile": [
        "numeric_domain",
        "spec_version",
        "critical_extension",
        "profile",
        "evidence_scope",
    ],
    "untrusted_evidence": ["profile_binding", "artifact_binding", "applicability", "effect_projection"],
    "evaluation_failure": ["limit_exceeded", "internal_error"],
}
_CAPABILITIES = {
    "spec_version": WIRE_VERSION,
    "profile": PROFILE,
    "numeric_domain": "safe_integer_tokens_only",
    "acceptance_cache": False,
}
_VARYING_MEMBERS = {
    "canonicalized": ("canonical_b64", "sha256"),
    "accepted_partial": ("description_digest", "effect_count", "unresolved_count"),
}


def read_responses(stdout: bytes, count: int) -> list[dict[str, Any]]:
    """Parse a consumer's output.

    Raises `ValueError` unless it is exactly `count` lines, each an object that any parser reads alike.
    """
    lines = stdout.removesuffix(b"\n").split(b"\n") if stdout else []
    if len(lines) != count:
        raise ValueError(mismatch("the number of lines", str(count), len(lines)))
    if b"\r" in stdout:
        raise ValueError("it has a carriage return")
    return [_response(line) for line in lines]


def _response(line: bytes) -> dict[str, Any]:
    try:
        response = load_strict_json(line, parse_int=_safe_integer, parse_float=_safe_integer)
    except RecursionError:
        response = None
    if not isinstance(response, dict) or depth(response) > 2:
        raise ValueError("a line is not an object of at most two levels")
    if _has_array(response):
        raise ValueError("it has an array")
    try:
        compact(response).encode()
    except UnicodeEncodeError:
        raise ValueError("a string has an unpaired surrogate") from None
    return response


def _has_array(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and any(map(_has_array, value.values())))


def _safe_integer(token: str) -> int:
    """Parse an integer. `1.0` is one, but not a fraction so near that a double would round to it."""
    try:
        number = Decimal(token)
        if number.copy_abs() <= MAX_SAFE_INTEGER and number == number.to_integral_value():
            return int(number)
    except ArithmeticError:
        pass
    raise ValueError(f"{token[:40]} is not a safe integer")


def members_of(status: str, contract: Contract) -> tuple[str, ...]:
    """List the fields that a result of this status has."""
    return ("status", "reason", *fixed_members(status, contract), *_VARYING_MEMBERS.get(status, ()))


def contract_fault(response: dict[str, Any], request_id: str | None, contract: Contract) -> str | None:
    """Say how a response breaks the contract, if it does."""
    result = response.get("result")
    if response.keys() != {"id", "result"} or not isinstance(result, dict):
        return mismatch("the response", "exactly an id and a result", response)
    if not same(request_id, response["id"]):
        return mismatch("id", shown(request_id), response["id"])
    status, reason = result.get("status", NOTHING), result.get("reason", NOTHING)
    if not isinstance(status, str) or status not in REASONS:
        return mismatch("result.status", f"one of {shown(list(REASONS))}", status)
    if reason not in REASONS[status]:
        return mismatch("result.reason", f"one of {shown(REASONS[status])}", reason)
    if result.keys() != set(members := members_of(status, contract)):
        return mismatch("the members of result", shown(sorted(members)), sorted(result))
    return value_fault(result, contract)


def value_fault(result: dict[str, Any], contract: Contract) -> str | None:
    """Describe the first value that no result of its status may have. Fields may be missing."""
    for name, value in fixed_members(result["status"], contract).items():
        if not same(value, result.get(name, value)):
            return mismatch(f"result.{name}", shown(value), result[name])
    for name in _VARYING_MEMBERS.get(result["status"], ()):
        if name in result and (expected := _unmet_form(name, result)):
            return mismatch(f"result.{name}", expected, result[name])
    return None


def fixed_members(status: str, contract: Contract) -> dict[str, Any]:
    """Return the fields whose values the contract fixes for this status."""
    fixed: dict[str, Any] = {"authority": "not_evaluated"}
    if status == "capabilities":
        fixed |= _CAPABILITIES | ({} if contract == V1 else {"contract": contract})
    return fixed


def _unmet_form(name: str, result: dict[str, Any]) -> str | None:
    value = result[name]
    if name.endswith("_count"):
        return None if type(value) is int and value >= 0 else "a count"
    if name == "canonical_b64":
        return "padded base64" if decode_base64(value) is None else None
    if name == "sha256" and "canonical_b64" in result:
        actual = hashlib.sha256(decode_base64(result["canonical_b64"]) or b"").hexdigest()
        return None if value == actual else f"the digest of canonical_b64, {actual}"
    return None if isinstance(value, str) and re.fullmatch("[0-9a-f]{64}", value) else "a SHA-256 in hex"


def decode_base64(text: Any) -> bytes | None:
    """Decode base64, or return None unless encoding it again gives the same text."""
    try:
        data = base64.b64decode(text)
    except (TypeError, ValueError):
        return None
    return data if base64.b64encode(data).decode() == text else None
