"""One job, as the supervisor sees it: start it, hold its command back, watch it, and end it."""

import contextlib
import os
import signal
import socket
import threading
import time
from pathlib import Path
from typing import Literal

from ambit_replay.sandbox.bubblewrap.launcher import kernel
from ambit_replay.sandbox.bubblewrap.launcher.memory import MemoryWatch
from ambit_replay.sandbox.bubblewrap.launcher.messages import receive
from ambit_replay.sandbox.bubblewrap.launcher.processes import JobProcesses
from ambit_replay.sandbox.bubblewrap.launcher.stage import add_devices, mount_terminals
from ambit_replay.sandbox.bubblewrap.launcher.supervisor import Supervisor
from ambit_replay.sandbox.ceilings import LOOK_SECONDS, DiskCeiling
from ambit_replay.sandbox.machine.supervisor import init
from ambit_replay.sandbox.machine.supervisor.children import start_child
from ambit_replay.sandbox.machine.supervisor.messages import MACHINE_STORE, Ended, Ready, Request
from ambit_replay.sandbox.machine.supervisor.network import other_end
from ambit_replay.sandbox.machine.supervisor.renames import Renames
from ambit_replay.sandbox.machine.supervisor.storage import Store
from ambit_replay.sandbox.machine.supervisor.streams import Streams
from ambit_replay.sandbox.processors import cpuinfo, sys_entries
from ambit_replay.store.trees.entries import write_entries

# The command is the first child of its namespace's first process.
_COMMAND = 2
_KILLED = 128 + signal.SIGKILL
# How long processes that were hung up on get to end, before those that stay are listed.
_HANG_UP_SECONDS = 0.5
# One look could fall on a moment at which a process waits for the supervisor.
_IDLE_LOOKS = 3
_MOST_LISTED, _MOST_LISTED_BYTES = 256, 1024
_TERMINAL_GROUP = 5


class Job:
    """A job's processes. They last until `close`, or until the last of them ends."""

    def __init__(self, request: Request, name: str, stores: dict[str, Store], first_id: int) -> None:
        self.request = request
        self._first_id = first_id
        self._store = stores[name]
        self._stores = {each: stores[each] for each in (name, MACHINE_STORE)}
        self._processors = request["processors"] or len(os.sched_getaffinity(0))
        self._resources = contextlib.ExitStack()
        self._hung_up: list[int] = []
        self._keeps_processes = request["leave_running"]
        self._watcher: threading.Thread | None = None
        self._fill_store()
        self.streams = Streams(f"{self._store.folder}/dev/pts" if request["terminal"] else None, first_id)
        self._resources.callback(self.streams.close)
        self._peer, theirs = socket.socketpair()
        self._resources.enter_context(self._peer)
        with theirs:
            self._pid = self._start_init(theirs)
        self.streams.handed_over()
        self._resources.callback(os.waitpid, self._pid, 0)
        self._init = self._own(kernel.open_process(self._pid))

    def wait_until_ready(self) -> Ready:
        """Return what the seal probe needs, once only the command is left to start."""
        try:
            said, listeners = receive(self._peer)
        except EOFError:
            raise OSError("a job's first process ended before its command") from None
        if "failure" in said:
            raise OSError(said["failure"])
        # A job that was refused has no process to read.
        proc = self._store.folder if "refusal" in said else f"/proc/{self._pid}/root/proc"
        self._proc = self._own(os.open(proc, os.O_RDONLY))
        self._ceilings = {name: store.allow(self.request["disk"]) for name, store in self._stores.items()}
        self._processes = JobProcesses(self._proc)
        renames = Renames(self._pid, self.request["places"], self._first_id)
        listener = self._own(listeners[0]) if listeners else None
        self._supervisor = Supervisor(listener, self._processors, renames.prepare)
        read = self._processes.read
        return Ready(
            interfaces=read("1/net/dev").decode(),
            routes=read("1/net/route").decode(),
            ipv6_routes=read("1/net/ipv6_route").decode(),
            mounts=read("1/mountinfo").decode(errors="replace"),
            processors=self._processors,
            room={name: ceiling.most_bytes for name, ceiling in self._ceilings.items()},
            refusal=said.get("refusal"),
        )

    def run(self) -> Ended:
        """Release the command, and watch it until it ends."""
        self._supervisor.memory = memory = MemoryWatch(self._proc, self.request["memory"])
        with contextlib.suppress(ConnectionError):
            self._peer.send(b"\0")
        limit: Literal["disk", "processes"] | None = None
        has_ended = False
        while not (limit or has_ended):
            has_ended = bool(self._supervisor.wait(self._peer.fileno(), seconds=LOOK_SECONDS))
            count = self._processes.are_more_than if has_ended else self._processes.are_sampled_over
            limit = "disk" if self._is_full() else "processes" if count(self.request["processes"]) else None
        if limit:
            self.kill()
        exit_code = self._exit_code()
        deadline = time.monotonic() + _HANG_UP_SECONDS
        while any(map(self._processes.is_alive, self._hung_up)) and time.monotonic() < deadline:
            self._supervisor.wait(seconds=LOOK_SECONDS)
        if self._keeps_processes:
            self._watcher = threading.Thread(target=self._supervisor.wait, args=(self._init,), daemon=True)
            self._watcher.start()
        else:
            self.kill()
            self._supervisor.wait(self._init)
        self.streams.end()
        return Ended(exit_code=exit_code, limit=limit or ("memory" if memory.has_killed else None))

    def left_running(self, seconds: float) -> list[str]:
        """List the command lines of the processes that stay, once all are idle or `seconds` have passed.

        A server that is caught while it starts has another name, other files and no port yet.
        """
        deadline, idle_looks = time.monotonic() + seconds, 0
        while self._keeps_processes and self._processes.ids() and time.monotonic() < deadline:
            idle_looks = 0 if self._processes.are_busy() else idle_looks + 1
            if idle_looks == _IDLE_LOOKS:
                break
            time.sleep(LOOK_SECONDS)
        return self._command_lines() if self._keeps_processes else []

    def hang_up(self) -> None:
        """Kill the command, and hang up on its descendants, as closing a terminal does."""
        command, *self._hung_up = self._processes.with_descendants(_COMMAND)
        # Parents go first, or one would see its child end and go on to its next step.
        self._processes.signal(command, signal.SIGKILL)
        for pid in self._hung_up:
            self._processes.signal(pid, signal.SIGHUP)

    def kill(self) -> None:
        self._keeps_processes = False
        kernel.kill_process(self._init)

    def has_other_end(self, connection: socket.socket) -> bool:
        """Whether one of the job's own processes made a connection."""
        name = other_end(connection)
        return any(name in self._processes.open_files(str(pid)).values() for pid in self._processes.ids())

    def close(self) -> None:
        self.kill()
        if self._watcher:
            self._watcher.join()
        self._resources.close()

    def _own(self, descriptor: int) -> int:
        self._resources.callback(os.close, descriptor)
        return descriptor

    def _fill_store(self) -> None:
        folder, host_cpuinfo = self._store.folder, Path("/proc/cpuinfo").read_text()
        write_entries(sys_entries(self._processors, host_cpuinfo), Path(folder, "sys"))
        Path(folder, "cpuinfo").write_text(cpuinfo(self._processors, host_cpuinfo))
        add_devices(f"{folder}/dev")
        os.chmod(f"{folder}/dev/shm", 0o1777)
        for path in (f"{folder}/dev", f"{folder}/dev/shm"):
            os.chown(path, self._first_id, self._first_id)
        mount_terminals(f"{folder}/dev/pts", f",mode=620,gid={self._first_id + _TERMINAL_GROUP}")

    def _start_init(self, peer: socket.socket) -> int:
        streams = self.streams.for_job

        def run() -> None:
            init.main(self.request, self._store.folder, self._first_id, self._processors, streams, peer)

        with open("/proc/self/ns/pid", "rb") as ours:
            # This holds for this thread alone, which can start no other until it is undone.
            kernel.unshare(kernel.NEW_PROCESSES)
            try:
                return start_child(run, [*streams, peer.fileno()])
            finally:
                kernel.join(ours.fileno())

    def _is_full(self) -> bool:
        used = [store.usage() for store in self._stores.values()]
        given = DiskCeiling(
            sum(each.given_bytes for each in self._ceilings.values()),
            sum(each.given_files for each in self._ceilings.values()),
            self.request["disk"],
        )
        return given.is_passed(*map(sum, zip(*used, strict=True)))

    def _exit_code(self) -> int:
        self._supervisor.wait(self._peer.fileno())
        try:
            return int(receive(self._peer)[0])
        except (EOFError, ConnectionError):
            return _KILLED

    def _command_lines(self) -> list[str]:
        lines = []
        for pid in filter(self._processes.is_alive, self._processes.ids()):
            words = self._processes.read(f"{pid}/cmdline", _MOST_LISTED_BYTES).replace(b"\0", b" ").strip()
            lines.append((words or self._processes.read(f"{pid}/comm").strip()).decode(errors="replace"))
        return lines[:_MOST_LISTED]
