"""Authorisation by OPA, started afresh for each decision. No failure here is ever an allow or a deny."""

import json
import os
import subprocess
from typing import Any

from .mapping import Json
from .transport import TransportError, fetch, parse

_RULES = os.path.join(os.path.dirname(os.path.abspath(__file__)), "policy.rego")
_MAX_INPUT_BYTES = 256 * 1024
_MAX_OUTPUT_BYTES = 64 * 1024
# OPA lives for one small decision, so more threads and a collector would only slow it.
_OPA_VARIABLES = {"GOGC": "off", "GOMAXPROCS": "1"}
_DECISIONS = ("allow", "deny", "review", "evaluation_failure")


def failure(reason: str) -> Json:
    return {"decision": "evaluation_failure", "reason": reason}


def read_policy(source: str, seconds: float) -> Any:
    """The policy as it is now, from a file or an address. Raises `OSError` or `ValueError`."""
    if source.startswith(("http://", "https://")):
        reply = fetch("GET", source, seconds=seconds)
        if reply.status != 200:
            raise TransportError(f"status {reply.status}")
        data = reply.body
    else:
        with open(source, "rb") as file:
            data = file.read(_MAX_INPUT_BYTES + 1)
    if len(data) > _MAX_INPUT_BYTES:
        raise ValueError("the policy is too large")
    return parse(data)


def decide(projection: Any, principal: Any, policy: Any, *, opa: str, seconds: float) -> Json:
    question = json.dumps({"projection": projection, "context": {"principal": principal}, "policy": policy})
    if len(question) > _MAX_INPUT_BYTES:
        return failure("invalid_policy")
    command = [opa, "eval", "--format=raw", "--stdin-input", "--data", _RULES, "data.comment_gate.decision"]
    try:
        done = subprocess.run(
            command, input=question.encode(), capture_output=True, timeout=seconds, env=_OPA_VARIABLES
        )
    except subprocess.TimeoutExpired:
        return failure("opa_timeout")
    except OSError:
        return failure("opa_unavailable")
    answer = failure("opa_error") if done.returncode else _read_answer(done.stdout)
    if answer["decision"] != "evaluation_failure":
        answer["policy_revision"] = policy["revision"]
    return answer


def _read_answer(output: bytes) -> Json:
    if len(output) > _MAX_OUTPUT_BYTES:
        return failure("opa_output_limit")
    if not output.strip():
        return failure("undefined_decision")
    try:
        answer = parse(output)
    except ValueError:
        answer = None
    match answer:
        case {"decision": str(decision), "reason": str(reason)} if decision in _DECISIONS:
            return {"decision": decision, "reason": reason}
    return failure("malformed_opa_output")
