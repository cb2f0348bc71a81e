"""`--help` against importing typer."""

import sys

from benchmarks.timing import AMBIT_REPLAY, cost_of, in_turns, print_ratio


def main(folder):
    ours, floor = in_turns(
        lambda: cost_of(*AMBIT_REPLAY, "--help", folder=folder),
        lambda: cost_of(sys.executable, "-c", "import typer", folder=folder),
        rounds=31,
    )
    print_ratio("--help / importing typer", 1000 * ours.seconds, 1000 * floor.seconds, "ms")
