"""One job, as the launcher sees it: mount, start bubblewrap, hold the command back, release it, clear up."""

import contextlib
import errno
import os
import resource
import select
import socket

from . import kernel, seccomp, stage
from .memory import TIGHT_MEMORY_BYTES, MemoryWatch
from .messages import Ended, Ready, Request, Start, receive, send
from .paths import ROOT
from .supervisor import Supervisor

# bubblewrap gets the three standard streams, and then these.
_OPTIONS, _STATUS, _RELEASE = 3, 4, 5
RESERVED_DESCRIPTORS = 6
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_SETUP_SECONDS = 120
_HAS_IPV6 = os.path.exists("/proc/net/ipv6_route")


def serve(runner: socket.socket, request: Request, streams: list[int]) -> None:
    """Run one job for the runner.

    Runs in a thread of its own, whose namespaces and their mounts end with it.
    """
    with runner, contextlib.ExitStack() as cleanup:
        try:
            answer: Ended | str = _Job(runner, request, cleanup).run(streams)
        except (OSError, EOFError) as error:
            answer = getattr(error, "strerror", None) or str(error)
            cleanup.close()
        with contextlib.suppress(OSError):
            send(runner, answer)


class _Job:
    def __init__(self, runner: socket.socket, request: Request, cleanup: contextlib.ExitStack) -> None:
        self._runner = runner
        self._request = request
        self._cleanup = cleanup

    def run(self, streams: list[int]) -> Ended:
        with contextlib.ExitStack() as handed_over:
            for stream in streams:
                handed_over.callback(os.close, stream)
            overlays = stage.assemble(self._request)
            status, status_end = os.pipe()
            self._own(status)
            handed_over.callback(os.close, status_end)
            release_end, release = os.pipe()
            # bubblewrap takes the closing of this pipe as a release too, so it closes after the kill.
            self._own(release)
            handed_over.callback(os.close, release_end)
            options = self._write_options()
            handed_over.callback(os.close, options)
            spawned, listener = _spawn(self._request, [*streams, options, status_end, release_end])
            monitor = self._watch(spawned)

        supervisor = Supervisor(listener and self._own(listener), self._request["processors"])
        first_line = _read_line(status, supervisor)
        pid = _child_pid(first_line)
        init = self._watch(pid)
        # Its child is ours to reap only once bubblewrap has gone, so bubblewrap is ended first.
        self._cleanup.callback(_end, monitor)
        _wait_for_new_root(pid, init, supervisor)
        processes = self._report_ready(pid, overlays, supervised=listener is not None)

        supervisor.wait(self._runner.fileno())
        start: Start = receive(self._runner)[0]
        stage.limit_store(start)
        _limit_processes(pid, start["processes"])
        supervisor.memory = memory = MemoryWatch(processes, self._request["memory"])
        os.write(release, b"\0")
        supervisor.wait(monitor, self._runner.fileno())

        left = sum(name.isdigit() and name != "1" for name in os.listdir(processes))
        # The kernel ends the first process of a namespace only after all the others.
        kernel.kill_process(init)
        kernel.kill_process(monitor)
        ended = os.waitid(kernel.BY_DESCRIPTOR, monitor, os.WEXITED | os.WNOWAIT)
        assert ended is not None
        _wait_for_end(init)
        has_exited = ended.si_code == os.CLD_EXITED
        return Ended(
            exit_code=ended.si_status if has_exited else 128 + ended.si_status,
            command_ran=not has_exited or b'"exit-code"' in first_line + os.read(status, 4096),
            processes_left=left,
            killed_for_memory=memory.has_killed,
        )

    def _own(self, descriptor: int) -> int:
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def _watch(self, pid: int) -> int:
        process = self._own(kernel.open_process(pid))
        self._cleanup.callback(_end, process)
        return process

    def _write_options(self) -> int:
        """Write bubblewrap's options to a file, and return its descriptor.

        Options go in a file, since any user of the host can read a command line.
        """
        options = [*self._request["options"], "--json-status-fd", str(_STATUS), "--block-fd", str(_RELEASE)]
        with open("options", "wb") as file:
            file.write(os.fsencode("\0".join(options) + "\0"))
        return os.open("options", os.O_RDONLY)

    def _report_ready(self, pid: int, overlays: list[str], *, supervised: bool) -> int:
        store = self._own(os.open(".", _FOLDER))
        merged = [self._own(os.open(path, _FOLDER)) for path in overlays]
        ours = self._own(os.open("/proc/thread-self/ns/mnt", os.O_RDONLY))
        kernel.join(self._own(os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)))
        stage.cover_proc(as_host_root=self._request["as_host_root"])
        processes = self._own(os.open("/proc", _FOLDER))
        kernel.join(ours)
        ready = Ready(
            interfaces=_read(f"/proc/{pid}/net/dev"),
            routes=_read(f"/proc/{pid}/net/route"),
            ipv6_routes=_read(f"/proc/{pid}/net/ipv6_route") if _HAS_IPV6 else "",
            mounts=_read(f"/proc/{pid}/mountinfo"),
            supervised=supervised,
        )
        send(self._runner, ready, [store, processes, *merged, *self._listen(pid)])
        return processes

    def _listen(self, pid: int) -> list[int]:
        """Open the job's ports inside its network.

        A socket stays in the network where it was made, whoever then accepts from it.
        """
        if self._request["ports"] and not self._request["network"]:
            kernel.join(self._own(os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)))
        return [
            self._own(socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN).detach())
            for port in self._request["ports"]
        ]


def _spawn(request: Request, descriptors: list[int]) -> tuple[int, int | None]:
    """Start bubblewrap. Returns its id, and the descriptor on which the job's paused calls arrive."""
    arguments = ["bwrap", "--args", str(_OPTIONS), "--", *request["command"]]
    pausing = seccomp.build_pausing_filter(
        os.uname().machine,
        at_writes=request["memory"] < TIGHT_MEMORY_BYTES,
        at_affinity=os.sched_getaffinity(0) != set(range(request["processors"])),
    )
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            if (pid := os.fork()) == 0:
                try:
                    listener = kernel.listen_to_system_calls(pausing)
                    send(theirs, None, [] if listener is None else [listener])
                    for number, source in enumerate(descriptors):
                        os.dup2(source, number)
                    if request["terminal"]:
                        os.login_tty(os.dup(0))
                    os.execve(request["program"], arguments, {})
                finally:
                    os._exit(1)
        return pid, next(iter(receive(ours)[1]), None)


def _wait_for_new_root(pid: int, init: int, supervisor: Supervisor) -> None:
    """Wait until bubblewrap has entered the job's root and dropped the old one, its last change of mounts."""
    root = os.stat(ROOT).st_dev
    table = os.open(f"/proc/{pid}/mountinfo", os.O_RDONLY)
    try:
        while True:
            if os.stat(f"/proc/{pid}/root").st_dev == root:
                mounts = _read(f"/proc/{pid}/mountinfo").splitlines()
                if [line.split(" ", 5)[4] for line in mounts].count("/") == 1:
                    return
            events = supervisor.wait(init, urgent=table, seconds=_SETUP_SECONDS)
            if not events or init in events:
                raise OSError(errno.ECHILD, "bubblewrap did not finish setting up")
    finally:
        os.close(table)


def _limit_processes(pid: int, most: int) -> None:
    ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    if ceiling != resource.RLIM_INFINITY:
        most = min(most, ceiling)
    resource.prlimit(pid, resource.RLIMIT_NPROC, (most, most))
    # If the host itself runs out of memory, the job should be the first to go.
    with open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as score:
        score.write(b"1000")


def _read(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return file.read().decode(errors="replace")


def _read_line(pipe: int, supervisor: Supervisor) -> bytes:
    text = b""
    while b"\n" not in text and supervisor.wait(pipe) and (part := os.read(pipe, 4096)):
        text += part
    return text


def _child_pid(status: bytes) -> int:
    _, found, rest = status.partition(b'"child-pid":')
    if not found:
        raise OSError("bubblewrap did not start")
    return int(rest.split()[0].rstrip(b","))


def _wait_for_end(process: int) -> None:
    waiting = select.poll()
    waiting.register(process, select.POLLIN)
    waiting.poll()


def _end(process: int) -> None:
    kernel.kill_process(process)
    _wait_for_end(process)
    with contextlib.suppress(ChildProcessError):
        os.waitid(kernel.BY_DESCRIPTOR, process, os.WEXITED)
