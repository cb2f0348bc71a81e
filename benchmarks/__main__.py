"""Runs the benchmarks that are named, or all of them: python -m benchmarks [NAME...]"""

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
    "large_base",
    "long_plan",
    "effects",
    "gateway",
    "witness",
    "guards",
    "mining",
)

for unknown in set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"There is no benchmark {unknown}. Choose among {', '.join(NAMES)}.")
print(f"{PROCESSORS} processors, load average {os.getloadavg()[0]:.1f}")
for name in sys.argv[1:] or NAMES:
    with tempfile.TemporaryDirectory() as folder:
        importlib.import_module(f"benchmarks.{name}").main(Path(folder))
