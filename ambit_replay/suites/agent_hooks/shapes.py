"""The shape of a host's report, and of the envelope of a context."""

import re
from collections.abc import Callable, Iterator
from typing import Any, get_args

from ambit_replay.oracles.kinds.expect.checks import mismatch
from ambit_replay.oracles.kinds.expect.values import NOTHING, joined, resolve
from ambit_replay.suites.agent_hooks.expectations import Point, RunOutcome

# What must be there, in words, and the test of it.
Rule = tuple[str, Callable[[Any], bool]]


def _matching(pattern: str) -> Rule:
    return f"text like {pattern}", lambda value: isinstance(value, str) and bool(re.fullmatch(pattern, value))


def _optional(rule: Rule) -> Rule:
    return rule[0], lambda value: value is NOTHING or rule[1](value)


_ANYTHING: Rule = ("a value", lambda value: value is not NOTHING)
_TEXT: Rule = ("a string", lambda value: isinstance(value, str))
_SOME_TEXT: Rule = ("a string that is not empty", lambda value: isinstance(value, str) and value != "")
_TEXT_OR_NULL: Rule = ("a string or null", lambda value: value is None or isinstance(value, str))
_LIST: Rule = ("a list", lambda value: isinstance(value, list))
_POINT: Rule = ("an interception point", lambda value: value in get_args(Point))

_REPORT: dict[str, Rule] = {
    "recorded": _LIST,
    "run.outcome": ("a run outcome", lambda value: value in get_args(RunOutcome)),
    "run.error": _optional(_TEXT_OR_NULL),
    "run.tool_invocations": _optional(_LIST),
    "run.identities": _optional(_LIST),
    "run.records": _optional(_LIST),
}
_ITEMS: dict[str, dict[str, Rule]] = {
    "recorded": {"interception_point": _POINT},
    "run.tool_invocations": {"name": _TEXT, "args": _ANYTHING},
    "run.identities": {"input_identity": _TEXT_OR_NULL, "enforced_identity": _TEXT_OR_NULL},
    "run.records": {"interception_point": _POINT},
}
_ENVELOPE: dict[str, Rule] = {
    "spec": _matching(r"agent-hooks/[0-9]+\.[0-9]+"),
    "timestamp": _TEXT,
    "sequence": ("an integer from 0", lambda value: is_sequence_number(value) and value >= 0),
    "agent.id": _SOME_TEXT,
    "agent.framework": _matching("[a-z0-9_-]+"),
    "session.id": _SOME_TEXT,
    "target": _ANYTHING,
}
_TOOL_CALL = ("tool_call.id", "tool_call.name", "tool_call.args")
_MEMBERS_AT = {
    "agent_startup": ("agent_init.tools_registered",),
    "input": ("input.content", "input.role"),
    "pre_model_call": ("model.id", "messages"),
    "post_model_call": ("model.id", "response.content", "response.tool_calls", "response.finish_reason"),
    "pre_tool_call": _TOOL_CALL,
    "post_tool_call": (*_TOOL_CALL, "tool_result.value", "tool_result.is_error"),
    "output": ("output.content",),
    "agent_shutdown": ("summary.reason",),
}


def is_sequence_number(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63


def report_fault(report: Any) -> str | None:
    """Say how a host's report is malformed, if it is."""
    if fault := next(_faults(report, "", _REPORT), None):
        return fault
    for path, rules in _ITEMS.items():
        items = resolve(report, path)
        for index, item in enumerate(() if items is NOTHING else items):
            if fault := next(_faults(item, f"{path}[{index}]", rules), None):
                return fault
    return None


def envelope_fault(context: dict[str, Any], at: str) -> str:
    """Say how a context's envelope is malformed, or return an empty text."""
    members = dict.fromkeys(_MEMBERS_AT[context["interception_point"]], _ANYTHING)
    return "; ".join(_faults(context, at, _ENVELOPE | members))


def _faults(value: Any, at: str, rules: dict[str, Rule]) -> Iterator[str]:
    for path, (expected, fits) in rules.items():
        if not fits(got := resolve(value, path)):
            yield mismatch(joined(at, path), expected, got)
