"""Compares a replayed run with the run that it replays: its verdict, its changed files and its drift."""

from dataclasses import dataclass
from itertools import zip_longest

from ambit_replay.formats.evidence import Captured, Evidence
from ambit_replay.formats.oracle import Findings
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.result import TAPES_WEAKEST_FIRST, ReplayOutcome, Run, RunCheck, TapeOutcome
from ambit_replay.formats.states import State, is_infrastructure_failure
from ambit_replay.formats.tape import TapeMatch
from ambit_replay.oracles.kinds.model_judge import judge_tape
from ambit_replay.results.findings import findings_on
from ambit_replay.results.records import Records
from ambit_replay.runs.judge import UnsignedVerdict
from ambit_replay.runs.product_diff import Differs, files_difference, running_difference
from ambit_replay.services.journals import read_journals
from ambit_replay.store.blobs import Blobs
from ambit_replay.trust.encryption import SecretKey

_MAX_QUOTED = 120


@dataclass(frozen=True)
class RunComparison:
    """How one replayed run compares with the recorded one.

    `check` is what gets signed. `difference` may quote the case, and says what matters most first.
    """

    check: RunCheck
    difference: str | None = None
    machine_failed: bool = False


def was_cut_short(run: Run) -> bool:
    """Whether a limit stopped the run, at a point in its work that no replay can hit again."""
    return run.ending == "over-budget"


def why_unfinished(slot: Slot, recorded: Records, replayed: Records) -> str | None:
    """Why a replay did not get as far as the recorded run. What such a replay left is not judged."""
    old, new = recorded.attempts[slot][-1].predicate, replayed.attempts[slot][-1].predicate
    evidence = replayed.evidence(replayed.attempts[slot][-1])
    if evidence is None or evidence.recording:
        return None
    match = evidence.playback.report if evidence.playback else None
    if match and match.divergence and match.divergence.reason == "changed":
        return _joined(f"its model call {match.divergence.call} is not the taped one", _drift(match))
    if was_cut_short(new) and (not was_cut_short(old) or (match and match.divergence)):
        return f"it ran out of its budget of {new.limit} sooner than the recorded run, as on a slower machine"
    if match and match.divergence and match.divergence.reason == "unused":
        return f"it ended without making model call {match.divergence.call} of the tape"
    if match and (match.divergence or (match.untaped_calls and new.ending != old.ending)):
        return "it needed a model call that is not on the tape"
    return None


def compare_run(
    slot: Slot, recorded: Records, replayed: Records, key: SecretKey | None, rejudged: UnsignedVerdict | None
) -> RunComparison:
    """Compare the two runs. `rejudged` is the oracle's new word on the recorded work of a run cut short."""
    old_run, new_run = recorded.attempts[slot][-1], replayed.attempts[slot][-1]
    old, new = recorded.evidence(old_run), replayed.evidence(new_run)
    assert old is not None and new is not None  # noqa: PT018
    old_findings, new_findings = findings_on(slot, recorded, key), findings_on(slot, replayed, key)
    match = new.playback.report if new.playback else None
    stored = _rejudged_difference(slot, recorded, old_findings, rejudged)

    def found(
        outcome: ReplayOutcome, same_verdict: bool | None = None, same_files: bool | None = None
    ) -> RunCheck:
        return RunCheck(
            slot=slot,
            outcome=outcome,
            same_verdict=same_verdict,
            same_files=same_files,
            tape=_tape_outcome(new, old_findings, new_findings),
            unexplained_lines=match.unexplained_lines if match else 0,
            same_verdict_on_recorded_files=not stored if rejudged else None,
        )

    broke_only_here = (
        replayed.state(slot) is State.INFRASTRUCTURE and recorded.state(slot) is not State.INFRASTRUCTURE
    )
    if is_infrastructure_failure(new_run.predicate.ending) or broke_only_here:
        cause = new.fault or (new_findings.summary if new_findings else "")
        difference = _joined(f"it could not be replayed here: {cause}", _untaped_download(new, new_findings))
        return RunComparison(found("inconclusive"), difference, True)
    if unfinished := why_unfinished(slot, recorded, replayed):
        return RunComparison(found("inconclusive"), _joined(stored, unfinished))

    sides = (old, recorded.folder.blobs, new, replayed.folder.blobs)
    assert old.products is not None and new.products is not None  # noqa: PT018
    changed = files_difference(old.products, recorded.folder.blobs, new.products, replayed.folder.blobs)
    files = str(changed) if changed and changed.what > Differs.LOG else None
    outputs = (
        _ending_difference(old_run.predicate, new_run.predicate)
        or _journals_difference(*sides)
        or files
        or running_difference(old.products, new.products)
        or _streams_difference(*sides)
        or (f"only logs and process ids differ, such as {changed.path}" if changed else None)
    )
    untaped = _untaped_download(new, new_findings)
    if not _is_rechecked(slot, recorded, replayed, old_findings, new_findings, bool(outputs)):
        outcome: ReplayOutcome = "inconclusive" if outputs or stored else "identical"
        return RunComparison(
            found(outcome, None, not files), _joined(stored, _drift(match), untaped, outputs)
        )
    assert new_findings is not None
    verdicts = _criteria_difference(old_findings, new_findings)
    if recorded.state(slot) != replayed.state(slot):
        states = f"the result says {recorded.state(slot)}, but the replay gives {replayed.state(slot)}"
        verdicts = f"{states} ({verdicts or new_findings.summary})"
    outcome = "equivalent" if outputs else "identical"
    if verdicts or stored:
        may_be_our_doing = was_cut_short(old_run.predicate) or (match and match.untaped_calls) or untaped
        outcome = "inconclusive" if may_be_our_doing else "diverged"
    difference = _joined(stored, verdicts, _drift(match), untaped, outputs)
    return RunComparison(found(outcome, not verdicts, not files), difference)


def _joined(*differences: str | None) -> str | None:
    return "; ".join(filter(None, differences)) or None


def _is_rechecked(
    slot: Slot,
    recorded: Records,
    replayed: Records,
    old: Findings | None,
    new: Findings | None,
    outputs_differ: bool,
) -> bool:
    verdict = recorded.verdict(slot)
    # An adjudicator's ruling is a person's word, which no oracle can recheck.
    if verdict is None or verdict.predicate.ruling or new is None:
        return False
    lacks_judge = replayed.state(slot) is State.PENDING and judge_tape(new) is None
    # A model judge's tape may be withheld, or speak of another answer than the replay gave.
    return not (lacks_judge and (old is None or (outputs_differ and judge_tape(old))))


def _tape_outcome(evidence: Evidence, old: Findings | None, new: Findings | None) -> TapeOutcome:
    heard = judge_tape(new)
    # Not by this command's flags: an earlier one may have left these findings in the folder.
    if evidence.recording or (heard and heard != judge_tape(old)):
        return "live"
    tapes = (evidence.mirrors, new.mirrors if new else None)
    outcomes: list[TapeOutcome] = ["exact" if heard or any(each and each.files for each in tapes) else "none"]
    if evidence.playback:
        match = evidence.playback.report.match
        outcomes.append("drifted" if match == "diverged" else match)
    if _untaped_download(evidence, new):
        outcomes.append("inexact")
    return min(outcomes, key=TAPES_WEAKEST_FIRST.index)


def _untaped_download(evidence: Evidence, findings: Findings | None) -> str | None:
    for who, tape in (("it", evidence.mirrors), ("its oracle", findings.mirrors if findings else None)):
        if tape and tape.untaped:
            return f"{who} asked the mirrors for {tape.untaped[0]}, which is not on the tape"
    return None


def _drift(match: TapeMatch | None) -> str | None:
    if not match or not match.unexplained_lines:
        return None
    first, more = match.differences[0], match.unexplained_lines - 1
    rest = f" and {more} more line{'s' * (more > 1)}" if more else ""
    quoted = repr(first.recorded[:_MAX_QUOTED])
    return f"call {first.call} of the tape has text that the replay never produced: {quoted}{rest}"


def _rejudged_difference(
    slot: Slot, recorded: Records, findings: Findings | None, rejudged: UnsignedVerdict | None
) -> str | None:
    verdict = recorded.verdict(slot)
    if verdict is None or rejudged is None:
        return None
    difference = _criteria_difference(findings, rejudged.findings)
    if verdict.predicate.judgement != rejudged.judgement:
        difference = f"they were judged {verdict.predicate.judgement}, and now {rejudged.judgement}"
    return difference and f"the recorded files do not get the recorded verdict ({difference})"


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
        return "the journals are encoded differently"
    return None if old.phases == new.phases else "its phases ended differently"


def _streams_difference(old: Evidence, old_blobs: Blobs, new: Evidence, new_blobs: Blobs) -> str | None:
    before, after = old.products, new.products
    assert before is not None and after is not None  # noqa: PT018
    if before.exit_code != after.exit_code:
        return f"it exited with {before.exit_code}, and now with {after.exit_code}"
    streams = {
        "standard output": (before.stdout, after.stdout),
        "standard error": (before.stderr, after.stderr),
    }
    for name, (first, second) in streams.items():
        if first.kept != second.kept:
            return f"{name} differs {_first_differing_line(first, old_blobs, second, new_blobs)}"
    return None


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
