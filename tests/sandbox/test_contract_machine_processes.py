"""Every sandbox's machines: what stays running, what it cannot reach, and the limits."""

import contextlib
import os
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ambit_replay.errors import InputError
from ambit_replay.sandbox.base import Mount
from tests.support.jobs import MIB, make_tree, new_marker, printed, processes_with, python, wait_until
from tests.support.machines import Changes

PORT = 14100
# Runs what the tests send to its Unix socket, so that a test can act as a process that was left running.
SERVANT = """
    import os, socket, subprocess
    servant = socket.socket(socket.AF_UNIX)
    servant.bind("/run/servant")
    servant.listen()
    web = socket.create_server(("127.0.0.1", 80))
    if os.fork():
        os._exit(0)
    while True:
        with servant.accept()[0] as peer:
            print("this must neither block nor fail" * 10000, flush=True)
            subprocess.run(["bash"], stdin=peer, stdout=peer, stderr=subprocess.DEVNULL)
"""
ASK_SERVANT = """
import socket, sys
peer = socket.socket(socket.AF_UNIX)
peer.connect("/run/servant")
peer.sendall(sys.argv[1].encode())
peer.shutdown(socket.SHUT_WR)
print(peer.makefile().read(), end="")
"""
AS_LEFT = 'left() { python -c "$ASK" "$1"; }\n'


@pytest.fixture(scope="module")
def idle(open_machine):
    """A machine that several tests share. None leaves anything in it."""
    with open_machine() as machine:
        yield machine


@pytest.fixture
def greeter(tmp_path_factory):
    """A Unix socket that says hello, and then waits for the other end to close."""

    class Greet(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"hello\n")
            self.request.recv(1)

    path = tmp_path_factory.mktemp("port") / "socket"
    with socketserver.ThreadingUnixStreamServer(str(path), Greet) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield path
        server.shutdown()


def test_root_has_dockers_capabilities_and_no_more(idle):
    program = """
        import ctypes, os, socket
        libc = ctypes.CDLL(None, use_errno=True)
        def refused(act):
            try:
                return act() == -1
            except OSError:
                return True
        status = dict(line.split(":") for line in open("/proc/self/status"))
        print(os.getuid(), status["CapEff"].strip(), status["CapBnd"].strip(), socket.gethostname())
        attempts = {
            "mount": lambda: libc.mount(b"tmpfs", b"/tmp", b"tmpfs", 0, None),
            "unmount": lambda: libc.umount2(b"/oracle", 2),
            "users": lambda: libc.unshare(0x10000000),
            "mounts": lambda: libc.unshare(0x20000),
            "device": lambda: os.mknod("/dev/disk", 0o60600, os.makedev(8, 0)),
            "sniff": lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW),
            "setting": lambda: open("/proc/sys/net/ipv4/ip_forward", "w"),
            "first process": lambda: os.listdir("/proc/1/root"),
            "its memory": lambda: open("/proc/1/mem", "rb"),
            "its variables": lambda: open("/proc/1/environ").read(),
        }
        print([name for name, act in attempts.items() if not refused(act)])
        print(open("/proc/1/cmdline").read().strip("\\0"), os.listdir("/proc/self/fd"))
        top = sorted(os.listdir("/"))
        os.chroot("/etc")
        os.chdir("../" * 20)
        print(sorted(os.listdir()) == top)
    """
    outcome = idle.test(python(program))
    capabilities = "00000000a00425fb"
    assert printed(outcome).splitlines() == [
        f"0 {capabilities} {capabilities} sandbox",
        "[]",
        "init ['0', '1', '2', '3']",
        "True",
    ]
    assert (outcome.probe.interfaces, outcome.probe.routes) == (("lo",), ())


def test_a_job_sees_no_path_of_the_host(idle, tools):
    assert str(tools.python().folder.parent) not in printed(idle.test("cat /proc/self/mountinfo"))
    with pytest.raises(InputError, match="no network"):
        idle.test("true", network=True)


def test_streams_exit_codes_and_processors_are_as_in_any_sandbox(idle, tmp_path):
    (stdin := tmp_path / "stdin").write_bytes(data := os.urandom(3 * MIB))
    outcome = idle.test("cat; nproc > /dev/stderr; exit 7", stdin=stdin, processors=5)
    assert (outcome.exit_code, outcome.stdout.kept, outcome.stderr.kept) == (7, data, b"5\n")
    assert idle.test("kill -9 $$", stdin=stdin).exit_code == 137
    assert [idle.test(each).exit_code for each in (["absent"], ["/etc/hosts"], ["a\0b"])] == [127, 126, 126]


@pytest.mark.parametrize(
    ("limits", "program"),
    [
        ({"seconds": 0.3}, "time.sleep(600)"),
        ({"memory": 64 * MIB}, "held = b'x' * 2**28; time.sleep(600)"),
        ({"output": 1000, "stop_on_output": True}, "print('x' * 2000, flush=True); time.sleep(600)"),
    ],
)
def test_a_limit_ends_a_job(idle, limits, program):
    outcome = idle.test(python(f"import time; {program}"), limits=limits)
    assert (outcome.ending, outcome.limit) == ("limit", next(iter(limits)))


def test_the_limit_on_processes_covers_all_users_together_even_after_the_job(open_machine):
    program = """
        import os, time
        if os.getenv("LATER"):
            if os.fork():
                os._exit(0)
            while not os.path.exists("/tmp/go"):
                time.sleep(0.01)
        count = 0
        try:
            for count in range(100):
                os.setresuid(count + 1, 0, 0)
                if os.fork() == 0:
                    time.sleep(600)
        except BlockingIOError:
            pass
        os.write(os.open("/tmp/count", os.O_WRONLY | os.O_CREAT), b"%d" % count)
        time.sleep(600)
    """
    with open_machine() as machine:
        outcome = machine.work(python(program), limits={"processes": 10})
        assert (outcome.limit, outcome.left_running) == ("processes", ())
        printed(machine.work(python(program), limits={"processes": 10}, variables={"LATER": "1"}))
        waiting = (
            "rm -f /tmp/count; touch /tmp/go; until [ -s /tmp/count ]; do sleep 0.02; done; cat /tmp/count"
        )
        assert 9 <= int(printed(machine.test(waiting))) <= 12


def test_what_was_left_serves_the_tests_and_cannot_reach_them(open_machine, tmp_path):
    marker, verdict = new_marker(), Changes()
    mounts = [
        Mount("/oracle", make_tree(tmp_path, {"secret": b"hidden"})),
        Mount("/verdict", writable=True, capture=verdict),
        Mount("/tests", writable=True),
    ]
    script = f"""
        : < /dev/tcp/127.0.0.1/80 && echo reached
        echo hidden | tee /tests/secret > /dev/shm/secret
        left 'echo log > /etc/log
              cat /oracle/secret /tests/secret /dev/shm/secret /proc/*/root/oracle/secret
              echo forged > /verdict/result
              for at in /oracle /verdict /tests; do mv $at /moved || rmdir $at && echo took $at; done
              grep -l {marker}-test[s] /proc/*/cmdline
              kill -9 -1'
        cat /etc/log /oracle/secret; ls /verdict /tests # {marker}-tests
    """
    with open_machine(mount_points=["/tests"]) as machine:
        outcome = machine.work([*python(SERVANT), marker])
        assert [marker in line for line in outcome.left_running] == [True]
        (pid,) = processes_with(marker)
        assert Path(f"/proc/{pid}").stat().st_uid != 0
        shown = printed(machine.test(AS_LEFT + script, mounts=mounts, variables={"ASK": ASK_SERVANT}))
        assert shown.split() == ["reached", "log", "hidden/tests:", "secret", "/verdict:"]
    assert verdict.entries == {}


def test_a_port_serves_only_its_own_job_and_cannot_be_taken(open_machine, greeter):
    greet = f"head -n 1 < /dev/tcp/127.0.0.1/{PORT}"
    take = f'python -c \'import socket; socket.create_server((\\"\\", {PORT})); print(\\"taken\\")\''
    with open_machine(ports=[PORT]) as machine:
        holding = f"exec 3< /dev/tcp/127.0.0.1/{PORT}; head -n 1 <&3; (cat <&3; touch /tmp/closed) &"
        assert printed(machine.work(holding, ports={PORT: greeter})) == "hello\n"
        printed(machine.work(python(SERVANT)))
        script = f"""
            until [ -e /tmp/closed ]; do sleep 0.02; done
            {greet}; left '{greet}'; left "{take}"; left 'echo alive'
        """
        outcome = machine.test(AS_LEFT + script, ports={PORT: greeter}, variables={"ASK": ASK_SERVANT})
        assert printed(outcome) == "hello\nalive\n"
        assert printed(machine.test(f"{greet}; true")) == ""
        with pytest.raises(InputError, match="only ports that the machine holds"):
            machine.test("true", ports={PORT + 1: greeter})


def test_a_server_that_is_still_starting_is_recorded_once_it_has_started(open_machine):
    changes = Changes()
    starting = """
        import os, time
        while time.process_time() < 0.1:
            pass
        open("/etc/started", "w").close()
        os.execlp("sleep", "sleep", "600")
    """
    with open_machine(capture=changes) as machine:
        outcome = machine.work(["bash", "-c", 'nohup "$@" &', "-", *python(starting)])
    assert (outcome.left_running, "etc/started" in changes.entries) == (("sleep 600",), True)


def test_what_was_left_is_paused_for_the_capture_and_does_not_notice(open_machine, monkeypatch):
    monkeypatch.setattr("ambit_replay.sandbox.machine.execution._SETTLING_SECONDS", 0)
    changes = Changes()
    script = """
        mkdir -p /tmp/b{1..40}/{1..40}
        (
          set -m; trap 'touch /tmp/noticed' CONT
          sh -c 'while :; do echo >> /tmp/a; echo >> /tmp/c; done'; touch /tmp/noticed
        ) &
        until [ -s /tmp/c ]; do sleep 0.02; done
    """
    with open_machine(capture=changes) as machine:
        printed(machine.work(script))
        assert changes.entries["tmp/a"].size - changes.entries["tmp/c"].size in (0, 1)
        grown = f"[ $(wc -c < /tmp/c) -gt {changes.entries['tmp/c'].size + 100} ]"
        printed(machine.test(f"until {grown}; do sleep 0.02; done; test ! -e /tmp/noticed"))


def test_a_stop_hangs_up_and_closing_kills_all(open_machine):
    marker, stop = new_marker(), threading.Event()
    script = f"""
        (exec -a {marker}-orphan sleep 600 &)
        (trap '' HUP; exec -a {marker}-nohup sleep 600) &
        (exec -a {marker}-unfinished sleep 600)
        touch /tmp/late
    """
    with ThreadPoolExecutor() as pool, open_machine() as machine:
        running = pool.submit(machine.work, script, stop=stop)
        wait_until(
            lambda: all(processes_with(f"{marker}-{each}\0") for each in ("orphan", "nohup", "unfinished"))
        )
        stop.set()
        assert running.result().ending == "stopped"
        assert sorted(running.result().left_running) == [f"{marker}-nohup 600", f"{marker}-orphan 600"]
        late = machine.work("(sleep 500 &); sleep 600", limits={"seconds": 1})
        assert (late.limit, late.left_running) == ("seconds", ("sleep 500",))
        printed(machine.test(f"test ! -e /tmp/late; (exec -a {marker}-test sleep 600 &)"))
        assert not processes_with(f"{marker}-test")

        ours, theirs = socket.socketpair()
        with contextlib.closing(ours), theirs:
            running = pool.submit(machine.test, "echo; sleep 600", channel=theirs)
            ours.recv(1)
            machine.machine.close()
            assert not processes_with(marker)
            assert running.result().ending == "stopped"


def test_a_tracer_cannot_keep_a_stopped_command_from_ending(open_machine, monkeypatch):
    monkeypatch.setattr("ambit_replay.sandbox.machine.execution._DYING_SECONDS", 0.2)
    program = """
        import ctypes, os, signal, time
        libc, seize, any_tracer = ctypes.CDLL(None), 0x4206, (0x59616D61, ctypes.c_long(-1))
        libc.prctl(*any_tracer)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        if os.fork() == 0:
            print(libc.ptrace(seize, os.getppid(), 0, 0), flush=True)
        time.sleep(600)
    """
    stop, (ours, theirs) = threading.Event(), socket.socketpair()
    with ThreadPoolExecutor() as pool, ours, theirs, open_machine() as machine:
        running = pool.submit(machine.work, python(program), stop=stop, channel=theirs)
        assert ours.recv(1) == b"0"
        stop.set()
        assert (running.result(60).ending, running.result().left_running) == ("stopped", ())
