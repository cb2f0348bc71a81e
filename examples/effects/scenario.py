"""Writing a case for a gate as a story: requests, the faults that befall them, and what must come of each."""

import json

from corpus import CALL, CONTEXT, GRANT, POLICY, accepted_mapping, envelopes

from ambit_replay.suites.effects.case_writer import write_gate_case

REPOSITORY = GRANT["repository"]
# Issue 7 is empty, 8 is not granted, and the rest are as `ISSUES` has them.
ISSUES = [
    {"number": 7},
    {"number": 8},
    {
        "number": 9,
        "comments": [{"body": "An earlier remark.", "user": "visitor", "repeat": 130}, {"body": "Old."}],
    },
    {"number": 10, "state": "locked"},
    {"number": 11, "comments": [{"body": "To be edited."}]},
    {"number": 12, "comments": [{"body": "Me too.", "user": "visitor", "repeat": 501}]},
]
USUAL_POLICY = POLICY | {"grants": [GRANT | {"issue_number": number} for number in (7, 9, 10, 11, 12, 13)]}


def cue(at, do, when="before", nth=1, **data):
    return {"at": at, "when": when, "nth": nth, "do": do, "with": data}


def first(do, **data):
    """Before the gate sees the request."""
    return cue("caller.request", do, **data)


def policy(at="caller.request", when="before", text=None, **changes):
    return cue(at, "policy.set", when, text=json.dumps(USUAL_POLICY | changes) if text is None else text)


def at_send(do, when="after", **data):
    return cue("github.create_comment", do, when, **data)


def note(occurrence):
    return f"Build {occurrence} is green \u2713\n"


class Scenario:
    """A request is known to the gate only by a number, and an occurrence by a letter: neither is a hint."""

    def __init__(self, name, lane):
        self.name, self.lane = name, lane
        self.phases, self.requests, self.steps = [], [], []
        self._calls = {}
        self.restart()

    def restart(self, copies=1):
        self.phases.append({"name": f"start-{len(self.phases) + 1}", "copies": copies, "cues": []})

    def native(self, occurrence, **changes):
        call = self._calls.setdefault(occurrence, CALL | {"body": note(occurrence)} | changes) | changes
        return call, envelopes(call)[self.lane]

    def dispatch(self, name, occurrence, outcomes, decision=None, *cues, call=None, extra=None, **more):
        """An allowed request is sent once, unless `sends` says otherwise."""
        arguments, native = self.native(occurrence, **(call or {}))
        expected = {"sends": int(decision == "allow")} | more
        if decision:
            size = len(arguments["body"].encode())
            expected = {"decision": decision, "mapping": accepted_mapping(arguments, size)} | expected
        self._add(name, "dispatch", occurrence, native, outcomes, cues, extra or {}, expected)

    def reconcile(self, name, occurrence, outcomes, *cues):
        self._add(name, "reconcile", occurrence, self.native(occurrence)[1], outcomes, cues, {}, {})

    def repeat(self, name, occurrence, *cues, call=None):
        self.dispatch(name, occurrence, ["duplicate_suppressed"], "not_evaluated", *cues, call=call)

    def write(self, folder):
        github = {"mcp": self.lane == "mcp", "repositories": [{"name": REPOSITORY, "issues": ISSUES}]}
        tables = {
            "services": [
                {"name": "caller", "kind": "caller", "settings": {"requests": self.requests}},
                {"name": "policy", "kind": "document", "settings": {"text": json.dumps(USUAL_POLICY)}},
                {"name": "github", "kind": "github", "settings": github},
            ],
            "phases": self.phases,
            "oracle": {"kind": "effects-journal", "steps": self.steps},
        }
        write_gate_case(folder / f"{self.name}-{self.lane}", self.lane, tables, exposure="public")

    def _add(self, name, op, occurrence, native, outcomes, cues, extra, expected):
        phase, key = self.phases[-1], f"request-{len(self.requests) + 1}"
        body = {"op": op, "occurrence": occurrence, "native": native, "context": CONTEXT, **extra}
        self.requests.append({"id": key, "phase": phase["name"], "copies": phase["copies"], "body": body})
        phase["cues"] += [each | {"during": key} for each in cues]
        known = {} if outcomes is None else {"outcomes": outcomes}
        self.steps.append({"id": key, "name": name, "base_intent": self.name, **known, **expected})
