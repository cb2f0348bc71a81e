"""A case's setting, which its candidate and its oracle share: root, variables, trees and processes."""

import contextlib
import dataclasses
import math
import os
import posixpath
import shlex
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ambit_replay.formats.budget import Budget
from ambit_replay.formats.case import Process
from ambit_replay.formats.digests import digest_of
from ambit_replay.sandbox.base import (
    HOME,
    Job,
    Limits,
    Machine,
    MachineSandbox,
    MachineSpec,
    Mount,
    Outcome,
    Sandbox,
    Stream,
)
from ambit_replay.store.trees.entries import Entry, Kind, Tree, entry_below, path_below

# A root may have a link here, to the folder that `$HOME` starts as a copy of.
HOME_LINK = "/etc/ambit-replay/home"
# Written to standard error before the command starts, so the command can neither forge nor take it back.
_READY = "ambit-replay: ready\n"
_NOT_READY = 125
# Those of the model gateway, the mirrors and the guards. A machine holds them, so no job can take one.
OWN_PORTS = range(14100, 14104)
# In a subshell, so that the command inherits no child that it might wait for.
_START_PROCESS = """\
(
  {command} </dev/null >{log} 2>&1 &
  _ambit_pid=$! _ambit_end=$(($(date +%s) + {seconds}))
  until timeout -s KILL {seconds} {ready}; do
    if [ -n "$_ambit_pid" ] && ! kill -0 "$_ambit_pid"; then wait "$_ambit_pid" || exit 1; _ambit_pid=; fi
    [ "$(date +%s)" -le "$_ambit_end" ] || exit 1
    sleep 0.05
  done
) </dev/null >/dev/null 2>&1 || {{ echo {complaint} >&2; tail -n 40 {log} >&2; exit 125; }}
"""


class ProcessNotReadyError(Exception):
    """One of the case's own processes did not start, so the command never did."""


@dataclass(frozen=True)
class CaseSetup:
    """The root, variables, files and processes that a case's jobs share."""

    sandbox: Sandbox
    root: Tree
    variables: Mapping[str, str]
    processes: Sequence[Process]
    base: Tree
    input: Tree
    # For a machine case. Its jobs run `inside` a machine that this opens.
    machines: MachineSandbox | None = None
    working_folder: str = "/workspace"
    # Top-level folders of a machine where the oracle has an empty one of its own.
    oracle_folders: Sequence[str] = ()
    # For a machine case: what its root has besides, such as the mirrors' settings, and the mirrors' ports.
    additions: Sequence[Entry] = ()
    ports: Sequence[int] = ()
    # Applied to each job as it starts.
    adapt: Callable[[Job], Job] = lambda job: job

    @property
    def is_machine(self) -> bool:
        return self.machines is not None

    def run(self, job: Job) -> Outcome:
        """Run a job in its root's home, once the case's processes are ready in its sandbox."""
        return self._run_after_processes(job if self.is_machine else _with_home(job))

    def open_machine(
        self,
        mounts: Sequence[Mount],
        *,
        changes: Callable[[], Iterable[Entry]] | None = None,
        capture: Callable[[Iterator[Entry]], None] | None = None,
    ) -> Machine:
        """Start the case's machine, with nothing running. The caller closes it."""
        assert self.machines is not None
        ports = {*OWN_PORTS, *self.ports}
        return self.machines.open(
            MachineSpec(self.root, mounts, changes, capture, self.oracle_folders, ports, self.additions)
        )

    def inside(self, machine: Machine, *, starts_processes: bool = True) -> "CaseSetup":
        """Return this setting with its jobs run in a machine."""
        return dataclasses.replace(
            self, sandbox=machine, processes=self.processes if starts_processes else ()
        )

    def start_processes(self, machine: Machine, limits: Limits, stop: threading.Event | None) -> None:
        """Start the case's processes in a machine, and leave them running."""
        job = Job(self.root, ["true"], limits, (), self.variables, self.working_folder)
        self.inside(machine).run(dataclasses.replace(job, stop=stop, leave_running=True))

    def _run_after_processes(self, job: Job) -> Outcome:
        if not self.processes:
            return self.sandbox.run(self.adapt(job))
        announce = "" if job.interactive else f"printf %s {shlex.quote(_READY)} >&2\n"
        script = "".join(map(_start_process, self.processes)) + announce + 'exec "$@"'
        outcome = self.sandbox.run(
            self.adapt(dataclasses.replace(job, command=["/bin/sh", "-c", script, "sh", *job.command]))
        )
        if job.interactive:
            return outcome
        marker, stderr = _READY.encode(), outcome.stderr
        # The shell may have complained first, as it does of a locale that it lacks.
        noise, found, own = stderr.kept.partition(marker)
        if not found and stderr.truncated and marker.startswith(stderr.kept):
            noise, found, own = b"", marker, b""
        if not found and outcome.ending == "stopped":
            return outcome
        if not found and self._starts_without(job):
            return dataclasses.replace(outcome, exit_code=None if outcome.limit else _NOT_READY)
        if not found:
            said = stderr.kept.decode(errors="replace").strip()
            limit = f"The case's processes ran into the limit on {outcome.limit} before they were ready."
            raise ProcessNotReadyError(limit if outcome.limit and not said else said)
        return dataclasses.replace(outcome, stderr=Stream(own, stderr.size - len(noise) - len(marker)))

    def _starts_without(self, job: Job) -> bool:
        """Whether it was the job's own root or variables that kept the processes from starting.

        A candidate chooses both, and could otherwise read its task and then fake a machine failure.
        """
        if (job.root, job.variables) == (self.root, self.variables):
            return False
        mounts = [Mount("/workspace", self.base, writable=True), Mount("/input", self.input)]
        plain = Job(self.root, ["true"], job.limits, mounts, self.variables, ports=job.ports, stop=job.stop)
        try:
            if self.is_machine:
                with contextlib.closing(self.open_machine(mounts)) as machine:
                    self.start_processes(machine, job.limits, job.stop)
            else:
                self.run(plain)
        except ProcessNotReadyError:
            return False
        return True


def limits_of(budget: Budget) -> Limits:
    """Turn a budget into a sandbox's limits."""
    return Limits(
        seconds=budget.seconds,
        memory=int(budget.memory),
        processes=budget.processes,
        output=int(budget.output),
        disk=int(budget.disk),
        stop_on_output=budget.on_limit != "judge",
    )


def _with_home(job: Job) -> Job:
    """Give a job the home that its root names, if it names one."""
    link = entry_below(job.root.folder, HOME_LINK[1:].encode())
    if link is None or not link.target.startswith(b"/"):
        return job
    path = posixpath.normpath(link.target).lstrip(b"/")
    if path.partition(b"/")[0] == b"workspace":
        return dataclasses.replace(job, variables={"HOME": f"/{os.fsdecode(path)}", **job.variables})
    # This follows no link, so a stranger's root cannot name a folder of the host.
    entry = entry_below(job.root.folder, path) if path else None
    if entry is None or entry.kind is not Kind.FOLDER:
        return job
    home = Tree(digest_of(b"%s/%s" % (job.root.digest.encode(), path)), path_below(job.root.folder, path))
    own = next((mount for mount in job.mounts if mount.target == HOME), Mount(HOME, writable=True))
    others = [mount for mount in job.mounts if mount is not own]
    return dataclasses.replace(job, mounts=[*others, dataclasses.replace(own, tree=own.tree or home)])


def _start_process(process: Process) -> str:
    return _START_PROCESS.format(
        command=shlex.join(process.command),
        ready=shlex.join(process.ready),
        log=shlex.quote(f"/tmp/{process.name}.log"),
        seconds=math.ceil(process.seconds),
        complaint=shlex.quote(f"The process {process.name} did not become ready. Its log ends:"),
    )
