"""A suite of trivial cases, in which the candidate and the oracle are both `python -c pass`."""

import tempfile
from pathlib import Path

import ambit_replay
from ambit_replay.cases.lock import built_blobs, read_case_lock
from ambit_replay.context import CommandContext
from ambit_replay.formats.digests import to_hex
from ambit_replay.sandbox.docker.images import REPOSITORY
from benchmarks.timing import AMBIT_REPLAY, PROCESSORS, cost_of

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


def write_case(folder, command=COMMAND):
    (folder / "input").mkdir(parents=True)
    (folder / "input" / "task.md").write_text(f"This is {folder.name}.\n")
    (folder / "case.toml").write_text(CASE.format(name=folder.name, command=command))


def write_candidate(folder, command=COMMAND):
    folder.mkdir()
    (folder / "candidate.toml").write_text(f'name = "{folder.name}"\ncommand = {command}\n')


class TrivialSuite:
    def __init__(self, folder, size):
        self.folder, self.size = folder, size
        for number in range(size):
            write_case(folder / "cases" / f"case-{number}")
        write_candidate(folder / "candidate")
        options = ambit_replay.Options(home=folder / "author")
        ambit_replay.seal(folder / "cases", folder / "bundle", options=options)
        ambit_replay.export_key(folder / "author.pub", options=options)
        first = folder / "cases" / "case-0"
        with CommandContext(options) as context:
            lock = read_case_lock(first).environment
            root = context.runtime.environments.with_bytecode(
                lock, built_blobs(first), context.runtime.sandbox
            )
        self.python = root.folder / "opt/env/bin/python"
        # The first run on Docker makes it.
        self.image = f"{REPOSITORY}:{to_hex(root.digest)}"

    def run(self, sandbox, *flags, jobs=PROCESSORS):
        """The whole command, from a home that has not seen the bundle: verify, plan, run, judge and sign."""
        self._latest = Path(tempfile.mkdtemp(dir=self.folder))
        return self._command(
            *("run", "bundle", "--candidate", "candidate", "-o", self._latest / "result"),
            *("--sandbox", sandbox, "--jobs", jobs, *flags),
        )

    def verify_latest(self):
        return self._command("verify", self._latest / "result")

    def warm_up(self, sandbox):
        self.run(sandbox, "--case", "case-0")

    def _command(self, *arguments):
        return cost_of(
            *(*AMBIT_REPLAY, *arguments, "--trust", "author.pub"),
            folder=self.folder,
            AMBIT_REPLAY_HOME=self._latest / "home",
        )
