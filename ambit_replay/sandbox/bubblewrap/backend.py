"""The bubblewrap back end."""

import dataclasses
import errno
import os
from pathlib import Path

from ambit_replay.errors import MachineError
from ambit_replay.formats.sandbox import SandboxRecord
from ambit_replay.sandbox.base import Job, Limits, Outcome, Stream, Toolbox
from ambit_replay.sandbox.bubblewrap import host
from ambit_replay.sandbox.bubblewrap.connection import Launcher, LaunchError
from ambit_replay.sandbox.bubblewrap.exact_copies import ExactCopies
from ambit_replay.sandbox.bubblewrap.execution import Execution
from ambit_replay.sandbox.bubblewrap.launcher.messages import Request
from ambit_replay.sandbox.bubblewrap.launcher.paths import EMPTY_FOLDER
from ambit_replay.sandbox.bubblewrap.options import bubblewrap_options, why_unrunnable
from ambit_replay.sandbox.bubblewrap.relay import Relay
from ambit_replay.sandbox.bubblewrap.stdio import StandardStreams
from ambit_replay.sandbox.bubblewrap.storage import plan_places
from ambit_replay.sandbox.ceilings import DISK_ENFORCEMENT, LOOK_SECONDS
from ambit_replay.store.trees.entries import Tree

# Every step of a real job, up to finding that an empty root has no such command.
_TRIAL = Job(
    root=Tree("", Path(EMPTY_FOLDER)),
    command=["/absent"],
    limits=Limits(seconds=60, memory=2**30, processes=8, output=4096, disk=2**20),
)


class BubblewrapSandbox:
    """Runs jobs in Linux namespaces, through bubblewrap.

    Raises `MachineError` unless a trial job works. It keeps nothing on disk but `ExactCopies`.
    """

    def __init__(self, toolbox: Toolbox) -> None:
        self._as_host_root = host.is_host_root()
        self._supervised = False
        self._copies = ExactCopies()
        self._launcher = Launcher()
        try:
            self._open(toolbox)
        except BaseException:
            self.close()
            raise

    def _open(self, toolbox: Toolbox) -> None:
        try:
            self._writable_overlays = self._launcher.greeting()["writable_overlays"]
        except LaunchError as error:
            raise MachineError(f"The bubblewrap sandbox cannot be set up: {error}.", host.remedy()) from None
        self._program = host.find_program(toolbox)
        try:
            self.run(_TRIAL)
        except MachineError as error:
            raise MachineError(error.message, host.remedy()) from None

    @property
    def record(self) -> SandboxRecord:
        sampled = f"sampled every {LOOK_SECONDS * 1000:.0f} ms to 1 s, and killed when over"
        cap = "not capped, as the runner is root" if self._as_host_root else "capped by RLIMIT_NPROC"
        paused = ", and measured before a process ends or frees much" if self._supervised else ""
        return SandboxRecord(
            name="bubblewrap",
            version=self._program.version,
            emulated=False,
            enforcement={
                "seconds": "killed at the deadline, counted from the command's start",
                "memory": f"not capped: sampled{paused}; the largest process is killed when all are over",
                "processes": f"{cap}; threads included, {sampled}",
                "output": "counted as it is read; cut when over, or killed under on_limit = fail",
                "disk": f"one tmpfs takes every write, {DISK_ENFORCEMENT}",
            },
        )

    def run(self, job: Job) -> Outcome:
        job = self._copies.in_place_of_aliased(job)
        reason = why_unrunnable(job)
        if reason is None:
            return self._run(job)
        # A folder cannot be run either, so this ends as such a job should, probe and captures included.
        outcome = self._run(dataclasses.replace(job, command=["/"], variables={}, working_folder="/"))
        complaint = f"cannot run: {reason}\n".encode()
        return dataclasses.replace(outcome, stderr=Stream(complaint[: job.limits.output], len(complaint)))

    def close(self) -> None:
        self._launcher.close()
        self._copies.close()

    def _run(self, job: Job) -> Outcome:
        relay = Relay()
        streams = StandardStreams(job, relay)
        try:
            request = self._request(job, has_terminal=streams.has_terminal)
            with streams:
                execution = Execution(job, self._launcher, relay, streams)
                outcome = execution.run(request)
                self._supervised = execution.supervised
                return outcome
        except (LaunchError, OSError) as error:
            # A full disk ends the command. As a fault of the sandbox, it would use up the run's retries.
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            cause = "it has been closed" if self._launcher.closed else str(error)
        raise MachineError(f"The bubblewrap sandbox failed: {cause}.", "Run `ambit-replay doctor`.")

    def _request(self, job: Job, *, has_terminal: bool) -> Request:
        return Request(
            program=self._program.path,
            options=bubblewrap_options(job, has_terminal=has_terminal),
            command=list(job.command),
            root=os.path.abspath(job.root.folder),
            places=plan_places(job, writable_overlays=self._writable_overlays),
            ports=list(job.ports),
            network=job.network,
            terminal=has_terminal,
            as_host_root=self._as_host_root,
            memory=job.limits.memory,
            processors=job.processors or len(os.sched_getaffinity(0)),
        )
