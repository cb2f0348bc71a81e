"""Runs the benchmarks that are named, or all of them: python -m benchmarks [--set-up] [NAME...]

A benchmark with slow inputs makes them in its `set_up`, and they are kept in `INPUTS`. `--set-up` does only
that, so that the timed part can wait for an idle machine.
"""

import importlib
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import PROCESSORS

NAMES = (
    "startup",
    "sealed_run",
    "peers",
    "verify_base",
    "further_command",
    "large_base",
    "replay_overhead",
    "long_plan",
    "kits",
    "effects",
    "gateway",
    "witness",
    "guards",
    "mining",
)

chosen = [each for each in sys.argv[1:] if each != "--set-up"]
for unknown in set(chosen) - set(NAMES):
    sys.exit(f"There is no benchmark {unknown}. Choose among {', '.join(NAMES)}.")
print(f"{PROCESSORS} processors, load average {os.getloadavg()[0]:.1f}")
for name in chosen or NAMES:
    benchmark = importlib.import_module(f"benchmarks.{name}")
    if "--set-up" not in sys.argv:
        with tempfile.TemporaryDirectory() as folder:
            benchmark.main(Path(folder))
    elif hasattr(benchmark, "set_up"):
        benchmark.set_up()
