"""Every sandbox, from a runner of its own: the user's terminal, closing, and the runner's death."""

import contextlib
import os
import select
import socket
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.select import open_sandbox
from tests.support.jobs import bash, make_job, new_marker, processes_with, wait_until
from tests.support.programs import PROJECT

RUNNER = """
import contextlib, os, sys
from pathlib import Path
from ambit_replay.environments.manager import Environments
from ambit_replay.environments.sandbox_tools import Tools
from ambit_replay.sandbox.base import MachineSpec
from ambit_replay.sandbox.select import open_machine_sandbox, open_sandbox
from tests.support.jobs import make_job

tools = Tools(Environments(Path(os.environ["AMBIT_REPLAY_CACHE"])))
is_machine = sys.argv[3] == "machine"
opener = open_machine_sandbox if is_machine else open_sandbox
with contextlib.closing(opener(sys.argv[1], tools, Path(sys.argv[2]))) as sandbox:
    job = make_job(tools, ["bash", "-c", os.environ["SCRIPT"]], interactive=True)
    place = sandbox.open(MachineSpec(job.root)) if is_machine else sandbox
    sys.exit(place.run(job).exit_code)
"""


@contextlib.contextmanager
def runner(sandbox_name, scratch, script, scope="workspace", **streams):
    """A process that runs one interactive job. The script is kept off its command line."""
    command = [sys.executable, "-c", RUNNER, sandbox_name, scratch, scope]
    with subprocess.Popen(command, cwd=PROJECT, env={**os.environ, "SCRIPT": script}, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 4096)


def test_an_interactive_shell_has_the_users_terminal_and_job_control(sandbox_name, tmp_path):
    use_a_shell(sandbox_name, tmp_path, "workspace")


def test_so_has_one_in_a_machine(machine_sandbox, tmp_path):
    use_a_shell(machine_sandbox.record.name, tmp_path, "machine")


def test_a_killed_runner_leaves_no_machine(machine_sandbox, tmp_path):
    marker = new_marker()
    script = f"trap '' TERM HUP; (exec -a {marker} sleep 600 &); echo started; sleep 600"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with runner(machine_sandbox.record.name, tmp_path, script, "machine", **pipes) as doomed:
        assert doomed.stdout.readline() == b"started\n"
        assert processes_with(marker)
        doomed.kill()
        wait_until(lambda: not processes_with(marker))


def use_a_shell(sandbox_name, tmp_path, scope):
    terminal, users_end = os.openpty()
    termios.tcsetwinsize(terminal, (31, 97))
    settings = termios.tcgetattr(users_end)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), users_end)
    with runner(sandbox_name, tmp_path, "PS1='ready> ' exec bash --norc -i", scope, **streams) as process:
        read_until(terminal, b"ready> ")
        os.write(terminal, b"stty size\n")
        read_until(terminal, b"31 97")
        os.write(terminal, b"(echo $((6 * 700)); exec cat -n)\n")
        read_until(terminal, b"4200")
        # An interrupt could be lost while the shell is still becoming cat.
        os.write(terminal, b"ping\n")
        read_until(terminal, b"1\tping")
        os.write(terminal, b"\x03")
        read_until(terminal, b"ready> ")
        os.write(terminal, b"exit 5\n")
        assert process.wait(60) == 5
    assert termios.tcgetattr(users_end) == settings
    os.close(terminal)
    os.close(users_end)


def test_a_killed_runner_leaves_nothing_and_a_live_one_is_spared(sandbox_name, tools, tmp_path):
    marker = new_marker()
    script = f"trap '' TERM HUP; echo started; read -r line; echo $line # {marker}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        runner(
            sandbox_name, tmp_path, f"trap '' TERM HUP; echo started; sleep 600; : {marker}-doomed", **pipes
        ) as doomed,
        runner(sandbox_name, tmp_path, script, **pipes) as live,
    ):
        assert doomed.stdout.readline() == live.stdout.readline() == b"started\n"
        assert processes_with(f"{marker}-doomed")
        doomed.kill()
        doomed.wait()
        open_sandbox(sandbox_name, tools, tmp_path).close()
        wait_until(lambda: not processes_with(f"{marker}-doomed"))
        assert live.communicate(b"spared\n", timeout=60)[0] == b"spared\n"
        assert live.returncode == 0
    assert not processes_with(marker)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]


def test_closing_stops_a_running_job_and_refuses_new_ones(sandbox_name, tools, tmp_path):
    marker = new_marker()
    sandbox = open_sandbox(sandbox_name, tools, tmp_path)
    ours, theirs = socket.socketpair()
    ours.settimeout(60)
    with ThreadPoolExecutor() as pool, ours, theirs, contextlib.closing(sandbox):
        running = pool.submit(
            sandbox.run, make_job(tools, bash(f"echo; sleep 600; : {marker}"), channel=theirs)
        )
        ours.recv(1)
        sandbox.close()
        assert not processes_with(marker)
        assert running.result().ending == "stopped"
    with pytest.raises(MachineError, match="closed"):
        sandbox.run(make_job(tools, ["true"]))
