"""The peak memory of `run` and `verify` for a plan of 50,000 runs, against one of 5,000.

Every run is real, and as cheap as a run can be: the candidate is `true`, and the oracle starts no sandbox.
"""

import os
import shutil

from benchmarks.timing import command, print_ratio
from benchmarks.trivial import write_candidate

CASES, LONG = 100, int(os.environ.get("RUNS", "50000"))
SHORT = LONG // 10
CASE = """\
name = "case-{number}"
class = "synthetic_supplement"
cutoff = 2025-01-17T00:00:00Z

[oracle]
kind = "expect"
format = "text"
"""


def write_case(folder, number):
    files = {
        "case.toml": CASE.format(number=number),
        "input/task.md": f"This is case {number}.\n",
        "oracle/expect.json": '{"equals": {"": ""}}',
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def costs_of_plan(folder, runs):
    flags = ("--candidate", "candidate", "--sandbox", "bubblewrap", "--repeat", runs // CASES)
    costs = command(folder, "run", "bundle", *flags, "-o", "result"), command(folder, "verify", "result")
    for each in ("result", "home/attempts"):
        shutil.rmtree(folder / each)
    return costs


def main(folder):
    for number in range(CASES):
        write_case(folder / "cases" / f"case-{number}", number)
    write_candidate(folder / "candidate", ["true"])
    command(folder, "seal", "cases", "-o", "bundle")
    # This unpacks all that the two plans need, which could otherwise set the first one's peak.
    costs_of_plan(folder, CASES)
    plans = costs_of_plan(folder, SHORT), costs_of_plan(folder, LONG)
    for name, short, long in zip(("run", "verify"), *plans, strict=True):
        label = f"{name}, {LONG:,} runs / {SHORT:,}"
        print_ratio(f"{label}: peak memory", long.megabytes, short.megabytes, "MB")
        each = 1000 * long.processor / LONG, 1000 * short.processor / SHORT
        print_ratio(f"{label}: processor time for each run", *each, "ms")
