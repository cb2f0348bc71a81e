"""A base of 1 GB in 100,000 files: sealing it, verifying it, and running on it.

The files are slices of Python's own library, so they compress as source code does. The page cache is warm.
"""

import functools
import os
import random
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from benchmarks.timing import AMBIT_REPLAY, cost_of, in_turns, print_ratio
from benchmarks.trivial import write_candidate, write_case

FILES, MEAN_BYTES, FILES_IN_A_FOLDER = 100_000, 10_000, 100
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


def command(folder, *arguments):
    return cost_of(*AMBIT_REPLAY, *arguments, folder=folder, AMBIT_REPLAY_HOME=folder / "home")


def seal(folder):
    for stale in ("large.bundle", "home/store"):
        shutil.rmtree(folder / stale, ignore_errors=True)
    return command(folder, "seal", "large", "-o", "large.bundle")


def shell(folder, script):
    return cost_of("bash", "-o", "pipefail", "-ec", script, folder=folder)


def run(folder, case, sandbox, repeats):
    output = tempfile.mkdtemp(dir=folder)
    flags = ("--sandbox", sandbox, "--repeat", repeats, "--jobs", 1, "-o", output)
    return command(folder, "run", f"{case}.bundle", "--candidate", "candidate", *flags).seconds


def stock_seal(folder, hasher, compressor):
    pipeline = f"tar -C large/base -cf - . | tee pipe | {compressor} -qf -o base.tar.zst"
    return shell(folder, f"rm -f pipe; mkfifo pipe; {hasher} pipe & {pipeline}; wait $!")


def compare_sealing(folder):
    ours, stock, tuned = in_turns(
        lambda: seal(folder),
        lambda: stock_seal(folder, "sha256sum", "zstd"),
        lambda: stock_seal(folder, "openssl sha256", "zstd -T0"),
    )
    label = f"seal ({ours.megabytes:.0f} MB)"
    print_ratio(f"{label} / tar, zstd, sha256sum", ours.seconds, stock.seconds)
    print_ratio(f"{label} / tar, zstd -T0, openssl sha256", ours.seconds, tuned.seconds)


def compare_verifying(folder):
    shell(folder, "zstd -qdf base.tar.zst")
    others = ("sha256sum base.tar", "openssl sha256 base.tar", "sha256sum large.bundle/blobs/sha256/*")
    ours, *theirs = in_turns(
        lambda: command(folder, "verify", "large.bundle"),
        *(functools.partial(shell, folder, script) for script in others),
    )
    for script, cost in zip(others, theirs, strict=True):
        print_ratio(f"verify ({ours.megabytes:.0f} MB) / {script}", ours.seconds, cost.seconds)


def compare_running(folder, sandbox):
    """A command verifies the bundle and checks its unpacked base once, whatever the number of runs."""
    further, first, more = {}, {}, MORE_RUNS[sandbox]
    for case in ("large", "small"):
        timed = functools.partial(run, folder, case, sandbox)
        timed(1)
        first[case] = timed(1)
        further[case] = 1000 * (timed(1 + more) - first[case]) / more
    print_ratio(f"A further run on {sandbox}: 100,000 files / 1", further["large"], further["small"], "ms")
    print_ratio(f"A further command on {sandbox}: 100,000 files / 1", first["large"], first["small"])


def main(folder):
    for program in (each for each in ("zstd", "openssl") if not shutil.which(each)):
        sys.exit(f"Install {program} first.")
    for name, files in {"large": FILES, "small": 1}.items():
        write_case(folder / name, SEES_THE_CHANGE)
        write_base(folder / name / "base", files)
    write_candidate(folder / "candidate", CHANGES_ONE_FILE)
    # Otherwise the first rounds would share the machine with the writing of a gigabyte.
    os.sync()
    command(folder, "seal", "small", "-o", "small.bundle")
    compare_sealing(folder)
    compare_verifying(folder)
    for sandbox in ("bubblewrap", "docker"):
        compare_running(folder, sandbox)
