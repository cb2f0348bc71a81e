"""The cost of each run in a plan of 10,000, against one of 1,000: to make it, and to verify it."""

from benchmarks.timing import print_ratio
from benchmarks.trivial import TrivialSuite

CASES, SHORT, LONG = 100, 1_000, 10_000


def costs_of_plan(suite, runs):
    return suite.run("bubblewrap", "--repeat", runs // CASES), suite.verify_latest()


def main(folder):
    suite = TrivialSuite(folder, CASES)
    suite.warm_up("bubblewrap")
    plans = costs_of_plan(suite, SHORT), costs_of_plan(suite, LONG)
    for command, short, long in zip(("run", "verify"), *plans, strict=True):
        label = f"{command}, {LONG:,} runs / {SHORT:,}"
        print_ratio(f"{label}: each run", 1000 * long.seconds / LONG, 1000 * short.seconds / SHORT, "ms")
        print_ratio(f"{label}: peak memory", long.megabytes, short.megabytes, "MB")
