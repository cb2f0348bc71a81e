"""A case's setting, which its candidate and its oracle share: root, variables, trees and processes."""

import dataclasses
import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ambit_replay.formats.budget import Budget
from ambit_replay.formats.case import Process
from ambit_replay.sandbox.contract import Job, Limits, Outcome, Sandbox, Stream
from ambit_replay.store.trees import Tree

# The first bytes of standard error. The command starts after them, so it cannot take them back.
_READY = "ambit-replay: ready\n"
_START_PROCESS = """\
{command} </dev/null >{log} 2>&1 &
pid=$! deadline=$(($(date +%s) + {seconds}))
until {ready} </dev/null >/dev/null 2>&1; do
  if [ -n "$pid" ] && ! kill -0 "$pid" 2>/dev/null; then wait "$pid" || deadline=0; pid=; fi
  if [ "$(date +%s)" -gt "$deadline" ]; then echo {complaint} >&2; tail -n 40 {log} >&2; exit 125; fi
  sleep 0.05
done
"""


class ProcessNotReadyError(Exception):
    """One of the case's own processes did not start, so the command never did."""


@dataclass(frozen=True)
class Stage:
    sandbox: Sandbox
    root: Tree
    variables: Mapping[str, str]
    processes: Sequence[Process]
    base: Tree
    input: Tree

    def run(self, job: Job) -> Outcome:
        """Run a job once the case's processes are ready in its sandbox."""
        if not self.processes:
            return self.sandbox.run(job)
        announce = "" if job.interactive else f"printf %s {shlex.quote(_READY)} >&2\n"
        script = "".join(map(_start_process, self.processes)) + announce + 'exec "$@"'
        outcome = self.sandbox.run(
            dataclasses.replace(job, command=["/bin/sh", "-c", script, "sh", *job.command])
        )
        if job.interactive or outcome.ending == "stopped":
            return outcome
        marker, stderr = _READY.encode(), outcome.stderr
        if not stderr.kept or not marker.startswith(stderr.kept[: len(marker)]):
            said = stderr.kept.decode(errors="replace").strip()
            raise ProcessNotReadyError(said or f"The case's processes ran into the limit on {outcome.limit}.")
        return dataclasses.replace(
            outcome, stderr=Stream(stderr.kept[len(marker) :], stderr.size - len(marker))
        )


def limits_of(budget: Budget) -> Limits:
    return Limits(budget.seconds, int(budget.memory), budget.processes, int(budget.output), int(budget.disk))


def _start_process(process: Process) -> str:
    return _START_PROCESS.format(
        command=shlex.join(process.command),
        ready=shlex.join(process.ready),
        log=shlex.quote(f"/tmp/{process.name}.log"),
        seconds=math.ceil(process.seconds),
        complaint=shlex.quote(f"The process {process.name} did not become ready. Its log ends:"),
    )
