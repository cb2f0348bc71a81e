"""What sealing adds: `run` on a conformance bundle, against a bare loop that starts the same consumer.

Run `python -m benchmarks.conformance CASES_JSON` from the repository's root, with the Bench's case file and
the Spec's `synthetic-basis.json` beside it. The bare loop uses the same Python, outside any sandbox.
"""

import ctypes
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ambit_replay
from ambit_replay.api.conformance import import_action_effect
from ambit_replay.cases.lock import built_blobs, read_case_lock
from ambit_replay.context import CommandContext

CONSUMER = Path(__file__).parents[1] / "examples" / "candidates" / "effect-consumer-python"
ROUNDS = int(os.environ.get("ROUNDS", "3"))
PR_SET_CHILD_SUBREAPER = 36


def bare_loop(python, cases):
    """As the Bench's runner does it: one process for each case, one after another."""
    variables = {"LANG": "C.UTF-8", "PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    for case in cases:
        command = [python, CONSUMER / "main.py", "--basis", case / "input" / "basis.json"]
        request = (case / "input" / "stdin").read_bytes()
        answer = subprocess.run(command, input=request, env=variables, capture_output=True, check=True)
        (expected,) = json.loads((case / "oracle" / "expect.json").read_bytes())["responses"]
        assert expected["result"].items() <= json.loads(answer.stdout)["result"].items()


def sealed_run(folder, jobs):
    """The whole command: start-up, verifying, planning, running, judging and signing."""
    command = [sys.executable, "-m", "ambit_replay", "run", folder / "bundle", "--candidate", CONSUMER]
    command += ["-o", tempfile.mkdtemp(dir=folder), "--jobs", str(jobs)]
    variables = {**os.environ, "AMBIT_REPLAY_HOME": str(folder / "home")}
    subprocess.run(command, env=variables, capture_output=True, check=True)


def processor_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def reap_orphans():
    try:
        while os.waitpid(-1, 0):
            pass
    except ChildProcessError:
        pass


def measure(work):
    began, used = time.perf_counter(), processor_seconds()
    work()
    elapsed = time.perf_counter() - began
    reap_orphans()
    return elapsed, processor_seconds() - used


def prepare(source, folder):
    """The case folders, and their Python."""
    options = ambit_replay.Options(home=folder / "home")
    names = import_action_effect(source, folder / "cases", options=options).cases
    ambit_replay.seal(folder / "cases", folder / "bundle", options=options)
    cases = [folder / "cases" / name for name in names]
    with CommandContext(options) as context:
        lock = read_case_lock(cases[0]).environment
        root = context.runtime.environments.with_bytecode(
            lock, built_blobs(cases[0]), context.runtime.sandbox
        )
    return cases, root.folder / "opt" / "env" / "bin" / "python"


def main(source):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cases, python = prepare(source, folder)
        # A sandbox's processes may outlive their parent. Adopting them keeps their time in the count.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        processors = len(os.sched_getaffinity(0))
        ways = {
            "bare loop": lambda: bare_loop(python, cases),
            "sealed, 1 job": lambda: sealed_run(folder, 1),
            f"sealed, {processors} jobs (the default)": lambda: sealed_run(folder, processors),
        }
        rounds = [[measure(work) for work in ways.values()] for _ in range(ROUNDS)]
    print(f"{len(cases)} cases, medians of {ROUNDS} rounds, load average {os.getloadavg()[0]:.1f}")
    medians = [
        [statistics.median(each) for each in zip(*way, strict=True)] for way in zip(*rounds, strict=True)
    ]
    bare_elapsed, bare_used = medians[0]
    for name, (elapsed, used) in zip(ways, medians, strict=True):
        wall, processor = (
            f"{elapsed:.2f} s ({elapsed / bare_elapsed:.2f}x)",
            f"{used:.2f} s ({used / bare_used:.2f}x)",
        )
        print(f"{name:30} elapsed {wall:18} processor {processor}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
