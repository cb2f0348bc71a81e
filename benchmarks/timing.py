"""Timing whole commands, and printing how they compare."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

PROCESSORS = len(os.sched_getaffinity(0))
ROUNDS = int(os.environ.get("ROUNDS", "3"))
AMBIT_REPLAY = (sys.executable, "-m", "ambit_replay")
# A child inherits its parent's peak memory, so a small process starts the command and measures it.
_METER = """
import os, sys, time
started = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    """`megabytes` is the peak resident memory of the command's largest process."""

    seconds: float
    megabytes: float


def cost_of(*command, folder=None, **variables):
    """Run a command, which must succeed."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    done = subprocess.run(
        [sys.executable, "-IS", "-c", _METER, *map(str, command)],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{command} exited with {done.returncode}:\n{done.stderr[-4000:]}")
    return Cost(*map(float, done.stdout.split()))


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
