"""A suite of trivial cases, in which the candidate and the oracle are both `python -c pass`."""

import tempfile
from pathlib import Path

import ambit_replay
from ambit_replay.cases.lock import built_blobs, read_case_lock
from ambit_replay.context import CommandContext
from ambit_replay.formats.digests import to_hex
from ambit_replay.sandbox.docker.images import REPOSITORY
from benchmarks.timing import PROCESSORS, command, prepared

SIZE = 100
COMMAND = ["python", "-c", "pass"]
# Inspect needs tar in the image.
CASE = """\
name = "{name}"
class = "synthetic_supplement"
cutoff = 2025-01-17T00:00:00Z
exposure = "public"

[environment]
packages = ["python=3.12", "tar"]

[oracle]
kind = "command"
command = {command}
"""


def write_case(folder, words=COMMAND):
    (folder / "input").mkdir(parents=True)
    (folder / "input" / "task.md").write_text(f"This is {folder.name}.\n")
    (folder / "case.toml").write_text(CASE.format(name=folder.name, command=words))


def write_candidate(folder, words=COMMAND):
    folder.mkdir()
    (folder / "candidate.toml").write_text(f'name = "{folder.name}"\ncommand = {words}\n')


def _write_inputs(folder):
    for number in range(SIZE):
        write_case(folder / "cases" / f"case-{number}")
    write_candidate(folder / "candidate")
    command(folder, "seal", "cases", "-o", "bundle")
    command(folder, "key", "export", "-o", "author.pub")


class TrivialSuite:
    """The sealed cases, and commands on them. What those write goes to `scratch`."""

    def __init__(self, scratch):
        self.scratch, self._inputs = scratch, prepared("trivial", _write_inputs)
        first = self._inputs / "cases" / "case-0"
        with CommandContext(ambit_replay.Options(home=self._inputs / "home")) as context:
            lock = read_case_lock(first).environment
            root = context.runtime.environments.with_bytecode(
                lock, built_blobs(first), context.runtime.sandbox
            )
        self.python = root.folder / "opt/env/bin/python"
        # The first run on Docker makes it.
        self.image = f"{REPOSITORY}:{to_hex(root.digest)}"

    def run(self, sandbox, *flags, jobs=PROCESSORS):
        """The whole command, from a home that has not seen the bundle: verify, plan, run, judge and sign."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        return command(
            self._inputs,
            *("run", "bundle", "--candidate", "candidate", "-o", folder / "result", "--trust", "author.pub"),
            *("--sandbox", sandbox, "--jobs", jobs, *flags),
            home=folder / "home",
        )

    def warm_up(self, sandbox):
        self.run(sandbox, "--case", "case-0")


def set_up():
    with tempfile.TemporaryDirectory() as scratch:
        for sandbox in ("bubblewrap", "docker"):
            TrivialSuite(Path(scratch)).warm_up(sandbox)
