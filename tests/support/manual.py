"""Runs the commands that the manual shows, and compares their output with what it promises."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.model_server import ModelServer, Say
from tests.support.programs import PROJECT

WITNESS_PORT = "8470"


def sessions(text):
    """Each command that follows a `$ ` prompt, with the lines shown below it."""
    joined = text.replace("\\\n", " ")
    return re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ |```).*\n)*)", joined)


def shows(expected, output):
    """Whether `output` starts as `expected` does. `...` is any text, or on its own line any lines."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r" *\n"
        for line in expected.splitlines()
    )
    return re.match(pattern, output) is not None


def follow_guide(steps, reader, folder):
    """Run a guide's `sessions` in a folder. Its model is scripted, and solves the case sort-names."""
    for name in ("attestations", "bundles", "examples"):
        (folder / name).symlink_to(PROJECT / name)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = str(unused.getsockname()[1])
    assert any(expected for _, expected in steps)
    with ModelServer(_sort_names) as server, _process_group() as group:
        search_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        variables = {**os.environ, **server.variables, "PATH": search_path}
        for command, expected in steps:
            done = subprocess.run(
                ["bash", "-ec", command.replace(WITNESS_PORT, port)],
                cwd=folder,
                env={**variables, "AMBIT_REPLAY_HOME": str(reader.home)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                check=False,
                process_group=group,
            )
            assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
            assert shows(expected, done.stdout), f"{command} printed:\n{done.stdout}\nand not:\n{expected}"


def _sort_names(request):
    is_first = len(request.body["messages"]) <= 2
    return Say(tools=[("bash", {"command": "sort names.txt -o sorted.txt"})]) if is_first else Say("Done.")


@contextlib.contextmanager
def _process_group():
    """Give a new process group, and end whatever a guide leaves running in it."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0) as leader:
        try:
            yield leader.pid
        finally:
            os.killpg(leader.pid, signal.SIGKILL)
