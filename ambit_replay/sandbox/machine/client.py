"""The runner's side of a machine: filling its stores, running its jobs and capturing its changes."""

import contextlib
import dataclasses
import itertools
import json
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.sandbox import SandboxRecord
from ambit_replay.sandbox.base import Job, MachineSpec, Mount, Outcome
from ambit_replay.sandbox.docker.helper_programs.multiplex import Channel, Multiplexer
from ambit_replay.sandbox.docker.helper_programs.transfer import EntryReader
from ambit_replay.sandbox.docker.helper_programs.verbs import Requests
from ambit_replay.sandbox.machine import layers
from ambit_replay.sandbox.machine.execution import Execution
from ambit_replay.sandbox.machine.ports import JobPorts
from ambit_replay.sandbox.machine.supervisor.messages import MACHINE_STORE, Place
from ambit_replay.sandbox.overlay import is_large
from ambit_replay.store.trees.entries import Entry, Tree

Answer = Callable[[bytes, Channel], None]


class Connection(Protocol):
    """A running supervisor."""

    channels: Multiplexer

    def failure(self, cause: str) -> MachineError: ...

    def close(self) -> None:
        """End the supervisor, and wait until every process of the machine is dead."""


class SupervisedMachine:
    """A machine on either back end. `locate` gives the path at which its supervisor finds a tree."""

    def __init__(
        self,
        spec: MachineSpec,
        record: SandboxRecord,
        connect: Callable[[Answer], Connection],
        locate: Callable[[Tree], str],
    ) -> None:
        self.record = record
        self._spec = spec
        self._locate = locate
        self._pinned = layers.pinned_folders(spec)
        layers.check_targets(spec.mounts, self._pinned)
        self._numbers = itertools.count(1)
        self._closed = threading.Event()
        self._closing = threading.Lock()
        self._ports = JobPorts()
        self._connection = connect(self._ports.answer)
        self._requests = Requests(self._connection.channels, self._connection.failure)
        stored = spec.changes
        changes = (lambda: layers.keeping_mount_points(stored(), self._pinned)) if stored else None
        self._mounts = [Mount("/", spec.root, True, changes, spec.capture), *spec.mounts]
        try:
            self._requests.ask("listen", ports=sorted(set(spec.ports)))
            self._places = self._fill(MACHINE_STORE, self._mounts)
        except BaseException:
            self.close()
            raise

    def run(self, job: Job) -> Outcome:
        if job.network or not set(job.ports) <= set(self._spec.ports):
            raise InputError("A job in a machine has no network, and only ports that the machine holds.")
        if self._closed.is_set():
            raise MachineError("The machine is closed.")
        layers.check_targets(job.mounts, self._pinned)
        name, own = f"job-{next(self._numbers)}", {mount.target for mount in job.mounts}
        own_mounts = [Mount("/", job.root, writable=True), *job.mounts] if job.own_root else job.mounts
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._discard, name)
            places = [place for place in self._places if not job.own_root and place["target"] not in own]
            places += self._fill(name, own_mounts)
            with self._ports.serving(name, job.ports):
                execution = Execution(job, name, self._requests, self._closed)
                outcome = execution.run(places, self._pinned)
            if self._closed.is_set():
                return outcome
            for store, mounts in {name: own_mounts, MACHINE_STORE: self._mounts}.items():
                if store == name or job.leave_running:
                    outcome = self._capture(store, mounts, execution.room(store), job, outcome)
            if job.leave_running:
                cleanup.pop_all()
        return outcome

    def close(self) -> None:
        with self._closing:
            if not self._closed.is_set():
                self._closed.set()
                self._connection.close()

    def _fill(self, store: str, mounts: Sequence[Mount]) -> list[Place]:
        ask = self._requests.ask
        ask("add_store", store=store)
        for number, mount in enumerate(mounts):
            # A copy lists its names in the same order everywhere, and shares no file with another tree.
            copied = mount.tree is not None and not is_large(mount.tree)
            tree = mount.tree and self._locate(mount.tree)
            ask("add_tree", store=store, number=number, tree=tree, copied=copied, ordered=mount.needs_order)
            if mount.tree and mount.target == "/":
                added = layers.added_entries(dataclasses.replace(self._spec, root=mount.tree))
                ask("lay", added, store=store, folder=f"{number}/added")
            ask("mount_tree", store=store, number=number)
            if mount.changes is not None:
                ask("lay", mount.changes(), store=store, folder=f"{number}/merged")
        return [
            Place(store=store, number=number, target=mount.target, writable=mount.writable)
            for number, mount in enumerate(mounts)
        ]

    def _capture(self, store: str, mounts: Sequence[Mount], room: int, job: Job, outcome: Outcome) -> Outcome:
        """Hand each mount its changes, and return the outcome with any loss noted."""
        receivers = {number: mount.capture for number, mount in enumerate(mounts) if mount.capture}
        if not receivers:
            return outcome
        asked = {"store": store, "numbers": list(receivers), "room": room, "pause": job.leave_running}
        with self._requests.channel("capture", **asked) as channel:
            entries = iter(EntryReader(channel))
            summary = json.loads(b"".join(next(entries).chunks))
            for number, changes in itertools.groupby(entries, lambda each: each.path.partition(b"/")[0]):
                receivers.pop(int(number))(_below_number(changes))
        for receive in receivers.values():
            receive(iter(()))
        # This outranks any other limit, since it is why files were cut or lost.
        if (summary["cut"] or summary["lost"]) and outcome.ending != "stopped":
            outcome = dataclasses.replace(outcome, ending="limit", exit_code=None, limit="disk")
        return dataclasses.replace(outcome, files_lost=outcome.files_lost or summary["lost"])

    def _discard(self, job: str) -> None:
        # If the supervisor has gone, so has the job.
        with contextlib.suppress(MachineError):
            self._requests.ask("discard", job=job)


def _below_number(changes: Iterator[Entry]) -> Iterator[Entry]:
    for entry in changes:
        yield dataclasses.replace(entry, path=entry.path.partition(b"/")[2])
