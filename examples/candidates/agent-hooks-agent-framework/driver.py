"""Runs any harness of the agent-hooks SDK on the script on standard input, and prints what it saw."""

import asyncio
import contextlib
import json
import sys

from agent_hooks import CompositionConfig, EnforcementMode
from agent_hooks.ctk import RecordingInterceptor, Scenario, ScriptedInterceptor, ScriptedResolver


def observe(harness, script):
    rule_lists = script.get("interceptor_scripts", [script.get("interceptor_script")])
    interceptors = [ScriptedInterceptor(rules) for rules in rule_lists]
    if interceptors:
        interceptors[0] = RecordingInterceptor(interceptors[0])
    harness.setup(
        Scenario.from_wire(script["scenario"]),
        interceptors,
        ScriptedResolver(script["approval_script"]) if script.get("approval_script") else None,
        EnforcementMode(script.get("mode", "enforce")),
        CompositionConfig.from_wire(script.get("composition")),
        script.get("identity_provider", "jcs-sha256"),
        script.get("redact_for_approval", []),
    )
    try:
        run = asyncio.run(harness.run())
    finally:
        harness.teardown()
    return {
        "recorded": interceptors[0].recorded if interceptors else [],
        "run": {
            "outcome": run.outcome.value,
            "final_output": run.final_output,
            "tool_invocations": run.tool_invocations,
            "error": run.error,
            "identities": [{"input_identity": one, "enforced_identity": two} for one, two in run.identities],
            "records": run.records,
        },
    }


def drive(harness):
    # Standard output is for the report alone, whatever the host prints.
    with contextlib.redirect_stdout(sys.stderr):
        report = observe(harness, json.load(sys.stdin.buffer))
    print(json.dumps(report))
