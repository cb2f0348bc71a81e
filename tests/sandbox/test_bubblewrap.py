"""What only the bubblewrap sandbox does. The contract tests cover the rest."""

import contextlib
import dataclasses
import os
import random
import socket
import threading

import pytest

from ambit_replay.errors import MachineError
from ambit_replay.sandbox import probe
from ambit_replay.sandbox.base import Mount
from ambit_replay.sandbox.bubblewrap import backend, ports, storage
from ambit_replay.sandbox.ceilings import HEADROOM_BYTES
from ambit_replay.sandbox.select import open_sandbox
from ambit_replay.store.trees.entries import Entry, Kind
from tests.support.jobs import MIB, Captured, bash, make_job, make_tree, printed, python, wait_until


@pytest.fixture(scope="module")
def bubblewrap(tools, tmp_path_factory):
    try:
        opened = open_sandbox("bubblewrap", tools, tmp_path_factory.mktemp("scratch"))
    except MachineError as error:
        pytest.skip(f"bubblewrap does not work here: {error.message}")
    with contextlib.closing(opened):
        yield opened


def change_options(monkeypatch, change):
    original = backend.bubblewrap_options
    monkeypatch.setattr(backend, "bubblewrap_options", lambda *a, **k: change(original(*a, **k)))


def test_the_probe_sees_a_network_that_was_not_cut_off(bubblewrap, tools, monkeypatch):
    # With no name allowed, the probe lists all that it sees, even on a host that has only loopback.
    monkeypatch.setattr(probe, "LOOPBACK", "")
    monkeypatch.setattr(probe, "_IDLE_TUNNELS", frozenset())
    # Docker's jobs may add and remove links meanwhile.
    hosts = [name for _, name in socket.if_nameindex() if not name.startswith(("veth", "br-"))]
    change_options(monkeypatch, lambda options: [each for each in options if each != "--unshare-net"])
    with pytest.raises(MachineError) as refusal:
        bubblewrap.run(make_job(tools, ["true"]))
    assert all(f"it has the network interface {name}" in refusal.value.message for name in hosts)


def test_the_probe_sees_an_undeclared_mount(bubblewrap, tools, monkeypatch, tmp_path):
    change_options(monkeypatch, lambda options: [*options, "--ro-bind", str(tmp_path), "/oracle"])
    with pytest.raises(MachineError, match="undeclared mount at /oracle"):
        bubblewrap.run(make_job(tools, ["true"]))


@pytest.mark.parametrize("extra", [["--no-such-option"], ["--bind", "/absent", "/input"]])
def test_a_failure_of_bubblewrap_itself_is_the_machines_and_is_quoted(bubblewrap, tools, monkeypatch, extra):
    change_options(monkeypatch, lambda options: [*options, *extra])
    with pytest.raises(MachineError, match=r"bwrap: .*(no-such-option|/absent)"):
        bubblewrap.run(make_job(tools, ["true"]))


def test_a_link_in_the_root_cannot_steer_a_mount(bubblewrap, tools, tmp_path):
    links = [Entry(name, Kind.LINK, target=bytes(tmp_path)) for name in (b"dev", b"opt", b"workspace")]
    mounts = [Mount("/workspace", writable=True), Mount("/opt/candidate")]
    job = make_job(tools, ["/absent"], mounts=mounts)
    outcome = bubblewrap.run(dataclasses.replace(job, root=make_tree(tmp_path / "root", {}, *links)))
    assert {"/dev", "/opt/candidate", "/workspace"} <= set(outcome.probe.mounts)


def test_calls_that_reach_past_namespaces_are_refused(bubblewrap, tools):
    program = """
        import ctypes, errno, os
        libc = ctypes.CDLL(None, use_errno=True)
        # keyctl, io_uring_setup, a virtual machine socket that is never connected, and reading process 1.
        for call in (250, 9999), (425, 0, 0), (41, 40, 1, 0), (310, 1, 0, 0, 0, 0, 0):
            print(libc.syscall(*call), errno.errorcode.get(ctypes.get_errno()))
        print(os.access("/proc/1", os.R_OK), os.access("/proc/sys/kernel/core_pattern", os.W_OK))
        print([bool(os.statvfs(path).f_flag & os.ST_RDONLY) for path in ("/dev/null", "/proc/1")])
    """
    lines = printed(bubblewrap.run(make_job(tools, python(program)))).splitlines()
    assert lines == ["-1 ENOSYS", "-1 ENOSYS", "-1 EPERM", "-1 EPERM", "False False", "[True, True]"]


def test_memory_is_seen_in_a_process_that_hides_from_proc(bubblewrap, tools):
    program = """
        import ctypes, threading, time
        libc = ctypes.CDLL(None)

        def hog():
            time.sleep(0.1)
            held = b"x" * (100 * 2**20)
            time.sleep(600)

        libc.prctl(4, 0, 0, 0, 0)  # No longer dumpable.
        threading.Thread(target=hog).start()
        libc.syscall(60, 0)  # The first thread alone exits.
    """
    assert bubblewrap.run(make_job(tools, python(program), limits={"memory": 64 * MIB})).limit == "memory"


def test_the_kernel_caps_the_store_a_little_past_the_disk_limit(bubblewrap, tools):
    job = make_job(tools, bash("stat -f -c '%a * %S' /tmp"), limits={"disk": 4 * MIB})
    blocks, size = map(int, printed(bubblewrap.run(job)).split("*"))
    assert blocks * size == 4 * MIB + HEADROOM_BYTES


def test_more_words_than_bubblewrap_takes_cannot_be_run(bubblewrap, tools):
    assert printed(bubblewrap.run(make_job(tools, ["true", *["word"] * 8800]))) == ""
    outcome = bubblewrap.run(make_job(tools, ["true", *["word"] * 9000]))
    assert (outcome.exit_code, outcome.stderr.kept[-9:]) == (126, b"too long\n")


def test_an_overlay_gives_the_same_changes_as_a_copy(bubblewrap, tools, tmp_path, monkeypatch):
    chance = random.Random(7)

    def path():
        return "/".join(chance.choices(["a", "a.b", "c"], k=chance.randint(1, 3)))

    steps = ["rm -rf {}", "mkdir -p {}", "echo -n x >{}", "echo -n y >{}", "ln -s nowhere {}", "chmod +x {}"]
    steps += ["touch {}", "mkfifo {0}.new && rm -rf {0} && mv {0}.new {0} && rm {0}", "rm -rf {0}; mkdir {0}"]
    base = make_tree(
        tmp_path, dict.fromkeys(["a/a/a", "a/a/c", "a/a.b", "a/c/a", "a.b", "c/a/c", "c/c"], b"x")
    )
    for _ in range(12):
        script = "stat -f -c %T .;" + ";".join(chance.choice(steps).format(path()) for _ in range(12)) + ";:"
        found = {}
        for overlaid in (False, True):
            monkeypatch.setattr(storage, "_suits_overlay", lambda _, answer=overlaid: answer)
            captured = Captured()
            mounts = [Mount("/workspace", base, writable=True, capture=captured)]
            file_system = printed(bubblewrap.run(make_job(tools, bash(script), mounts=mounts)))
            found[file_system] = captured.entries
        if len(found) == 1:
            pytest.skip("this kernel is too old for writable overlays on tmpfs")
        assert found["overlayfs\n"] == found["tmpfs\n"], script


def test_connections_past_the_bound_wait_their_turn(bubblewrap, tools, tmp_path, monkeypatch):
    monkeypatch.setattr(ports, "MOST_CONNECTIONS", 2)
    program = """
        import socket
        peers = [socket.create_connection(("127.0.0.1", 80)) for _ in range(10)]
        for peer in peers:
            print(peer.recv(1).decode(), end="")
            peer.close()
    """

    def serve():
        for digit in b"0123456789":
            with server.accept()[0] as peer:
                peer.sendall(bytes([digit]))

    folder = tmp_path / ("longer-than-an-address-" * 6)
    folder.mkdir()
    with socket.socket(socket.AF_UNIX) as server:
        with contextlib.chdir(folder):
            server.bind("socket")
        server.listen()
        threading.Thread(target=serve, daemon=True).start()
        outcome = bubblewrap.run(make_job(tools, python(program), ports={80: folder / "socket"}))
    assert printed(outcome) == "0123456789"


def test_jobs_leave_no_descriptor_thread_or_child_behind(bubblewrap, tools, tmp_path):
    def children(pid):
        with open(f"/proc/{pid}/task/{pid}/children") as file:
            return file.read().split()

    def held():
        folders = ["/proc/self/fd", f"/proc/{launcher}/fd", f"/proc/{launcher}/task"]
        return [len(os.listdir(folder)) for folder in folders], children(launcher)

    def failing_capture(_):
        raise KeyError

    (launcher,) = children(bubblewrap._launcher._process.pid)
    wait_until(lambda: held()[0][2] == 1)
    before = held()
    stop = threading.Event()
    stop.set()
    bubblewrap.run(make_job(tools, bash("sleep 600 & exit"), ports={80: tmp_path / "socket"}))
    assert bubblewrap.run(make_job(tools, ["true"], stop=stop)).ending == "stopped"
    assert bubblewrap.run(make_job(tools, ["sleep", "600"], limits={"seconds": 0.01})).limit == "seconds"
    for mount in (
        Mount("/output", writable=True, capture=failing_capture),
        Mount("/output", changes={}.popitem),
    ):
        with pytest.raises(KeyError):
            bubblewrap.run(make_job(tools, ["true"], mounts=[mount]))
    wait_until(lambda: all(now <= then for now, then in zip(held()[0], before[0], strict=True)))
    assert held()[1] == []


def test_df_shows_nothing_of_the_hosts_disk(bubblewrap, tools):
    mounts = [Mount("/input", tools.bubblewrap()), Mount("/workspace", tools.python(), writable=True)]
    job = make_job(tools, bash("df -m --output=size / /input /workspace /tmp"), mounts=mounts)
    sizes = map(int, printed(bubblewrap.run(job)).split()[1:])
    assert max(sizes) < 512
