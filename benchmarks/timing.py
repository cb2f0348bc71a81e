"""Timing whole commands, and printing how they compare."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

PROCESSORS = len(os.sched_getaffinity(0))
ROUNDS = int(os.environ.get("ROUNDS", "3"))
AMBIT_REPLAY = (sys.executable, "-m", "ambit_replay")


@dataclass(frozen=True)
class Cost:
    """`megabytes` is the peak resident memory of the command's largest process."""

    seconds: float
    megabytes: float


def cost_of(*command, folder=None, **variables):
    """Run a command, which must succeed."""
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} exited with {process.returncode}:\n{log.read()[-4000:].decode()}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


def cost_of_call(work):
    started = time.perf_counter()
    work()
    return Cost(time.perf_counter() - started, 0)


def in_turns(*sides, rounds=ROUNDS):
    """The median time and the peak memory of each side. Taking turns spreads any drift over all."""
    costs = zip(*([side() for side in sides] for _ in range(rounds)), strict=True)
    return [
        Cost(statistics.median(each.seconds for each in side), max(each.megabytes for each in side))
        for side in costs
    ]


def print_ratio(label, first, second, unit="s"):
    print(f"{label:<58} {first:8.2f} {unit} / {second:8.2f} {unit} = {first / second:6.2f}", flush=True)
