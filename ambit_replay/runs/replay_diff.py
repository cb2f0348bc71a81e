"""How a replayed run differs from the run that it replays."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from ambit_replay.formats.document import Archive
from ambit_replay.formats.evidence import Captured, Evidence
from ambit_replay.formats.oracle import Findings
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.result import ReplayOutcome, Run
from ambit_replay.formats.states import State, is_infrastructure_failure
from ambit_replay.oracles.kinds.model_judge import judge_tape
from ambit_replay.results.findings import findings_on
from ambit_replay.results.records import Records
from ambit_replay.services.journals import read_journals
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import archive_entries
from ambit_replay.store.trees.entries import order_key, printable_path
from ambit_replay.trust.encryption import SecretKey

_MAX_QUOTED = 120


@dataclass(frozen=True)
class RunComparison:
    """`difference` is the first one found, a verdict's before an output's."""

    outcome: ReplayOutcome
    rechecked: bool
    difference: str | None = None
    machine_failed: bool = False


def compare_run(slot: Slot, recorded: Records, replayed: Records, key: SecretKey | None) -> RunComparison:
    old_run, new_run = recorded.attempts[slot][-1], replayed.attempts[slot][-1]
    old, new = recorded.evidence(old_run), replayed.evidence(new_run)
    assert old is not None and new is not None  # noqa: PT018
    new_findings = findings_on(slot, replayed, key)
    broke_only_here = (
        replayed.state(slot) is State.INFRASTRUCTURE and recorded.state(slot) is not State.INFRASTRUCTURE
    )
    if is_infrastructure_failure(new_run.predicate.ending) or broke_only_here:
        cause = new.fault or (new_findings.summary if new_findings else "")
        return RunComparison(
            "inconclusive", False, f"it could not be replayed here: {cause}", machine_failed=True
        )
    if new.playback and (divergence := new.playback.report.divergence):
        if divergence.reason == "unused" and new_run.predicate.limit == "seconds":
            slow = f"it ran out of time before model call {divergence.call}; this machine may be too slow"
            return RunComparison("inconclusive", False, slow)
        difference = f"its model call {divergence.call} departs from the tape:\n{divergence.diff}"
        return RunComparison("diverged", replayed.verdict(slot) is not None, difference)

    sides = (old, recorded.folder.blobs, new, replayed.folder.blobs)
    outputs = (
        _ending_difference(old_run.predicate, new_run.predicate)
        or _journals_difference(*sides)
        or _products_difference(*sides)
    )
    verdict = recorded.verdict(slot)
    # An adjudicator's ruling is a person's word, which no oracle can recheck.
    if verdict is None or verdict.predicate.ruling or new_findings is None:
        return RunComparison("inconclusive" if outputs else "identical", False, outputs)
    old_findings = findings_on(slot, recorded, key)
    lacks_judge = replayed.state(slot) is State.PENDING and judge_tape(new_findings) is None
    if lacks_judge and (old_findings is None or (outputs and judge_tape(old_findings))):
        # A model judge's tape is withheld, or speaks of another answer than the replay gave.
        return RunComparison("inconclusive" if outputs else "identical", False, outputs)
    verdicts = _criteria_difference(old_findings, new_findings)
    if recorded.state(slot) != replayed.state(slot):
        states = f"the result says {recorded.state(slot)}, but the replay gives {replayed.state(slot)}"
        verdicts = f"{states} ({verdicts or new_findings.summary})"
    if verdicts:
        return RunComparison("diverged", True, f"{verdicts}; {outputs}" if outputs else verdicts)
    return RunComparison("equivalent" if outputs else "identical", True, outputs)


def _criteria_difference(old: Findings | None, new: Findings) -> str | None:
    if old is None:
        return None
    before, after = ({each.name: str(each.status) for each in findings.criteria} for findings in (old, new))
    for name in (*before, *after):
        if before.get(name) != after.get(name):
            return f"{name} was {before.get(name, 'absent')}, and is now {after.get(name, 'absent')}"
    return None


def _ending_difference(old: Run, new: Run) -> str | None:
    before, after = (f"{run.ending} ({run.limit})" if run.limit else run.ending for run in (old, new))
    return None if before == after else f"it ended as {before}, and now as {after}"


def _journals_difference(old: Evidence, old_blobs: Blobs, new: Evidence, new_blobs: Blobs) -> str | None:
    if old.journals != new.journals:
        for pair in zip_longest(
            read_journals(old.journals, old_blobs), read_journals(new.journals, new_blobs)
        ):
            if pair[0] != pair[1]:
                before, after = (f"{each.service}.{each.event}" if each else "nothing" for each in pair)
                change = (
                    f"{before} has other data" if before == after else f"it was {before}, and is now {after}"
                )
                return f"the journals differ at entry {(pair[0] or pair[1]).sequence}: {change}"
        return "the journals are spelt differently"
    return None if old.phases == new.phases else "its phases ended differently"


def _products_difference(old: Evidence, old_blobs: Blobs, new: Evidence, new_blobs: Blobs) -> str | None:
    before, after = old.products, new.products
    assert before is not None and after is not None  # noqa: PT018
    if before.exit_code != after.exit_code:
        return f"it exited with {before.exit_code}, and now with {after.exit_code}"
    trees = {"/workspace": (before.workspace, after.workspace), "/output": (before.output, after.output)}
    for mount, (left, right) in trees.items():
        if left.digest != right.digest:
            return f"{mount}/{_first_differing_path(left, old_blobs, right, new_blobs)} differs"
    streams = {
        "standard output": (before.stdout, after.stdout),
        "standard error": (before.stderr, after.stderr),
    }
    for name, (first, second) in streams.items():
        if first.kept != second.kept:
            return f"{name} differs {_first_differing_line(first, old_blobs, second, new_blobs)}"
    return None


def _first_differing_path(left: Archive, left_blobs: Blobs, right: Archive, right_blobs: Blobs) -> str:
    for pair in zip_longest(_summaries(left, left_blobs), _summaries(right, right_blobs)):
        if pair[0] != pair[1]:
            return printable_path(min((summary[0] for summary in pair if summary), key=order_key))
    return ""


def _summaries(archive: Archive, blobs: Blobs) -> Iterator[tuple[bytes, str, bytes]]:
    for entry in archive_entries(archive, blobs, "A run's files"):
        hasher = hashlib.sha256(entry.target)
        for chunk in entry.chunks:
            hasher.update(chunk)
        yield entry.path, entry.kind.value, hasher.digest()


def _first_differing_line(left: Captured, left_blobs: Blobs, right: Captured, right_blobs: Blobs) -> str:
    sides = (
        blobs.read(stream.kept.digest, "A run's output", stream.kept.size).splitlines(keepends=True)
        for stream, blobs in ((left, left_blobs), (right, right_blobs))
    )
    for number, lines in enumerate(zip_longest(*sides, fillvalue=b""), 1):
        if lines[0] != lines[1]:
            before, after = (repr(line[:_MAX_QUOTED].decode(errors="backslashreplace")) for line in lines)
            return f"at line {number}: it was {before}, and is now {after}"
    return ""
