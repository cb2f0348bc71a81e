"""Drafts and checks the suitable commits of a range, several at a time."""

import dataclasses
import hashlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ambit_replay.authoring.check.check import check_draft
from ambit_replay.authoring.history.commits import commit_event, project_path, repository_at
from ambit_replay.authoring.history.draft import draft_event
from ambit_replay.authoring.history.event import DraftChoices, UnusableEventError
from ambit_replay.authoring.mining.commits import CommitFilter, FoundCommit, commits_in
from ambit_replay.authoring.mining.journal import Journal
from ambit_replay.authoring.scaffold import name_from
from ambit_replay.authoring.tasks.model import TaskModelError
from ambit_replay.cases.lock import read_case_lock
from ambit_replay.errors import InputError, MachineError
from ambit_replay.gateway.server import Gateway
from ambit_replay.runs.thread_pool import for_each
from ambit_replay.runtime import Runtime
from ambit_replay.store.config_files import read_text
from ambit_replay.store.files import PARTIAL_PREFIX, locked_folder, remove_tree

_MAX_PROJECT_NAME = 40
_WAIT_SECONDS = 0.2


@dataclass(frozen=True)
class MinedCase:
    """A case that passed its check. `fail_to_pass` and `pass_to_pass` count its tests."""

    name: str
    path: Path
    commit: str
    subject: str
    fail_to_pass: int
    pass_to_pass: int


@dataclass(frozen=True)
class SkippedCommit:
    """A commit that made no case.

    Attributes:
        tried: Whether it was drafted, and not ruled out by its paths.
        machine_failed: Whether this machine was at fault, so that the next command tries it again.
    """

    commit: str
    subject: str
    reason: str
    tried: bool
    machine_failed: bool = False


@dataclass(frozen=True)
class MineReport:
    """Both lists are newest first. `not_reached` counts the older commits that the limit left out."""

    cases: tuple[MinedCase, ...]
    skipped: tuple[SkippedCommit, ...]
    not_reached: int


@dataclass(frozen=True)
class MineRequest:
    """The arguments of `case_mine`."""

    location: str
    revisions: str
    output: Path
    since: datetime | str | None
    limit: int | None
    repeats: int
    project: str
    history: bool
    choices: DraftChoices


def mine(request: MineRequest, runtime: Runtime, gateway: Gateway) -> MineReport:
    """Write a case's folder for each commit that makes a fair case and passes its check."""
    project = project_path(request.project)
    journal = Journal(request.output, _settings(request, project, runtime))
    with repository_at(request.location, runtime) as repository:
        commits = commits_in(repository, request.revisions, request.since)
        runtime.sandbox()
        journal.start()
        with locked_folder(request.output):
            for leftover in request.output.glob(f"{PARTIAL_PREFIX}*"):
                remove_tree(leftover)
            found = map(CommitFilter(repository, project, request.choices.test_files).look_at, commits)
            miner = _Miner(request, journal, len(commits), runtime, gateway)
            for_each(miner.to_try(found), miner.settle, runtime)
    outcomes = [miner.outcomes[commit] for commit in commits if commit in miner.outcomes]
    return MineReport(
        tuple(each for each in outcomes if isinstance(each, MinedCase)),
        tuple(each for each in outcomes if isinstance(each, SkippedCommit)),
        len(commits) - len(outcomes),
    )


def _settings(request: MineRequest, project: str, runtime: Runtime) -> dict[str, object]:
    choices = request.choices
    return dataclasses.asdict(choices) | {
        "template": choices.template and read_text(Path(choices.template)),
        "project": project,
        "history": request.history,
        "repeats": request.repeats,
        "offline": runtime.options.offline,
        "sandbox": runtime.options.sandbox,
    }


class _Miner:
    def __init__(
        self, request: MineRequest, journal: Journal, total: int, runtime: Runtime, gateway: Gateway
    ) -> None:
        self.outcomes: dict[str, MinedCase | SkippedCommit] = {}
        self._request, self._journal, self._total = request, journal, total
        self._runtime, self._gateway = runtime, gateway
        self._change = threading.Condition()
        self._kept = self._under_way = 0

    def to_try(self, commits: Iterator[FoundCommit]) -> Iterator[FoundCommit]:
        """Yield the commits that need drafting, and settle the others on the way."""
        while self._has_room() and (found := next(commits, None)):
            if found.reason:
                self._note(SkippedCommit(found.commit, found.subject, found.reason, tried=False))
            elif folder := self._earlier_folder(found):
                self._note(_mined_case(found, folder))
            elif reason := self._journal.reason_to_skip(found.commit):
                self._note(SkippedCommit(found.commit, found.subject, reason, tried=True))
            else:
                with self._change:
                    self._under_way += 1
                yield found

    def _has_room(self) -> bool:
        """Wait until one more case could not pass the limit, so that the same commits are always kept."""
        limit = self._request.limit
        with self._change:
            while (
                limit
                and self._kept < limit <= self._kept + self._under_way
                and not self._runtime.stop.is_set()
            ):
                self._change.wait(_WAIT_SECONDS)
            return not (self._runtime.stop.is_set() or (limit and self._kept >= limit))

    def _note(self, outcome: MinedCase | SkippedCommit) -> None:
        with self._change:
            self.outcomes[outcome.commit] = outcome
            self._kept += isinstance(outcome, MinedCase)

    def settle(self, found: FoundCommit) -> None:
        """Draft and check one commit, and say the outcome."""
        started = time.monotonic()
        outcome = self._try(found)
        news = f"kept as {outcome.name}" if isinstance(outcome, MinedCase) else f"skipped: {outcome.reason}"
        with self._change:
            self._note(outcome)
            self._under_way -= 1
            self._change.notify_all()
            self._runtime.say(
                f"[{len(self.outcomes)} of {self._total} commits, {self._kept} kept] "
                f"{found.commit[:8]} ({time.monotonic() - started:.0f} s) {news.splitlines()[0]}"
            )

    def _try(self, found: FoundCommit) -> MinedCase | SkippedCommit:
        folder = self._request.output / self._name(found)
        # It is beside the final folder, so that the paths in case.toml hold for both.
        staged = folder.with_name(PARTIAL_PREFIX + folder.name)
        skipped = SkippedCommit(found.commit, found.subject, "", tried=True)
        try:
            with self._runtime.part() as runtime:
                self._draft_and_check(found, folder.name, staged, runtime)
            staged.rename(folder)
        except TaskModelError:
            raise
        except UnusableEventError as error:
            self._journal.record(found.commit, error.reason)
            return dataclasses.replace(skipped, reason=error.reason)
        except (InputError, MachineError) as error:
            # The user can put these right, as by fetching a submodule, so the next command tries again.
            reason = f"{error.message} {error.remedy}".strip()
            return dataclasses.replace(skipped, reason=reason, machine_failed=isinstance(error, MachineError))
        finally:
            remove_tree(staged)
        self._journal.record(found.commit)
        return _mined_case(found, folder)

    def _draft_and_check(self, found: FoundCommit, name: str, folder: Path, runtime: Runtime) -> None:
        request = self._request
        event = commit_event(
            request.location, found.commit, folder, runtime, project=request.project, history=request.history
        )
        choices = dataclasses.replace(request.choices, name=name)
        draft, drafted = draft_event(event, folder, choices, runtime, self._gateway, own_tests_only=True)
        if draft is None or drafted.task == "placeholder":
            raise event.unusable("its tests show nothing about the fault from which to make a task.", "")
        _, report = check_draft(draft, runtime, request.repeats)
        if broken := [each for each in report.problems if each.stage == "setup"]:
            raise MachineError(broken[0].message)
        if report.problems:
            raise event.unusable(f"it failed its check. {report.problems[0].message}", "")

    def _name(self, found: FoundCommit) -> str:
        place = self._request.location
        words = (place if ":" in place else str(Path(place).resolve())).rstrip("/").removesuffix(".git")
        project = name_from(words.rstrip("/").rpartition("/")[2][:_MAX_PROJECT_NAME], "case")
        return f"{project}{_name_ending(found)}"

    def _earlier_folder(self, found: FoundCommit) -> Path | None:
        """Find a commit's case, even if the repository had another name when it was made."""
        return next(iter(self._request.output.glob(f"[!.]*{_name_ending(found)}")), None)


def _name_ending(found: FoundCommit) -> str:
    """A runner sees a case's name, so it does not show the id of the fix."""
    return f"-{found.committed:%Y%m}-{hashlib.sha256(found.commit.encode()).hexdigest()[:8]}"


def _mined_case(found: FoundCommit, folder: Path) -> MinedCase:
    lock = read_case_lock(folder)
    lists = (lock.tests.fail_to_pass, lock.tests.pass_to_pass) if lock and lock.tests else ((), ())
    return MinedCase(folder.name, folder, found.commit, found.subject, len(lists[0]), len(lists[1]))
