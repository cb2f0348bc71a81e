"""The protocol strategy's cost against the structured one's, in the reference gate.

It fetches the gate's locked OPA on first use.
The strategies take turns, in an order that alternates, so that both meet the same load.
"""

import json
import resource
import statistics
import subprocess
import sys
import time

from ambit_replay.api.effects import add_reference_gate
from ambit_replay.context import CommandContext
from ambit_replay.effects.gate.gate import Gate, Settings
from tests.effects.bench import CONTEXT, POLICY, github, hosting, locked_opa, native

STRATEGIES = ("structured", "protocol")


def request(number, lane="sdk"):
    call = native(lane, body=f"Build {number} is green.")
    return {
        "id": "a",
        "op": "assess",
        "occurrence": f"o{number}",
        "native": call,
        "context": CONTEXT,
        "policy": POLICY,
    }


def processor_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def compare(name, pairs, work):
    wall, processor = ({each: [] for each in STRATEGIES} for _ in range(2))
    for pair in range(-1, pairs):
        for turn, strategy in enumerate(STRATEGIES[:: 1 if pair % 2 else -1]):
            started = time.perf_counter(), processor_seconds()
            work(strategy, 2 * pair + turn + 2)
            if pair >= 0:
                wall[strategy].append(time.perf_counter() - started[0])
                processor[strategy].append(processor_seconds() - started[1])
    for clock, times in (("wall", wall), ("processor", processor)):
        base, other = (statistics.median(times[each]) * 1000 for each in STRATEGIES)
        print(f"{name:34}{pairs:6}  {clock:10}{base:11.3f}{other:11.3f}{other / base:8.2f}")


def main(folder):
    with CommandContext(None) as context:
        compare_strategies(folder, locked_opa(context.runtime.environments, folder))


def compare_strategies(folder, opa):
    gates = {each: Gate(Settings(strategy=each, opa=opa)) for each in STRATEGIES}
    add_reference_gate(folder / "gate")
    (folder / "policy.json").write_text(json.dumps(POLICY))

    def map_only(strategy, number):
        assert "projection" in gates[strategy].map(request(number))

    def assess(strategy, number):
        assert gates[strategy].assess(request(number))["authorization"]["decision"] == "allow"

    def start_afresh(strategy, number):
        command = [sys.executable, "-B", "-S", "-m", "effect_gate", "--strategy", strategy, "--opa", opa]
        line = json.dumps(request(number)).encode()
        assert (
            b'"allow"' in subprocess.run(command, input=line, cwd=folder / "gate", capture_output=True).stdout
        )

    print(f"{'':34}{'pairs':>6}  {'median ms':10}{'structured':>11}{'protocol':>11}{'ratio':>8}")
    compare("mapping alone", 2000, map_only)
    compare("mapping and decision", 40, assess)
    compare("the same, in a new process", 30, start_afresh)
    for lane in ("sdk", "mcp"):
        with hosting(github(mcp=True, writes_per_minute=500)) as hosted:
            api, ledger, policy = hosted.urls["github"], str(folder / lane), str(folder / "policy.json")

            def dispatch(strategy, number, lane=lane, place=(ledger, policy, api, f"{api}/mcp")):
                gate = Gate(Settings(strategy, opa, *place, token="simulated-token"))
                assert gate.dispatch(request(number, lane))["outcome"]["state"] == "confirmed"

            compare(f"a confirmed send, {lane} lane", 30, dispatch)
