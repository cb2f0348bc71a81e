"""One answer before one oracle, and the sandbox in which the oracle's own code may run."""

import contextlib
import dataclasses
import json
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

from ambit_replay.environments.manager import Environments
from ambit_replay.formats.budget import Budget
from ambit_replay.formats.oracle import Findings, Log, OracleRules
from ambit_replay.gateway.server import Gateway
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.black_box import SUBJECT_PORT, SUBJECT_VARIABLE, BlackBoxServer
from ambit_replay.oracles.left_machine import left_machine
from ambit_replay.oracles.tools.job import with_own_tools
from ambit_replay.oracles.tools.selection import HOME as TOOLS_HOME
from ambit_replay.oracles.workspace.protect import WorkspaceProtection
from ambit_replay.sandbox.base import HOME, Job, Limits, Mount, Outcome, Stream
from ambit_replay.sandbox.case_setup import CaseSetup, limits_of
from ambit_replay.services.journals import read_journals
from ambit_replay.store.trees.entries import Entry, Tree, file_entry, printable_path

MAX_REPORT_BYTES = 64 * 2**20
SHELL_SECONDS = 86_400
_LOG_EDGE_BYTES = 32 * 1024
_LEAST_SECONDS = 20


class ShellEnded(BaseException):
    """Unwinds an oracle whose command was replaced with a shell."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


@dataclass(frozen=True)
class OracleProcess:
    """How the oracle's command ended, and the regular files that it left in /verdict."""

    outcome: Outcome
    reports: Mapping[str, bytes]
    logs: Sequence[Log]

    @property
    def trouble(self) -> str | None:
        """Why it did not run to its end, if it did not."""
        if self.outcome.ending == "exited":
            return None
        return (
            f"the oracle ran into its limit on {self.outcome.limit}"
            if self.outcome.limit
            else "it was stopped"
        )


class Control(Protocol):
    """The case's reference answer or, if it has none, the untouched base. All of its runs share this."""

    is_reference: bool
    # Where an oracle keeps what it has learnt by trying this answer.
    memo: dict[Hashable, Any]

    def answer(self) -> Answer:
        """Return its answer, and set `is_reference`."""


@dataclass
class OracleContext:
    """What an oracle is given to judge one answer.

    `files` is the case's `oracle/` folder. `set_aside` fills as the workspace is guarded.
    """

    rules: OracleRules
    stage: CaseSetup
    budget: Budget
    files: Tree
    answer: Answer
    gateway: Gateway
    environments: Environments
    # How many times the case starts its candidate.
    phases: int = 1
    # Whether the oracle may spend the operator's money on a model.
    live: bool = False
    # The findings that this examination checks or replaces, with any model call that they taped.
    earlier: Findings | None = None
    stop: threading.Event | None = None
    # For `case shell`: this runs on the user's terminal in place of the oracle, and ends the examination.
    shell: Sequence[str] | None = None
    control: Control | None = None
    # For `case check`: the tests that must only keep passing need not run.
    only_fail_to_pass: bool = False
    set_aside: tuple[str, ...] = field(default=(), init=False)
    limit: str | None = field(default=None, init=False)
    # Set if the oracle ran in a machine that a replay made, and that differs from the recorded one.
    drift: str | None = field(default=None, init=False)

    @property
    def home(self) -> str:
        """The folder that `run` fills for the oracle alone. A machine's own home is the candidate's."""
        return TOOLS_HOME.decode() if self.stage.is_machine else HOME

    def kept_changes(self, command: Sequence[str], *, runs_pytest: bool) -> Iterator[Entry]:
        """Yield the answer's changes to the workspace that this command would see."""
        guard = WorkspaceProtection(
            self.rules, self.stage, self.files, self.answer, command, runs_tests=runs_pytest
        )
        return guard.allowed(self.answer.workspace_changes())

    def run(
        self,
        command: Sequence[str],
        *,
        variables: Mapping[str, str] | None = None,
        runs_pytest: bool = False,
        home: Callable[[], Iterable[Entry]] | None = None,
        ports: Mapping[int, Path] | None = None,
    ) -> OracleProcess:
        """Run a command in the oracle's sandbox. `home` fills its home folder, and `ports` lead out of it."""
        reports: dict[str, bytes] = {}
        with self._place() as (stage, answer):
            guard = WorkspaceProtection(
                self.rules, stage, self.files, answer, command, runs_tests=runs_pytest
            )
            job = Job(
                root=stage.root,
                command=self.shell or command,
                limits=self._limits(),
                mounts=[
                    *self._mounts(answer, guard, reports),
                    *([Mount(self.home, writable=True, changes=home)] if home else []),
                ],
                ports=ports or {},
                variables=guard.with_ignored_files({**stage.variables, **(variables or {})}),
                working_folder=stage.working_folder,
                stop=self.stop,
                interactive=self.shell is not None,
            )
            if stage.is_machine and self.rules.isolation == "black-box":
                job = dataclasses.replace(job, own_root=True)
            elif stage.is_machine:
                job = with_own_tools(job, stage, self.files, self.rules, self.environments)
            with self._with_subject(job, guard) as (job, subject_logs):
                outcome = stage.run(job)
        if self.shell:
            raise ShellEnded(outcome)
        self.set_aside, self.limit = guard.set_aside, self.limit or outcome.limit
        streams = [("oracle stdout", outcome.stdout), ("oracle stderr", outcome.stderr), *subject_logs]
        return OracleProcess(
            outcome, reports, [log_of(name, stream) for name, stream in streams if stream.size]
        )

    @contextlib.contextmanager
    def _place(self) -> Iterator[tuple[CaseSetup, Answer]]:
        """Give where one job of the oracle runs, and the answer that is there."""
        if not self.stage.is_machine:
            yield self.stage, self.answer
            return
        with left_machine(self.stage, self.answer, self.budget, self.stop) as left:
            self.drift = self.drift or left.drift
            yield self.stage.inside(left.machine, starts_processes=False), left.answer

    def _limits(self) -> Limits:
        """Return the limits of the oracle's sandbox.

        A budget that is tight for the candidate must not starve the oracle.
        """
        own, least = limits_of(self.budget), limits_of(Budget())
        return Limits(
            seconds=SHELL_SECONDS if self.shell else self.rules.seconds or max(own.seconds, _LEAST_SECONDS),
            memory=max(own.memory, least.memory),
            processes=max(own.processes, least.processes),
            output=max(own.output, least.output),
            disk=own.disk + least.disk,
        )

    def _mounts(self, answer: Answer, guard: WorkspaceProtection, reports: dict[str, bytes]) -> list[Mount]:
        def guarded() -> Iterator[Entry]:
            return chain(answer.touched_files(), guard.workspace(answer.workspace_changes()))

        is_black_box = self.rules.isolation == "black-box"
        workspace = guard.overlay if is_black_box else guarded
        # The copy hides the machine's own folder, and with it what a server writes there from now on.
        is_copied = not self.stage.is_machine or is_black_box or guard.has_anything_to_protect()
        return [
            *([Mount("/workspace", self.stage.base, writable=True, changes=workspace)] if is_copied else []),
            Mount("/input", self.stage.input),
            Mount("/output", changes=lambda: guard.output(answer.output_entries())),
            Mount("/oracle", self.files, changes=self._journal if self.answer.evidence.journals else None),
            Mount("/verdict", writable=True, capture=lambda entries: reports.update(_read_reports(entries))),
            *(Mount(folder, writable=True) for folder in self.stage.oracle_folders),
        ]

    def _journal(self) -> list[Entry]:
        entries = read_journals(self.answer.evidence.journals, self.answer.blobs)
        lines = (f"{json.dumps(dict(entry))}\n" for entry in entries)
        return [file_entry(b"journal.jsonl", "".join(lines).encode())]

    @contextlib.contextmanager
    def _with_subject(
        self, job: Job, guard: WorkspaceProtection
    ) -> Iterator[tuple[Job, list[tuple[str, Stream]]]]:
        if self.rules.subject is None:
            yield job, []
            return
        workspace = Mount(
            "/workspace",
            self.stage.base,
            writable=True,
            changes=lambda: chain(
                self.answer.touched_files(), guard.allowed(self.answer.workspace_changes())
            ),
        )
        subject = Job(
            root=self.stage.root,
            command=self.rules.subject,
            limits=dataclasses.replace(limits_of(self.budget), seconds=job.limits.seconds),
            mounts=[workspace, Mount("/input", self.stage.input)],
            variables=self.stage.variables,
        )
        with BlackBoxServer(self.stage, subject) as server:
            variables = {**job.variables, SUBJECT_VARIABLE: str(SUBJECT_PORT)}
            yield (
                dataclasses.replace(job, ports={SUBJECT_PORT: server.path}, variables=variables),
                server.logs,
            )


def _read_reports(entries: Iterator[Entry]) -> dict[str, bytes]:
    """Read the files in /verdict.

    Past the limit there is no report at all, since part of one could mislead.
    """
    reports, room = {}, MAX_REPORT_BYTES
    for entry in entries:
        if entry.kind.has_content:
            room -= entry.size + len(entry.path)
            if room < 0:
                return {}
            reports[printable_path(entry.path)] = b"".join(entry.chunks)
    return reports


def log_of(name: str, stream: Stream) -> Log:
    """Keep the start and end of a stream as a log."""
    kept = stream.kept
    if len(kept) > 2 * _LOG_EDGE_BYTES:
        kept = kept[:_LOG_EDGE_BYTES] + b"\n[...]\n" + kept[-_LOG_EDGE_BYTES:]
    return Log(name=name, text=kept.decode(errors="backslashreplace"), size=stream.size)
