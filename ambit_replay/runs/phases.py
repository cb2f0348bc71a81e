"""Running a candidate against a case's simulated services, once for each of the case's phases."""

import dataclasses
import functools
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from ambit_replay.errors import InputError, MachineError
from ambit_replay.formats.case import CaseDefinition
from ambit_replay.formats.document import Archive, Blob
from ambit_replay.formats.services import Phase, PhaseRecord
from ambit_replay.gateway.server import Gateway
from ambit_replay.runtime import Runtime
from ambit_replay.sandbox.base import Job, Limits, Mount, Outcome, Stream
from ambit_replay.sandbox.case_setup import CaseSetup
from ambit_replay.sandbox.streams import StreamCollector
from ambit_replay.services.host import host_phase
from ambit_replay.services.journals import store_journals
from ambit_replay.services.registry import check_services
from ambit_replay.services.run_state import ONLY_PHASE, RunState
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import archive_entries, pack
from ambit_replay.store.trees.entries import Entry

# Starts $1 copies of the rest, and fails if any of them does.
_COPIES = """\
n=$1 pids= status=0; shift
while [ "$n" -gt 0 ]; do "$@" & pids="$pids $!"; n=$((n - 1)); done
for pid in $pids; do wait "$pid" || status=$?; done
exit "$status"
"""


class RunStop(threading.Event):
    """Ends the whole run, where a phase's own stop ends only that phase."""

    phase: threading.Event | None = None

    def set(self) -> None:
        super().set()
        if phase := self.phase:
            phase.set()


@dataclass(frozen=True)
class PhasedOutput:
    """What all the phases of a run produced.

    `outcome` is the phases' as one. With `overflowed`, the candidate filled the journals.
    """

    outcome: Outcome
    captured: dict[str, Archive]
    phases: tuple[PhaseRecord, ...]
    journals: dict[str, Blob]
    overflowed: bool


class PhasedRun:
    """Runs a candidate once for each of a case's phases.

    The phases share the run's seconds and output. Each starts from the files that the last one left.
    """

    def __init__(self, case: CaseDefinition, runtime: Runtime, gateway: Gateway, blobs: Blobs) -> None:
        try:
            script = check_services(case.services, case.phases, "The case")
        except InputError as error:
            raise MachineError(error.message, error.remedy) from None
        self.stop = RunStop()
        self._run_state = RunState(script)
        self._phases = case.phases or (ONLY_PHASE,)
        self._runtime = runtime
        self._gateway = gateway
        self._blobs = blobs
        self._captured: dict[str, Archive] = {}

    def perform(self, stage: CaseSetup, job: Job) -> PhasedOutput:
        # What a phase leaves for the next is no part of the result.
        with self._runtime.home.temporary_folder() as folder:
            self._kept = Blobs(folder)
            return self._perform(stage, job)

    def _perform(self, stage: CaseSetup, job: Job) -> PhasedOutput:
        whole: Outcome | None = None
        records = []
        for phase in self._phases:
            outcome = self._run_phase(stage, _within_what_is_left(job, whole), phase)
            killed = self._run_state.killed and outcome.ending == "stopped" and not self.stop.is_set()
            ending = "killed" if killed else outcome.ending
            records.append(PhaseRecord(name=phase.name, ending=ending, exit_code=outcome.exit_code))
            if killed:
                outcome = dataclasses.replace(outcome, ending="exited", exit_code=0)
            whole = _joined(whole, outcome, job.limits)
            # A phase can exit with 0 before the gateway's stop lands.
            if whole.exit_code != 0 or self._run_state.overflowed or self.stop.is_set():
                break
        assert whole is not None
        for target, archive in self._captured.items():
            self._blobs.copy_from(self._kept, archive.blob, f"What the candidate left in {target}")
        journals = store_journals(self._run_state.services, self._run_state.entries, self._blobs)
        return PhasedOutput(whole, self._captured, tuple(records), journals, self._run_state.overflowed)

    def _run_phase(self, stage: CaseSetup, job: Job, phase: Phase) -> Outcome:
        command = [*job.command, *phase.arguments]
        if phase.copies > 1:
            command = ["/bin/sh", "-c", _COPIES, "sh", str(phase.copies), *command]
        with (
            self._runtime.stoppable() as stop,
            host_phase(self._run_state, phase, self._gateway, stop) as hosted,
        ):
            self.stop.phase = stop
            if self.stop.is_set():
                stop.set()
            return stage.run(
                dataclasses.replace(
                    job,
                    command=command,
                    mounts=[self._carried(mount) if mount.writable else mount for mount in job.mounts],
                    variables={**job.variables, **hosted.variables},
                    ports={**job.ports, **hosted.ports},
                    stop=stop,
                )
            )

    def _carried(self, mount: Mount) -> Mount:
        def capture(entries: Iterator[Entry]) -> None:
            self._captured[mount.target] = pack(entries, self._kept)

        left, piece = self._captured.get(mount.target), f"What the last phase left in {mount.target}"
        changes = functools.partial(archive_entries, left, self._kept, piece, touched=True) if left else None
        return dataclasses.replace(mount, changes=changes, capture=capture)


def _within_what_is_left(job: Job, so_far: Outcome | None) -> Job:
    if so_far is None:
        return job
    limits = dataclasses.replace(
        job.limits, seconds=max(job.limits.seconds - so_far.milliseconds / 1000, 0.001)
    )
    if limits.stop_on_output:
        printed = max(so_far.stdout.size, so_far.stderr.size)
        limits = dataclasses.replace(limits, output=max(limits.output - printed, 1))
    return dataclasses.replace(job, limits=limits)


def _joined(first: Outcome | None, second: Outcome, limits: Limits) -> Outcome:
    def join(left: Stream, right: Stream) -> Stream:
        both = StreamCollector(limits.output, start_only=limits.stop_on_output)
        both.add(left.kept + right.kept)
        return Stream(both.stream().kept, left.size + right.size)

    if first is None:
        return second
    return dataclasses.replace(
        second,
        milliseconds=first.milliseconds + second.milliseconds,
        stdout=join(first.stdout, second.stdout),
        stderr=join(first.stderr, second.stderr),
    )
