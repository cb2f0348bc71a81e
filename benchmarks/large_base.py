"""A base of 1 GB in 100,000 files: sealing it, and each run on it after the first.

The files are slices of Python's own library, so they compress as source code does. The page cache is warm.
"""

import os
import random
import shlex
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from benchmarks.timing import command, cost_of, in_turns, prepared, print_ratio
from benchmarks.trivial import write_candidate, write_case

FILES, MEAN_BYTES, FILES_IN_A_FOLDER = int(os.environ.get("FILES", "100000")), 10_000, 100
CHANGES_ONE_FILE = ["bash", "-c", "echo changed >> 0/0.txt"]
SEES_THE_CHANGE = ["bash", "-c", "[[ $(tail -n 1 0/0.txt) = *changed ]]"]
MORE_RUNS = {"bubblewrap": 200, "docker": 60}


def write_base(folder, files):
    library = Path(sysconfig.get_path("stdlib"))
    sources = (path for path in sorted(library.rglob("*.py")) if "site-packages" not in path.parts)
    text, chance = b"".join(path.read_bytes() for path in sources), random.Random(1)
    for number in range(files):
        path = folder / str(number // FILES_IN_A_FOLDER) / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        size = chance.randrange(2 * MEAN_BYTES)
        start = chance.randrange(len(text) - size)
        path.write_bytes(text[start : start + size])


def shell(folder, script):
    return cost_of("bash", "-o", "pipefail", "-ec", script, folder=folder)


def set_up():
    """Return a folder with the cases `large` and `small`, their bundles, a home and a candidate."""
    for program in (each for each in ("zstd", "openssl") if not shutil.which(each)):
        sys.exit(f"Install {program} first.")
    return prepared(f"base-{FILES}", _write_inputs)


def _write_inputs(folder):
    for name, files in {"large": FILES, "small": 1}.items():
        write_case(folder / name, SEES_THE_CHANGE)
        write_base(folder / name / "base", files)
        command(folder, "seal", name, "-o", f"{name}.bundle")
    write_candidate(folder / "candidate", CHANGES_ONE_FILE)
    # Otherwise the first rounds would share the machine with the writing of a gigabyte.
    os.sync()


def run(case, sandbox, repeats=1):
    with tempfile.TemporaryDirectory() as output:
        flags = ("--sandbox", sandbox, "--repeat", repeats, "--jobs", 1, "-o", output)
        return command(set_up(), "run", f"{case}.bundle", "--candidate", "candidate", *flags)


def compare_sealing(folder):
    """Each seal is a new home's first, so it includes the scan for secrets."""
    case = set_up() / "large"

    def seal():
        for stale in ("bundle", "home"):
            shutil.rmtree(folder / stale, ignore_errors=True)
        return command(folder, "seal", case, "-o", "bundle")

    pipeline = f"tar -C {shlex.quote(str(case))}/base -cf - . | tee pipe | zstd -T0 -qf -o base.tar.zst"
    script = f"rm -f pipe; mkfifo pipe; openssl sha256 pipe & {pipeline}; wait $!"
    ours, stock = in_turns(seal, lambda: shell(folder, script))
    print_ratio(
        f"seal ({ours.megabytes:.0f} MB) / tar, zstd -T0, openssl sha256", ours.seconds, stock.seconds
    )


def compare_further_runs(sandbox):
    further, more = {}, MORE_RUNS[sandbox]
    for case in ("large", "small"):
        run(case, sandbox)
        further[case] = 1000 * (run(case, sandbox, 1 + more).seconds - run(case, sandbox).seconds) / more
    print_ratio(f"A further run on {sandbox}: {FILES:,} files / 1", further["large"], further["small"], "ms")


def main(folder):
    compare_sealing(folder)
    for sandbox in MORE_RUNS:
        compare_further_runs(sandbox)
