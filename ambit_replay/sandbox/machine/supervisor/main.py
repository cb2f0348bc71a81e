"""Entering the machine's namespaces, then answering the runner's requests, each in a thread of its own."""

import contextlib
import json
import os
import select
import socket
import sys
from functools import partial

from ambit_replay.sandbox.bubblewrap.launcher import kernel
from ambit_replay.sandbox.bubblewrap.launcher.inherited import set_what_jobs_inherit
from ambit_replay.sandbox.docker.helper_programs.multiplex import Channel, Multiplexer, write_to_runner
from ambit_replay.sandbox.docker.helper_programs.verbs import answer_by_verb
from ambit_replay.sandbox.machine.supervisor import calls, files, ids
from ambit_replay.sandbox.machine.supervisor.children import cause_of
from ambit_replay.sandbox.machine.supervisor.job import Job
from ambit_replay.sandbox.machine.supervisor.messages import Ended, Ready, Request
from ambit_replay.sandbox.machine.supervisor.network import Ports, start_loopback
from ambit_replay.sandbox.machine.supervisor.storage import Store, overlay_options
from ambit_replay.store.trees.entries import MACHINE_IDS


def main(host_name: str, *mappers: str) -> None:
    """Run a machine until standard input ends. Each of `mappers` is a command, as JSON (see `ids`)."""
    try:
        first_id = ids.gain_privilege([json.loads(each) for each in mappers])
        options = overlay_options()
        kernel.unshare(kernel.NEW_PROCESSES | calls.NEW_NETWORK | calls.NEW_HOST_NAME)
        _become_first_process()
        socket.sethostname(host_name)
        start_loopback(range(first_id, first_id + MACHINE_IDS))
        set_what_jobs_inherit()
        calls.set_command_line(b"init")
    except OSError as error:
        sys.exit(cause_of(error))
    channels = Multiplexer(sys.stdin.buffer.read, write_to_runner, opens_odd=True)
    channels.serve(partial(answer_by_verb, _Verbs(channels, first_id, options)))


def _become_first_process() -> None:
    """Go on as process 1 of the new namespace, so that the kernel kills every job when this process ends."""
    # A fork of the runner could keep standard input open after the runner's death.
    runner = [kernel.open_process(os.getppid())] if os.getppid() else []
    if child := os.fork():
        first = kernel.open_process(child)
        select.select([first, *runner], [], [])
        kernel.kill_process(first)
        os.waitpid(child, 0)
        os._exit(0)
    kernel.mount("proc", "/proc", kernel.NO_SETUID | kernel.NO_DEVICES | kernel.NO_PROGRAMS)


class _Verbs:
    """What the runner may ask. A job has the same name as its store."""

    def __init__(self, channels: Multiplexer, first_id: int, overlay_options: str) -> None:
        self._channels = channels
        self._first_id = first_id
        self._overlay_options = overlay_options
        self._stores: dict[str, Store] = {}
        self._jobs: dict[str, Job] = {}

    def listen(self, channel: Channel, ports: list[int]) -> None:
        self._ports = Ports(self._channels, ports)

    def add_store(self, channel: Channel, store: str) -> None:
        self._stores[store] = Store(store, self._first_id, self._overlay_options)

    def add_tree(
        self, channel: Channel, store: str, number: int, tree: str | None, copied: bool, ordered: bool
    ) -> None:
        self._stores[store].add_tree(number, tree, copied=copied, ordered=ordered)

    def mount_tree(self, channel: Channel, store: str, number: int) -> None:
        self._stores[store].mount_tree(number)

    def lay(self, channel: Channel, store: str, folder: str) -> None:
        files.receive_changes(channel, self._stores[store].folder, folder, self._first_id)

    def capture(self, channel: Channel, store: str, numbers: list[int], room: int, pause: bool) -> None:
        files.send_changes(channel, self._stores[store].folder, numbers, room, self._first_id, pause=pause)

    def prepare(self, channel: Channel, job: str, request: Request) -> Ready:
        self._jobs[job] = Job(request, job, self._stores, self._first_id)
        return self._jobs[job].wait_until_ready()

    def stream(self, channel: Channel, job: str, number: int) -> None:
        if job in self._jobs:
            self._jobs[job].streams.carry(number, channel)

    def run(self, channel: Channel, job: str) -> Ended:
        running = self._jobs[job]

        def admits(connection: socket.socket) -> bool:
            others_stay = any(each.request["leave_running"] for each in list(self._jobs.values()))
            return running.request["leave_running"] or not others_stay or running.has_other_end(connection)

        self._ports.jobs[job] = (running.request["ports"], admits)
        try:
            return running.run()
        finally:
            del self._ports.jobs[job]

    def left_running(self, channel: Channel, job: str, seconds: float) -> list[str]:
        return self._jobs[job].left_running(seconds)

    def resize(self, channel: Channel, job: str, columns: int, lines: int) -> None:
        self._jobs[job].streams.resize(columns, lines)

    def hang_up(self, channel: Channel, job: str) -> None:
        self._jobs[job].hang_up()

    def kill(self, channel: Channel, job: str) -> None:
        self._jobs[job].kill()

    def discard(self, channel: Channel, job: str) -> None:
        with contextlib.suppress(KeyError):
            self._jobs.pop(job).close()
        with contextlib.suppress(KeyError):
            self._stores.pop(job).remove()
