"""What candidates and code under test hand to an oracle, and what it is checked against."""

import json
from pathlib import Path

from ambit_replay.effects.gate.checker import check
from ambit_replay.effects.gate.description import describe
from ambit_replay.effects.gate.mapping import is_accepted, project
from ambit_replay.errors import InputError
from ambit_replay.formats.oracle import Findings
from ambit_replay.oracles.kinds.command import _read_criteria
from ambit_replay.oracles.kinds.expect.assertions import Assertions, evaluate
from ambit_replay.oracles.kinds.expect.output import read_object
from ambit_replay.oracles.kinds.junit import read_junit
from ambit_replay.results.findings import encode_findings
from ambit_replay.suites.action_effect.responses import V1, contract_fault, fixed_members, read_responses
from ambit_replay.suites.agent_hooks.expectations import Expect
from ambit_replay.suites.agent_hooks.oracle import assess_output
from ambit_replay.suites.effects.report.contract import check_report
from ambit_replay.suites.effects.services.bodies import json_object
from fuzz.target import target
from tests.effects.bench import CONTEXT, native


def _as_json(*values):
    return lambda: [json.dumps(value).encode() for value in values]


def _can_be_kept(criteria):
    encode_findings(Findings(summary="", criteria=tuple(criteria)))


_JUNIT = b"""<?xml version="1.0" encoding="utf-8"?><!DOCTYPE testsuites><testsuites><testsuite>
<testcase classname="a.b.C" name="t[&#233;]"><failure message="no"><![CDATA[x]]></failure></testcase>
<testcase name="u"><skipped>why</skipped></testcase><testcase name="v" status="notrun"/><testcase/>
</testsuite></testsuites>"""


@target(lambda: [_JUNIT, _JUNIT.decode().replace("utf-8", "utf-16").encode("utf-16")], ValueError)
def junit(data, folder):
    read_junit([data], "a/b.py".__eq__)


@target(
    _as_json({"a": True, "b": "violated", "c": {"status": "met", "detail": "fine"}}),
    ValueError,
    RecursionError,
)
def criteria(data, folder):
    _can_be_kept(_read_criteria(data, ()))


_ANSWER = {"n": 1, "a.b": [{"is": "open"}, {"is": "read", "size": 3}], "note": 'say "no"'}
_EVENTS = {
    "key": "is",
    "expected": [{"name": "read", "equals": {"size": 3}}],
    "strict": False,
    "never": ["x"],
}
_ASSERTIONS = {
    "equals": {'["a.b"][1].size': 3},
    "subset": {"": {"n": 1}},
    "present": ["n"],
    "absent": ["n.x"],
    "within": {"note": {"must_contain": ["say"], "must_not_contain": ["yes"]}},
    "events": {'["a.b"]': _EVENTS},
    "by_posture": {"mode": {"values": {"one": {"present": ["n"]}}, "default": "one"}},
}


@target(_as_json(_ASSERTIONS), InputError)
def expect_assertions(data, folder):
    wanted = read_object(Path("expect.json"), Assertions, data.decode(errors="replace"))
    for answer in (_ANSWER, wanted.equals):
        _can_be_kept(evaluate(wanted, answer, {}))


_RESULTS = [
    {"status": "capabilities", "reason": "offline_snapshot"},
    {"status": "canonicalized", "reason": "supported_subset", "canonical_b64": "e30=", "sha256": "0" * 64},
    {"status": "accepted_partial", "reason": "declared_partial", "description_digest": "0" * 64}
    | {"effect_count": 1, "unresolved_count": 0},
]


@target(
    _as_json(*({"id": "a", "result": each | fixed_members(each["status"], V1)} for each in _RESULTS)),
    ValueError,
)
def action_effect_response(data, folder):
    (response,) = read_responses(data, 1)
    try:
        (contract_fault(response, "a", V1) or "").encode()
    except ValueError as error:
        raise AssertionError("only the framing may refuse") from error


_POINT = {"interception_point": "output"}
_HOOKS = {
    "interceptions": [_POINT | {"context": {"output.content": "a"}, "context_must_not_contain": ["b"]}],
    "run_outcome": "completed",
    "final_output": "a",
    "tool_not_invoked": ["b"],
    "records": [_POINT | {"present": ["a"]}],
    "identities_equal": True,
    "persisted_must_not_contain": ["b"],
}
_RUN = {
    "outcome": "completed",
    "final_output": "a",
    "tool_invocations": [{"name": "a", "args": {}}],
    "records": [_POINT | {"a": 1}],
    "identities": [{"input_identity": "a", "enforced_identity": "a"}],
    "persisted": ["a"],
}
_CONTEXT = _POINT | {
    "spec": "agent-hooks/0.1",
    "sequence": 0,
    "output": {"content": "a"},
    "agent": {"id": "a"},
}


@target(_as_json({"recorded": [_CONTEXT], "run": _RUN}))
def agent_hooks_report(data, folder):
    _can_be_kept(assess_output(Expect.model_validate(_HOOKS), data, {}).criteria)


_DESCRIPTION = describe(native(), CONTEXT, project(native(), CONTEXT)["projection"])


@target(_as_json(_DESCRIPTION))
def gate_checker(data, folder):
    if is_accepted(check(native(), CONTEXT, data.decode(errors="replace"))):
        assert json.loads(data) == _DESCRIPTION, "another description of the call was accepted"


@target(_as_json(*({"native": native(lane), "context": CONTEXT} for lane in ("sdk", "mcp"))))
def gate_call(data, folder):
    """The builder and the checker share no code, and must agree."""
    request = json_object(data) or {}
    call, context = request.get("native"), request.get("context")
    mapping = project(call, context)
    description = describe(call, context, mapping["projection"]) if is_accepted(mapping) else _DESCRIPTION
    assert is_accepted(check(call, context, json.dumps(description))) == is_accepted(mapping)


_PAGE = "https://github.com/a/b/blob/main/c"


@target(
    _as_json({"task_id": "a", "report_markdown": "b", "conclusion": "c", "citations": [f"{_PAGE}#L1-L2"]})
)
def field_report(data, folder):
    json.dumps(check_report(json_object(data), "a", [_PAGE]))
