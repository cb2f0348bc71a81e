"""Every sandbox: starting a command, talking to it, and how it ends."""

import contextlib
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ambit_replay.sandbox.base import Mount
from tests.support.jobs import MIB, Captured, bash, make_job, make_tree, printed, python

ALL_BYTES = bytes(range(256))


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [
        (bash("exit 7"), 7),
        (bash("kill -TERM $$"), 143),
        (["no-such-program"], 127),
        (["/etc/passwd"], 126),
        (["echo", "nul\0--share-net"], 126),
        (["echo", "x" * 200_000], 126),
        (bash("echo 'bwrap: execvp x: No such file or directory' >&2; exit 1"), 1),
        (bash("echo 'docker: Error response from daemon' >&2; exit 125"), 125),
        (bash("kill -KILL 1; kill -STOP 1; kill -TERM 1; exit 3"), 3),
        (bash("kill -KILL -1; kill -KILL 0"), 137),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_the_exit_code_is_the_commands_own(sandbox, tools, command, exit_code):
    outcome = sandbox.run(make_job(tools, command))
    assert (outcome.ending, outcome.exit_code, outcome.limit) == ("exited", exit_code, None)


def test_arguments_and_the_working_folder_arrive_as_given(sandbox, tools):
    words = ["", "two words", "--help", "$(true) 'é'\n", "\udcff"]
    job = make_job(tools, [*bash('pwd; printf "%s\\0" "$@"'), "-", *words], working_folder="/tmp")
    expected = "/tmp\n" + "".join(f"{word}\0" for word in words)
    assert sandbox.run(job).stdout.kept == expected.encode(errors="surrogateescape")
    assert sandbox.run(make_job(tools, ["true"], working_folder="/absent")).exit_code == 126


def test_a_long_command_arrives_whole_and_the_first_process_does_not_show_it(sandbox, tools):
    script = 'printf %s "$@"; cat /proc/1/cmdline >&2; env >&2'
    words = ["é'$x " * 9000, "marker"]
    outcome = sandbox.run(make_job(tools, [*bash(script), "-", *words]))
    assert outcome.stdout.kept == "".join(words).encode()
    assert b"marker" not in outcome.stderr.kept


def test_output_is_kept_byte_for_byte(sandbox, tools):
    program = """
        import os, time
        os.write(1, bytes(range(256)) + b"\\xc3")
        time.sleep(0.05)
        os.write(1, b"\\xa9")
        with open("/dev/stderr", "wb") as errors:
            errors.write(b"\\r\\n\\xff")
    """
    outcome = sandbox.run(make_job(tools, python(program), limits={"output": 258}))
    assert (outcome.ending, outcome.exit_code) == ("exited", 0)
    assert (outcome.stdout.kept, outcome.stderr.kept) == (ALL_BYTES + "é".encode(), b"\r\n\xff")
    assert not outcome.stdout.truncated


def test_standard_input_is_the_file_or_else_empty(sandbox, tools, tmp_path):
    stdin = tmp_path / "stdin"
    stdin.write_bytes(ALL_BYTES * 8192)
    assert sandbox.run(make_job(tools, ["cat"], stdin=stdin)).stdout.kept == stdin.read_bytes()
    assert printed(sandbox.run(make_job(tools, ["true"], stdin=stdin))) == ""
    assert printed(sandbox.run(make_job(tools, ["cat"]))) == ""


def test_a_channel_carries_a_conversation_as_it_happens(sandbox, tools):
    ours, theirs = socket.socketpair()
    ours.settimeout(60)
    script = 'while read -r line; do echo "got $line"; done; echo aside >&2; head -c 3000000 /dev/zero'
    with ThreadPoolExecutor() as pool, theirs, ours, ours.makefile("rb") as answers:
        running = pool.submit(sandbox.run, make_job(tools, bash(script), channel=theirs))
        for word in (b"one\n", b"two\n"):
            ours.sendall(word)
            assert answers.readline() == b"got " + word
        ours.shutdown(socket.SHUT_WR)
        assert answers.read(3_000_000) == bytes(3_000_000)
        outcome = running.result()
    assert (outcome.exit_code, outcome.stdout.kept, outcome.stderr.kept) == (0, b"", b"aside\n")


def test_a_channel_that_nobody_reads_does_not_outlast_the_time_limit(sandbox, tools):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert (
            sandbox.run(make_job(tools, ["yes"], channel=theirs, limits={"seconds": 0.3})).limit == "seconds"
        )


class _Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(MIB):
            self.request.sendall(data)
        self.request.sendall(b"goodbye")


@contextlib.contextmanager
def echo_server(path):
    # An address holds only about 100 bytes, so bind by a relative name.
    with contextlib.chdir(path.parent):
        server = socketserver.ThreadingUnixStreamServer(path.name, _Echo)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        yield
        server.shutdown()


def test_ports_stream_both_ways_to_sockets_outside(sandbox, tools, tmp_path_factory):
    program = """
        import os, socket, threading
        from concurrent.futures import ThreadPoolExecutor

        def talk(_):
            with socket.create_connection(("localhost", 8000)) as peer:
                peer.sendall(b"hello")
                assert peer.recv(5) == b"hello"
                data = os.urandom(2**20)
                threading.Thread(target=lambda: (peer.sendall(data), peer.shutdown(socket.SHUT_WR))).start()
                assert peer.makefile("rb").read() == data + b"goodbye"

        list(ThreadPoolExecutor(4).map(talk, range(8)))
        print(socket.create_connection(("127.0.0.1", 8001)).recv(1))
    """
    folder = tmp_path_factory.mktemp("ports")
    with echo_server(folder / "echo"):
        outcome = sandbox.run(
            make_job(tools, python(program), ports={8000: folder / "echo", 8001: folder / "nobody"})
        )
    assert printed(outcome) == "b''\n"
    assert outcome.probe.interfaces == ("lo",)


def test_stop_kills_the_job_and_its_work_is_still_captured(sandbox, tools):
    stop, captured = threading.Event(), Captured()
    ours, theirs = socket.socketpair()
    ours.settimeout(60)
    mounts = [Mount("/workspace", writable=True, capture=captured)]
    job = make_job(
        tools, bash("echo so-far >work; echo; sleep 600"), mounts=mounts, channel=theirs, stop=stop
    )
    with ThreadPoolExecutor() as pool, ours, theirs:
        running = pool.submit(sandbox.run, job)
        ours.recv(1)
        stop.set()
        outcome = running.result()
    assert (outcome.ending, outcome.exit_code, outcome.limit) == ("stopped", None, None)
    assert captured.entries == [(b"work", ("file", b"so-far\n"))]


def test_threads_share_a_sandbox_and_their_jobs_share_nothing(sandbox, tools, tmp_path):
    base = make_tree(tmp_path / "base", {"log": b"base\n"})

    def run(number):
        script = f"echo {number} >>log; echo {number} >>/tmp/log; sleep 0.1; cat log /tmp/log"
        return printed(sandbox.run(make_job(tools, bash(script), mounts=[Mount("/workspace", base, True)])))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(4))) == [f"base\n{number}\n{number}\n" for number in range(4)]


def test_time_is_counted_on_the_jobs_own_clock(sandbox, tools):
    outcome = sandbox.run(make_job(tools, ["sleep", "0.3"], clock=lambda: 0, limits={"seconds": 0.05}))
    assert (outcome.ending, outcome.milliseconds) == ("exited", 0)
