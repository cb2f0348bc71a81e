"""A whole `run` on a base of 100,000 files that its home has used before, against one on a base of 1 file."""

import functools

from benchmarks import large_base
from benchmarks.large_base import FILES, run
from benchmarks.timing import ROUNDS, in_turns, print_ratio, print_times

SANDBOXES = ("bubblewrap", "docker")


def set_up():
    """Make the first commands, which unpack the base and send it to the engine."""
    large_base.set_up()
    for sandbox in SANDBOXES:
        for case in ("large", "small"):
            run(case, sandbox)


def main(_folder):
    set_up()
    for sandbox in SANDBOXES:
        sides = (functools.partial(run, case, sandbox) for case in ("large", "small"))
        costs = in_turns(*sides, rounds=2 * ROUNDS - 1)
        label = f"A further command on {sandbox}, public: {FILES:,} files / 1"
        if sandbox == "docker":
            # Processor time would leave out all that the engine and its containers do.
            print_ratio(label, *(cost.seconds for cost in costs))
        else:
            print_times(label, *costs)
