"""What an adjudicator is shown of a run, and the ruling that they sign."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from ambit_replay.cases.verify import SealedCase
from ambit_replay.errors import InputError
from ambit_replay.formats.digests import short
from ambit_replay.formats.document import iso, now
from ambit_replay.formats.oracle import CriterionResult, CriterionStatus, Findings
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.result import Verdict
from ambit_replay.formats.states import Judgement, State
from ambit_replay.results.findings import write_findings
from ambit_replay.results.records import Records
from ambit_replay.results.summary import describe_doubts
from ambit_replay.store.config_files import unknown_name
from ambit_replay.store.trees.archives import archive_entries
from ambit_replay.trust.attestation import sign
from ambit_replay.trust.identity import Identity

Ruling = Literal["pass", "fail", "violation", "void", "uphold"]
MAX_TASK_BYTES = 256 * 1024
_OUTCOMES: dict[Ruling, tuple[Judgement, State]] = {
    "pass": ("passed", State.SUCCESS),
    "fail": ("failed", State.FAILURE),
    "violation": ("violation", State.VIOLATION),
    "void": ("broken", State.INFRASTRUCTURE),
}


@dataclass(frozen=True)
class WaitingRun:
    """A run that needs a ruling.

    `run` is the start of the run's digest, which says nothing of its candidate.
    """

    run: str
    case: str
    awaits: Literal["judge", "adjudicator"]
    why: str
    since: str
    due: str
    overdue: bool


@dataclass(frozen=True)
class Brief:
    """What a ruling needs, without the names of the candidates and their models."""

    run: str
    case: str
    state: State
    doubts: str
    ending: str
    seal_probe_passed: bool
    finished: str
    task: str | None
    summary: str | None
    decision: str | None
    criteria: tuple[CriterionResult, ...]
    answer: str | None


def waiting_runs(records: Records) -> list[WaitingRun]:
    """List the runs that need a ruling.

    In the order of their digests: the plan's order would give the candidates away.
    """
    pending = (slot for slot in records.attempts if records.counted_state(slot) is State.PENDING)
    return sorted((_waiting(slot, records) for slot in pending), key=lambda each: (each.case, each.run))


def _waiting(slot: Slot, records: Records) -> WaitingRun:
    run, case, verdict = records.attempts[slot][-1], records.cases[slot.case_id], records.verdict(slot)
    since = run.predicate.signed_at
    if verdict and records.state(slot) is not State.PENDING:
        raised = (notice.predicate.signed_at for notice in records.doubts(slot))
        since = max(since, min(raised, default=verdict.predicate.signed_at))
    due = since + timedelta(days=case.seal.predicate.profile.longest_wait_days)
    why = describe_doubts(slot, records) or (
        "the oracle could not decide" if verdict else "it is not yet judged"
    )
    awaits: Literal["judge", "adjudicator"] = "adjudicator" if verdict else "judge"
    return WaitingRun(short(run.digest), case.name, awaits, why, iso(since), iso(due), now() > due)


def brief_on(slot: Slot, records: Records, case: SealedCase | None, findings: Findings | None) -> Brief:
    """Gather what an adjudicator needs to rule on one run."""
    run, names = records.attempts[slot][-1], _telling_names(records)

    def blind(text: str) -> str:
        return names.sub("[candidate]", text)

    answer = findings.data.get("answer") if findings else None
    return Brief(
        run=short(run.digest),
        case=records.cases[slot.case_id].name,
        state=records.counted_state(slot),
        doubts=describe_doubts(slot, records),
        ending=run.predicate.ending,
        seal_probe_passed=run.predicate.seal_probe_passed,
        finished=iso(run.predicate.signed_at),
        task=_task_text(case) if case else None,
        summary=blind(findings.summary) if findings else None,
        decision=findings.decision if findings else None,
        criteria=tuple(
            each.model_copy(update={"detail": blind(each.detail)})
            for each in (findings.criteria if findings else ())
        ),
        answer=blind(answer) if isinstance(answer, str) else None,
    )


def _telling_names(records: Records) -> re.Pattern[str]:
    """Match the name of every candidate and model, since hiding only some would reveal the rest."""
    names = {candidate.name for candidate in records.plan.predicate.candidates}
    for use in (run.predicate.model_use for run in records.all_attempts()):
        names.update((*use.requested_models, *use.answering_models) if use else ())
    choices = "|".join(map(re.escape, sorted(filter(None, names), key=len, reverse=True)))
    return re.compile(rf"(?<!\w)({choices})(?!\w)", re.IGNORECASE)


def _task_text(case: SealedCase) -> str | None:
    task, text = case.require_task(), None
    for entry in archive_entries(task.contents.input, task.blobs, f"The input of the case {case.name}"):
        if entry.path == b"task.md" and entry.size <= MAX_TASK_BYTES:
            text = b"".join(entry.chunks).decode("utf-8-sig", errors="replace")
    return text


def add_ruling(
    slot: Slot,
    records: Records,
    ruling: Ruling,
    reason: str,
    criteria: Mapping[str, CriterionStatus],
    earlier: Findings,
    identity: Identity,
) -> None:
    """Append a verdict that supersedes the latest one. Its reason is encrypted with its findings."""
    run, case, latest = records.attempts[slot][-1], records.cases[slot.case_id], records.verdict(slot)
    assert latest is not None
    said = latest.predicate
    judgement, meant = _OUTCOMES.get(ruling, (said.judgement, said.state))
    state = records.state_given(run.predicate, judgement, exit_status_judged=said.exit_status_judged)
    if state is State.PENDING:
        raise InputError(
            "The oracle could not decide that run, so there is no verdict to uphold.", "Rule on it."
        )
    if state is not meant:
        raise InputError(
            f"That run ended as {run.predicate.ending}, which is a {state} whatever its answer.",
            "A ruling can change the oracle's judgement, but not how a run ended. Use --rule uphold.",
        )
    findings = earlier.model_copy(
        update={
            "summary": f"ruled {ruling}: {reason}",
            "criteria": _decided(earlier.criteria, criteria, passed=ruling == "pass"),
        }
    )
    recipient, secret = case.seal.predicate.recipient, case.status.key is None
    verdict = Verdict(
        signed_at=now(),
        run=run.digest,
        judgement=judgement,
        exit_status_judged=said.exit_status_judged,
        state=state,
        findings=write_findings(findings, recipient, records.folder.blobs, secret=secret),
        set_aside=said.set_aside,
        ruling=True,
        settles=tuple(notice.digest for notice in records.doubts(slot)) or None,
        amendment=said.amendment,
        supersedes=latest.digest,
    )
    records.file_notices()
    records.add_verdict(sign(verdict, identity))


def _decided(
    criteria: tuple[CriterionResult, ...], decided: Mapping[str, CriterionStatus], *, passed: bool
) -> tuple[CriterionResult, ...]:
    names = [each.name for each in criteria]
    for name in (each for each in decided if each not in names):
        raise InputError(unknown_name("criterion", name, names))
    if passed and any(status != "met" for status in decided.values()):
        raise InputError("A run that passes has met every criterion.", "Rule fail, or drop --missed.")
    return tuple(
        each.model_copy(update={"status": "met" if passed else decided.get(each.name, each.status)})
        for each in criteria
    )
