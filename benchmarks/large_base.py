"""A base of 1 GB in 100,000 files: sealing it, verifying it, and running on it.

The files are slices of Python's own library, so they compress as source code does. The page cache is warm.
"""

import functools
import random
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

import ambit_replay
from benchmarks.timing import AMBIT_REPLAY, cost_of, in_turns, print_ratio
from benchmarks.trivial import write_candidate, write_case

FILES, MEAN_BYTES, FILES_IN_A_FOLDER = 100_000, 10_000, 100
CHANGES_ONE_FILE = ["bash", "-c", "echo changed >> 0/0.txt"]
SEES_THE_CHANGE = ["bash", "-c", "[[ $(tail -n 1 0/0.txt) = *changed ]]"]
MORE_RUNS = 20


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
    for stale in ("bundle", "home/store"):
        shutil.rmtree(folder / stale, ignore_errors=True)
    return command(folder, "seal", "large", "small", "-o", "bundle")


def shell(folder, script):
    return cost_of("bash", "-o", "pipefail", "-ec", script, folder=folder)


def run(folder, case, sandbox, repeats):
    output = tempfile.mkdtemp(dir=folder)
    flags = ("--case", case, "--sandbox", sandbox, "--repeat", repeats, "--jobs", 1, "-o", output)
    return command(folder, "run", "bundle", "--candidate", "candidate", *flags).seconds


def compare_sealing(folder):
    stock = "tar -C large/base -cf - . | tee base.tar.pipe | zstd -qf -o base.tar.zst"
    script = f"rm -f base.tar.pipe; mkfifo base.tar.pipe; sha256sum base.tar.pipe & {stock}; wait $!"
    ours, theirs = in_turns(lambda: seal(folder), lambda: shell(folder, script))
    print_ratio(f"seal ({ours.megabytes:.0f} MB) / tar, zstd and sha256sum", ours.seconds, theirs.seconds)


def compare_verifying(folder):
    shell(folder, "zstd -qdf base.tar.zst")
    ours, of_tar, of_files = in_turns(
        lambda: command(folder, "verify", "bundle"),
        lambda: shell(folder, "sha256sum base.tar"),
        lambda: shell(folder, "sha256sum bundle/blobs/sha256/*"),
    )
    label = f"verify ({ours.megabytes:.0f} MB) / sha256sum"
    print_ratio(f"{label} of the 1 GB", ours.seconds, of_tar.seconds)
    print_ratio(f"{label} of the compressed bundle", ours.seconds, of_files.seconds)


def compare_running(folder, sandbox):
    """A command verifies the bundle and checks its unpacked base once, whatever the number of runs."""
    run(folder, "large", sandbox, 1)
    further, first = {}, {}
    for case in ("large", "small"):
        timed = functools.partial(run, folder, case, sandbox)
        first[case] = timed(1)
        further[case] = 1000 * (timed(1 + MORE_RUNS) - first[case]) / MORE_RUNS
    print_ratio(f"A further run on {sandbox}: 100,000 files / 1", further["large"], further["small"], "ms")
    print_ratio(f"A further command on {sandbox}: 100,000 files / 1", first["large"], first["small"])


def main(folder):
    if not shutil.which("zstd"):
        sys.exit("Install zstd first.")
    for name, files in {"large": FILES, "small": 1}.items():
        write_case(folder / name, SEES_THE_CHANGE)
        write_base(folder / name / "base", files)
    write_candidate(folder / "candidate", CHANGES_ONE_FILE)
    ambit_replay.seal(folder / "small", folder / "bundle", options=ambit_replay.Options(home=folder / "home"))
    compare_sealing(folder)
    compare_verifying(folder)
    for sandbox in ("bubblewrap", "docker"):
        compare_running(folder, sandbox)
