"""Timing whole commands, and printing how they compare."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

PROCESSORS = len(os.sched_getaffinity(0))
ROUNDS = int(os.environ.get("ROUNDS", "3"))
AMBIT_REPLAY = (sys.executable, "-m", "ambit_replay")
INPUTS = Path(os.environ.get("INPUTS", Path.home() / ".cache" / "ambit-replay-benchmarks")).absolute()
# A child inherits its parent's peak memory, so a small process starts the command and measures it.
_METER = """
import os, sys, time
started = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    """`megabytes` is the peak resident memory of the command's largest process.

    `processor` is the processor time of the command and of the processes that it waited for.
    """

    seconds: float
    megabytes: float
    processor: float


def prepared(name, make):
    """Return a folder of inputs, which `make` fills only the first time."""
    folder = INPUTS / name
    if not (folder / ".ready").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        (folder / ".ready").touch()
    return folder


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
    started, used = time.perf_counter(), sum(os.times()[:4])
    work()
    return Cost(time.perf_counter() - started, 0, sum(os.times()[:4]) - used)


def command(folder, *arguments, home="home", **variables):
    """Run `ambit-replay` in a folder."""
    return cost_of(*AMBIT_REPLAY, *arguments, folder=folder, AMBIT_REPLAY_HOME=folder / home, **variables)


def in_turns(*sides, rounds=ROUNDS):
    """The median time and the peak memory of each side. Taking turns spreads any drift over all."""
    costs = zip(*([side() for side in sides] for _ in range(rounds)), strict=True)
    return [
        Cost(
            statistics.median(each.seconds for each in side),
            max(each.megabytes for each in side),
            statistics.median(each.processor for each in side),
        )
        for side in costs
    ]


def print_ratio(label, first, second, unit="s"):
    print(f"{label:<58} {first:8.2f} {unit} / {second:8.2f} {unit} = {first / second:6.2f}", flush=True)


def print_times(label, first, second):
    """Print the ratio of elapsed times, and then that of processor times, which load disturbs less."""
    print_ratio(label, first.seconds, second.seconds)
    print_ratio("    in processor time", first.processor, second.processor)
