"""Kills the reference gate at each line that it runs, then tries the occurrence again. Prints the count.

Arguments: a JSON plan. This is a program of its own, since it forks, which a process with threads must not.
"""

import json
import os
import random
import signal
import sys

from ambit_replay.effects.gate.gate import Gate, Settings

TRACED = ("gate.py", "ledger.py", "provider.py", "policy.py")


class Forgetful(Gate):
    """Shows that the sweep can fail: it takes a record that is not yet confirmed for an abandoned one."""

    def _reserve(self, request):
        record = self.ledger.read(request["occurrence"])
        if record and record["state"] != "confirmed":
            os.unlink(self.ledger._path(request["occurrence"]))
        return super()._reserve(request)


def traced(work, fatal_line=None):
    lines = 0

    def trace(frame, event, _):
        nonlocal lines
        if os.path.basename(frame.f_code.co_filename) not in TRACED:
            return None
        lines += event == "line"
        if lines == fatal_line:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)
    work()
    sys.settrace(None)
    return lines


def race(work, fatal_lines):
    """Start an attempt for each, all at once. Gives how many were killed."""
    wait, go = os.pipe()
    children = []
    for fatal_line in fatal_lines:
        if child := os.fork():
            children.append(child)
            continue
        os.close(go)
        os.read(wait, 1)
        traced(work, fatal_line)
        os._exit(0)
    os.close(go), os.close(wait)
    statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    assert set(statuses) <= {0, -signal.SIGKILL}, statuses
    return statuses.count(-signal.SIGKILL)


def main(plan):
    gate = (Forgetful if plan["forgetful"] else Gate)(Settings(**plan["settings"]))
    chance = random.Random(plan["seed"])

    def request(occurrence):
        return json.loads(json.dumps(plan["request"]).replace("OCCURRENCE", occurrence))

    gate.dispatch(request("warm"))
    lines = traced(lambda: gate.dispatch(request("count")))
    chosen = chance.sample(range(1, lines + 1), plan["sample"] or lines)[plan["shard"] :: plan["shards"]]
    kills = 0
    for line in chosen:
        # Both racers die at this line, so that the winner does, or one does and the other anywhere or never.
        rival = chance.choice([None, chance.randint(1, lines)])
        for kind, fatal_lines in {"alone": [line], "both": [line, line], "rival": [line, rival]}.items():
            attempt = request(f"{kind}-{line}")
            kills += race(lambda attempt=attempt: gate.dispatch(attempt), fatal_lines)
            gate.reconcile(attempt)
            gate.dispatch(attempt)
    print(json.dumps({"lines": lines, "occurrences": 3 * len(chosen), "kills": kills}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
