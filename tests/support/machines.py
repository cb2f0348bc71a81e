"""Short ways to open machines, run jobs in them and read their changes."""

import contextlib

import pytest

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.base import MachineSpec
from ambit_replay.sandbox.select import open_machine_sandbox
from tests.support.jobs import bash, make_job


def open_or_skip(name, tools, scratch):
    try:
        return open_machine_sandbox(name, tools, scratch)
    except MachineError as error:
        pytest.skip(f"{name} cannot open a machine here: {error.message}")


class Changes:
    """A `capture` that keeps the last changes that it was given, and can give them back."""

    def __call__(self, entries):
        self.entries = {}
        for entry in entries:
            entry.chunks = [b"".join(entry.chunks)]
            self.entries[entry.path.decode()] = entry

    def content(self, path):
        return self.entries[path].chunks[0]

    def listing(self):
        return {
            path: f"{entry.kind.value} {entry.mode:o} {entry.owner[0]}:{entry.owner[1]}"
            for path, entry in self.entries.items()
        }


class Driver:
    """An open machine on the tools' Python. A job is a bash script or a command."""

    def __init__(self, machine, tools):
        self.machine, self._tools = machine, tools

    def test(self, command, **settings):
        """Run a job whose processes all end with it."""
        command = bash(command) if isinstance(command, str) else command
        return self.machine.run(make_job(self._tools, command, **settings))

    def work(self, command, **settings):
        """Run a job that may leave processes running."""
        return self.test(command, leave_running=True, **settings)


@contextlib.contextmanager
def opened(sandbox, tools, root=None, **settings):
    with contextlib.closing(sandbox.open(MachineSpec(root or tools.python(), **settings))) as machine:
        yield Driver(machine, tools)
