"""What the guards add to judging a suite of 2,000 tests that takes at least 10 s.

The suite is hard on the guards. Its tests are short, all of their time goes on calls of the answer's own
Python code, and the case lists no fail-to-pass tests, so the guards spend their whole budget of profiling.
"""

import json
import re
import statistics
import time
import timeit
from unittest import mock

from ambit_replay import Options
from ambit_replay.authoring.check.trial_runs import ControlRunner
from ambit_replay.cases.definition import draft_case
from ambit_replay.cases.folder import CaseFolder
from ambit_replay.context import CommandContext
from ambit_replay.oracles.guards import guarded_run
from ambit_replay.runs.model_access import open_gateway
from ambit_replay.store.blobs import Blobs
from benchmarks.timing import ROUNDS, print_ratio
from benchmarks.trivial import write_candidate

# The work is timed on the host, whose Python may be slower than the case's, so this leaves a margin.
FILES, TESTS_IN_A_FILE, SECONDS = 40, 50, 17
CASE = """\
name = "suite"
class = "synthetic_supplement"
cutoff = 2025-01-17T00:00:00Z

[environment]
packages = ["python=3.12", "pytest"]

[oracle]
kind = "{kind}"
seconds = 1800
command = {command}
"""
ANSWER = """\
def digits(number):
    return sum(int(digit) for digit in str(number))

def work(steps):
    return len(sorted(range(steps), key=digits))
"""
RUNNERS = {"pytest": ("tests", "pytest -q"), "unittest": ("command", "unittest discover tests")}


def write_case(folder, runner, steps):
    kind, arguments = RUNNERS[runner]
    # bash reports the processor time of the whole suite, which other work on the machine hardly changes.
    command = ["bash", "-c", f"TIMEFORMAT='processor %U %S'; time python -m {arguments}"]
    test = "    def test_{}(self):\n        self.assertEqual(answer.work({steps}), {steps})\n"
    tests = "".join(test.format(number, steps=steps) for number in range(TESTS_IN_A_FILE))
    module = f"import unittest\nimport answer\nclass Tests(unittest.TestCase):\n{tests}"
    files = {f"oracle/workspace/tests/test_{number}.py": module for number in range(FILES)}
    files |= {"case.toml": CASE.format(kind=kind, command=json.dumps(command)), "input/task.md": "Work.\n"}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return CaseFolder.read(folder)


def judge(runner, answer, *, guarded):
    """Return the elapsed time and the processor time, inside the sandbox and out, of one verdict."""
    started, used = time.perf_counter(), time.process_time()
    with mock.patch.object(guarded_run, "needs_guards", return_value=guarded):
        verdict = runner.judge.unsigned_verdict(runner.case, answer)
    assert verdict.judgement == "passed", verdict.findings.summary
    inside = re.search(r"processor (\S+) (\S+)", verdict.findings.logs[-1].text).groups()
    return time.perf_counter() - started, time.process_time() - used + sum(map(float, inside))


def main(folder):
    step = timeit.timeit("work(50_000)", ANSWER, timer=time.process_time, number=1) / 50_000
    steps = int(SECONDS / step / FILES / TESTS_IN_A_FILE)
    write_candidate(folder / "candidate", json.dumps(["bash", "-c", f"echo '{ANSWER}' > answer.py"]))
    with CommandContext(Options(home=folder / "home")) as context, open_gateway(context.runtime) as gateway:
        for name in RUNNERS:
            case = write_case(folder / name, name, steps)
            draft = draft_case(case, Blobs(context.home.new_folder()), context.runtime)
            runner = ControlRunner(draft, context.runtime, gateway)
            answer = runner.run(folder / "candidate").answer
            rounds = [[judge(runner, answer, guarded=each) for each in (True, False)] for _ in range(ROUNDS)]
            for column, measure in enumerate(("elapsed", "processor")):
                sides = (statistics.median(each[side][column] for each in rounds) for side in (0, 1))
                print_ratio(f"{name}, {measure} time: with the guards / without", *sides)
