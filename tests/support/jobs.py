"""Short ways to build sandbox jobs and read what they leave."""

import dataclasses
import os
import secrets
import textwrap
import time
from pathlib import Path

from ambit_replay.sandbox.base import Job, Limits
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.entries import Tree, file_entry, walk, write_entries

MIB = 2**20
ROOMY = Limits(seconds=120, memory=1024 * MIB, processes=128, output=4 * MIB, disk=128 * MIB)


def make_job(tools, command, *, limits=None, variables=None, **settings):
    """`limits` names only those that differ from `ROOMY`."""
    return Job(
        root=tools.python(),
        command=command,
        limits=dataclasses.replace(ROOMY, **limits or {}),
        variables={"PATH": "/opt/env/bin", **(variables or {})},
        **settings,
    )


def bash(script):
    return ["bash", "-c", textwrap.dedent(script)]


def python(program):
    return ["python", "-c", textwrap.dedent(program)]


def make_tree(folder, files, *others):
    """A tree of `files`, a mapping from path to bytes, and any other entries."""
    write_entries([*(file_entry(os.fsencode(path), data) for path, data in files.items()), *others], folder)
    return Tree(tree_digest(walk(folder)), folder)


def described(entries):
    """Each entry as its path, and its kind with its content or link target."""
    return [(entry.path, (entry.kind.value, b"".join(entry.chunks) or entry.target)) for entry in entries]


class Captured:
    """A `Mount.capture` that keeps what it is given."""

    def __init__(self):
        self.calls = []

    def __call__(self, entries):
        self.calls.append(described(entries))

    @property
    def entries(self):
        assert len(self.calls) == 1
        return self.calls[0]


def printed(outcome):
    """The standard output of a job that must have succeeded."""
    assert (outcome.ending, outcome.exit_code) == ("exited", 0), outcome
    return outcome.stdout.kept.decode()


def new_marker():
    """A word to put in a command, by which its processes can be found."""
    return f"marker-{secrets.token_hex(8)}"


def processes_with(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        try:
            if marker.encode() in (path / "cmdline").read_bytes():
                found.append(int(path.name))
        except OSError:
            continue
    return found


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
