"""The cost of a sealed, signed and judged run on each sandbox, against its bare processes.

Usage: python benchmarks/sealed_run.py [CASES]

Each case is trivial: the candidate and the oracle are `python -c pass`. The sealed side is the whole
`ambit-replay run` command on a bundle, from a home that has not seen it. The bare side starts the same
interpreter twice for each case: on the host for bubblewrap, and by plain Engine API calls for Docker.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docker

import ambit_replay
from ambit_replay.api.keys import export_key
from ambit_replay.environments.shipped import shipped_lock
from ambit_replay.formats.digests import to_hex
from ambit_replay.sandbox.docker.images import REPOSITORY
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees import Tree
from ambit_replay.workbench import Workbench

ROUNDS = 3
JOBS = len(os.sched_getaffinity(0))
TRIVIAL = ["python", "-c", "pass"]
CASE = """\
name = "{name}"
class = "synthetic_supplement"
exposure = "public"
cutoff = 2025-01-17T00:00:00Z

[environment]
packages = ["python=3.12"]

[oracle]
kind = "command"
command = ["python", "-c", "pass"]
"""


def write_suite(folder: Path, cases: int) -> None:
    for number in range(cases):
        case = folder / "cases" / f"case-{number}"
        (case / "input").mkdir(parents=True)
        (case / "input" / "task.md").write_text(f"Task {number}: do nothing.\n")
        (case / "case.toml").write_text(CASE.format(name=case.name))
    (folder / "candidate").mkdir()
    (folder / "candidate" / "candidate.toml").write_text(f'name = "trivial"\ncommand = {TRIVIAL}\n')
    options = ambit_replay.Options(home=folder / "author")
    ambit_replay.seal(folder / "cases", folder / "bundle", options=options)
    export_key(folder / "author.pub", options=options)


def run_sealed(folder: Path, sandbox: str) -> None:
    fresh = Path(tempfile.mkdtemp(dir=folder))
    command = [
        "run",
        "bundle",
        "--candidate",
        "candidate",
        "--trust",
        "author.pub",
        "-o",
        str(fresh / "result"),
    ]
    subprocess.run(
        [sys.executable, "-m", "ambit_replay", *command, "--sandbox", sandbox, "--jobs", str(JOBS)],
        cwd=folder,
        env={**os.environ, "AMBIT_REPLAY_HOME": str(fresh / "home")},
        check=True,
        capture_output=True,
    )


def twice_for_each(cases: int, start: Callable[[], object]) -> None:
    with ThreadPoolExecutor(JOBS) as pool:
        list(pool.map(lambda _: (start(), start()), range(cases)))


def bare_process(root: Tree) -> Callable[[], object]:
    python = root.folder / "opt/env/bin/python"
    variables = {"PYTHONDONTWRITEBYTECODE": "1", "LANG": "C.UTF-8"}
    return lambda: subprocess.run([python, *TRIVIAL[1:]], env=variables, check=True)


def bare_container(root: Tree) -> Callable[[], object]:

    api = docker.from_env().api
    image = f"{REPOSITORY}:{to_hex(root.digest)}"

    def start() -> None:
        settings = api.create_host_config(network_mode="none")
        command = ["/opt/env/bin/python", *TRIVIAL[1:]]
        container = api.create_container(image, command, network_disabled=True, host_config=settings)
        api.start(container)
        status = api.wait(container)["StatusCode"]
        api.remove_container(container)
        if status:
            raise RuntimeError(f"The bare container exited with {status}.")

    return start


def seconds(work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(folder: Path, cases: int, sandbox: str, bare: Callable[[Tree], Callable[[], object]]) -> None:
    with Workbench(ambit_replay.Options(home=folder / "author")) as bench:
        root = bench.environments.with_bytecode(shipped_lock("python"), Blobs(folder), bench.sandbox)
    # The first run fills the cache and imports the image.
    run_sealed(folder, sandbox)
    start = bare(root)
    pairs = [
        (seconds(lambda: run_sealed(folder, sandbox)), seconds(lambda: twice_for_each(cases, start)))
        for _ in range(ROUNDS)
    ]
    sealed, plain = (statistics.median(side) * 1000 / cases for side in zip(*pairs, strict=True))
    print(f"{sandbox:<10}  sealed {sealed:6.1f} ms a run  bare {plain:6.1f} ms  ratio {sealed / plain:.2f}")


def main() -> None:
    cases = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    print(f"{cases} cases, {JOBS} at once, median of {ROUNDS} alternating rounds")
    with tempfile.TemporaryDirectory() as temporary:
        write_suite(Path(temporary), cases)
        measure(Path(temporary), cases, "bubblewrap", bare_process)
        measure(Path(temporary), cases, "docker", bare_container)


if __name__ == "__main__":
    main()
