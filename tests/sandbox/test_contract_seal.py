"""Every sandbox: what a job is given, and what it cannot see or reach."""

import json
import os
import socket
from pathlib import Path

import pytest

from ambit_replay.errors import MachineError
from ambit_replay.sandbox import probe
from ambit_replay.sandbox.base import FIXED_VARIABLES, Mount
from ambit_replay.store.trees.entries import file_entry
from tests.support.jobs import Captured, bash, make_job, make_tree, printed, python

SURROUNDINGS = """
import ctypes, json, os, pwd, socket, subprocess, tempfile, time

def can_write(folder):
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True

def has_family(family):
    try:
        socket.socket(family, socket.SOCK_STREAM).close()
    except OSError:
        return False
    return True

status = dict(line.split(":", 1) for line in open("/proc/self/status"))
folders = ["/", "/dev", "/dev/shm", "/etc", "/home/sandbox", "/input", "/opt/env", "/tmp", "/workspace"]
print(json.dumps({
    "user": [os.getuid(), os.getgid(), pwd.getpwuid(os.getuid()).pw_name],
    "host": socket.gethostname(),
    "folder": os.getcwd(),
    "umask": os.umask(0),
    "zone": time.tzname[0],
    "variables": dict(os.environ),
    "capabilities": [int(status[name], 16) for name in ("CapPrm", "CapEff", "CapAmb")],
    "no_new_privileges": int(status["NoNewPrivs"]),
    "interfaces": [name for _, name in socket.if_nameindex()],
    "temporary": [os.listdir(folder) for folder in ("/tmp", "/home/sandbox", "/dev/shm")],
    "writable": [folder for folder in folders if can_write(folder)],
    "new_user_namespace": subprocess.run(
        ["python", "-c", "import os; os.unshare(os.CLONE_NEWUSER)"], capture_output=True
    ).stderr.decode().splitlines()[-1:],
    "socket_families": [has_family(family) for family in (socket.AF_UNIX, socket.AF_INET, 40)],
    "io_uring": ctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(120)),
    "terminal": [os.isatty(end) for end in os.openpty()],
}))
for folder in ("/tmp", "/home/sandbox", "/dev/shm"):
    open(folder + "/left-behind", "w").close()
"""

EVERYTHING = """
import glob, os

def show(read, path):
    try:
        print(path, ascii(read(path)))
    except OSError:
        pass

print(os.environ)
for folder, folders, files in os.walk("/"):
    folders[:] = [name for name in folders if folder + name not in ("/proc", "/sys")]
    for name in folders + files:
        print(name)
        show(os.readlink, os.path.join(folder, name))
for name in ("cgroup", "cmdline", "environ", "maps", "mountinfo", "mounts", "mountstats", "net/unix"):
    for path in glob.glob("/proc/*/" + name):
        show(lambda path: open(path, "rb").read(), path)
for name in ("cwd", "exe", "root", "fd/*", "map_files/*"):
    for path in glob.glob("/proc/*/" + name):
        show(os.readlink, path)
"""


def test_a_job_gets_the_same_fixed_surroundings_whatever_the_runners(sandbox, tools, monkeypatch):
    monkeypatch.setenv("RUNNER_SECRET", "hunter2")
    given = {"GREETING": 'it\'s "$HOME"\nand é', "EMPTY": ""}
    mounts = [Mount("/workspace", writable=True), Mount("/input")]
    job = make_job(tools, python(SURROUNDINGS), mounts=mounts, variables=given)
    first = json.loads(printed(sandbox.run(job)))
    umask = os.umask(0o077)
    try:
        seen = json.loads(printed(sandbox.run(job)))
    finally:
        os.umask(umask)

    assert seen == first
    # A shell that starts the command adds these.
    variables = {name: value for name, value in seen.pop("variables").items() if name not in ("SHLVL", "_")}
    assert variables.pop("PWD", "/workspace") == "/workspace"
    assert variables == {**FIXED_VARIABLES, **given, "PATH": "/opt/env/bin"}
    assert "Error: [Errno" in seen.pop("new_user_namespace")[0]
    assert seen == {
        "user": [1000, 1000, "sandbox"],
        "host": "sandbox",
        "folder": "/workspace",
        "umask": 0o022,
        "zone": "UTC",
        "capabilities": [0, 0, 0],
        "no_new_privileges": 1,
        "interfaces": ["lo"],
        "temporary": [[], [], []],
        "writable": ["/dev/shm", "/home/sandbox", "/tmp", "/workspace"],
        # The last is a virtual machine's sockets to its host.
        "socket_families": [True, True, False],
        "io_uring": -1,
        "terminal": [True, True],
    }


def test_a_job_that_lists_everything_finds_nothing_of_the_host(sandbox, tools, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_SECRET", "hunter2")
    tree = make_tree(tmp_path / "host-tree", {"shown-file": b""})
    (tmp_path / "host-stdin").write_text("")
    mounts = [
        Mount("/workspace", tree, writable=True, capture=Captured()),
        Mount("/input", tree),
        Mount("/output", tree, changes=lambda: [file_entry(b"changed-file", b"")]),
    ]
    with socket.socket(socket.AF_UNIX) as server:
        monkeypatch.chdir(tmp_path)
        server.bind("host-socket")
        server.listen()
        settings = {"stdin": tmp_path / "host-stdin", "ports": {8000: tmp_path / "host-socket"}}
        seen = printed(sandbox.run(make_job(tools, python(EVERYTHING), mounts=mounts, **settings)))

    for expected in ("shown-file", "changed-file", "/proc/self/mountinfo", "/proc/self/exe"):
        assert expected in seen
    host_paths = [tmp_path.parent, cache, tools.python().folder, Path(__file__).parents[2]]
    for secret in (*map(str, host_paths), "host-tree", "host-stdin", "host-socket", "hunter2"):
        assert secret not in seen


PROCESSORS = """
import os, subprocess
print(
    os.cpu_count(), os.sysconf("SC_NPROCESSORS_CONF"), subprocess.getoutput("nproc"),
    sum(line.startswith("processor") for line in open("/proc/cpuinfo")), len(os.sched_getaffinity(0)),
)
"""


@pytest.mark.parametrize("count", [None, 1, 300])
def test_a_job_is_told_the_number_of_processors_that_was_asked_for(sandbox, tools, count):
    outcome = sandbox.run(make_job(tools, python(PROCESSORS), processors=count))
    *counts, affinity = map(int, printed(outcome).split())
    assert counts == [outcome.processors] * 4 == [count or affinity] * 4
    # Docker cannot widen an affinity.
    assert affinity == outcome.processors or (sandbox.record.name, count) == ("docker", 300)


def test_a_listener_on_the_hosts_loopback_is_reached_only_with_network(sandbox, tools):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        dial = bash(f"exec 3<>/dev/tcp/127.0.0.1/{listener.getsockname()[1]}")
        sealed = sandbox.run(make_job(tools, dial))
        assert b"Connection refused" in sealed.stderr.kept
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()

        opened = sandbox.run(make_job(tools, dial, network=True))
        assert (opened.exit_code, opened.probe) == (0, None)
        listener.accept()[0].close()


def test_a_job_with_network_has_the_hosts_name_servers(sandbox, tools):
    def name_servers(text):
        return [line.split()[1] for line in text.splitlines() if line.startswith("nameserver")]

    job = make_job(tools, bash("cat /etc/resolv.conf; getent hosts localhost"), network=True)
    seen = printed(sandbox.run(job))
    assert name_servers(seen) == name_servers(Path("/etc/resolv.conf").read_text())
    assert "localhost" in seen


def test_the_probe_records_loopback_alone_and_the_declared_mounts(sandbox, tools):
    outcome = sandbox.run(
        make_job(tools, ["true"], mounts=[Mount("/input"), Mount("/output", writable=True)])
    )
    assert (outcome.probe.interfaces, outcome.probe.routes) == (("lo",), ())
    assert {"/", "/input", "/output", "/tmp"} <= set(outcome.probe.mounts)
    assert "/oracle" not in outcome.probe.mounts


def test_a_failed_probe_starts_no_command(sandbox, tools, monkeypatch):
    # The job's real loopback is now an interface that the probe does not allow.
    monkeypatch.setattr(probe, "LOOPBACK", "another")
    ours, theirs = socket.socketpair()
    with ours:
        with theirs, pytest.raises(MachineError, match=r"not sealed.*interface lo"):
            sandbox.run(make_job(tools, ["echo", "started"], channel=theirs))
        assert ours.recv(100) == b""


def test_the_record_says_how_each_limit_is_held(sandbox):
    assert set(sandbox.record.enforcement) == {"seconds", "memory", "processes", "output", "disk"}
    assert all(sandbox.record.enforcement.values())
    assert sandbox.record.version
