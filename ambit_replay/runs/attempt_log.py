"""The home's own log of every attempt, which outlasts whatever is done to a result's folder.

`attempts/PLAN/CANDIDATE` is a text file that only grows, and is read a line at a time. A plan and its
extensions share one log, under the first plan's digest. Its lines are:

    start CASE REPEAT                  an attempt is about to start
    run CASE REPEAT DIGEST ENDING      its signed run is in the result
    verdict CASE REPEAT DIGEST STATE   a verdict on that run is in the result
"""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import from_hex, to_hex
from ambit_replay.formats.plan import EarlierPlan, Slot
from ambit_replay.formats.result import Run, Verdict
from ambit_replay.formats.states import State
from ambit_replay.results.records import Records
from ambit_replay.store.files import locked_folder
from ambit_replay.store.home import Home
from ambit_replay.trust.attestation import Attestation

_DIGEST = "sha256:[0-9a-f]{64}"
# A line that a full disk cut short runs into the next, so only the end of a line is read.
_LINE = re.compile(rf"(start|run|verdict) ({_DIGEST}) ([1-9]\d*)(?: ({_DIGEST}) ([a-z_-]+))?\n")


class _Line(NamedTuple):
    event: str
    slot: Slot
    digest: str
    outcome: str


class AttemptLog:
    """Writes one plan's attempts to the log. Threads may share it."""

    def __init__(self, folder: Path, unfinished: Counter[Slot]) -> None:
        self._folder = folder
        self._unfinished = unfinished

    def start(self, slot: Slot) -> int:
        """Log that an attempt starts, and return how often it has started before and left no run."""
        self._append("start", slot)
        return self._unfinished.pop(slot, 0)

    def add_run(self, run: Attestation[Run]) -> None:
        """Log a run, once it is in the result's folder."""
        self._append("run", run.predicate.slot, run.digest, run.predicate.ending)

    def add_found_run(self, run: Attestation[Run]) -> None:
        """Log a run that an earlier command left in the result's folder."""
        if not self._unfinished.pop(run.predicate.slot, 0):
            self._append("start", run.predicate.slot)
        self.add_run(run)

    def add_verdict(self, slot: Slot, verdict: Attestation[Verdict]) -> None:
        """Log a verdict, once it is in the result's folder."""
        self._append("verdict", slot, verdict.digest, verdict.predicate.state)

    def _append(self, event: str, slot: Slot, *details: str) -> None:
        # One short write in append mode is never mixed with another thread's.
        with (self._folder / to_hex(slot.candidate)).open("a", encoding="ascii") as file:
            file.write(" ".join((event, slot.case_id, str(slot.repeat), *details)) + "\n")


@contextlib.contextmanager
def open_attempt_log(home: Home, records: Records) -> Iterator[AttemptLog]:
    """Open a plan's log, and keep other commands from running that plan, even in a copy of its folder.

    Raises `VerificationError` if the result's folder has lost a run or a verdict that the log names.
    """
    folder = home.create() / "attempts" / to_hex(records.plans[0].digest)
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    folder.mkdir(exist_ok=True)
    with locked_folder(folder):
        unfinished: Counter[Slot] = Counter()
        logged = 0
        for line in _read(folder):
            if line.event == "start":
                unfinished[line.slot] += 1
                continue
            _require_in_result(line, records)
            if line.event == "run":
                del unfinished[line.slot]
                logged += 1
        log = AttemptLog(folder, unfinished)
        if logged < sum(1 for _ in records.attempts.all_digests()):
            _add_unlogged(records, log, folder)
        yield log


def _add_unlogged(records: Records, log: AttemptLog, folder: Path) -> None:
    """Log the runs that another home made, or that were filed just before a kill."""
    logged = {line.digest for line in _read(folder)}
    for run in (run for run in records.all_attempts() if run.digest not in logged):
        log.add_found_run(run)
        for verdict in records.verdicts.get(run.digest, ()):
            log.add_verdict(run.predicate.slot, verdict)


def earlier_plans(home: Home, case_ids: Collection[str], candidates: Collection[str]) -> list[EarlierPlan]:
    """List the logged plans that started any of these candidates on any of these cases."""
    found = []
    for folder in sorted((home.path / "attempts").glob("[!.]*")):
        lines = (line for line in _read(folder, candidates) if line.slot.case_id in case_ids)
        counts = Counter(line.outcome or line.event for line in lines)
        if (runs := counts["start"] - counts["not-started"]) > 0:
            failures = counts[State.FAILURE] + counts[State.VIOLATION]
            found.append(EarlierPlan(plan=from_hex(folder.name), runs=runs, failures=failures))
    return found


def _read(folder: Path, candidates: Collection[str] | None = None) -> Iterator[_Line]:
    for candidate in candidates or [from_hex(path.name) for path in folder.glob("[!.]*")]:
        path = folder / to_hex(candidate)
        with contextlib.suppress(FileNotFoundError), path.open(encoding="ascii", errors="replace") as file:
            for match in filter(None, map(_LINE.search, file)):
                event, case_id, repeat, digest, outcome = match.groups("")
                slot = Slot(case_id=case_id, candidate=candidate, repeat=int(repeat))
                yield _Line(event, slot, digest, outcome)


def _require_in_result(line: _Line, records: Records) -> None:
    path = records.folder.path_in("runs" if line.event == "run" else "verdicts", line.digest)
    if not path.exists():
        is_planned = any(slot == line.slot for slot, _ in records.slots())
        what = records.describe(line.slot) if is_planned else "an extension of its plan"
        raise VerificationError(
            f"{records.folder.path} cannot be resumed: this home signed a {line.event} of "
            f"{what} that is no longer there ({path}).",
            "Put the file back, or resume the newest copy of the folder. To start again, name a new folder "
            "with -o; its plan will say that earlier runs were made.",
        )
