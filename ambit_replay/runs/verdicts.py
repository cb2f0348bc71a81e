"""Signing verdicts on a plan's runs, and the result that closes it."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice, zip_longest

from ambit_replay.cases.case_key import find_case_key
from ambit_replay.cases.verify import SealedCase, is_grant_of
from ambit_replay.formats.document import now
from ambit_replay.formats.oracle import Findings
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.result import ROWS_PER_PAGE, Result, ResultRow, RowPage, Verdict
from ambit_replay.formats.states import State, is_infrastructure_failure
from ambit_replay.gateway.server import Gateway
from ambit_replay.results.findings import findings_on, write_findings
from ambit_replay.results.records import CaseRecord, Records
from ambit_replay.runs.judge import Judge
from ambit_replay.runs.kept_machine import KeptMachine
from ambit_replay.runs.oracle_downloads import VerdictDownloads
from ambit_replay.runtime import Runtime
from ambit_replay.trust.attestation import Attestation, sign
from ambit_replay.trust.encryption import SecretKey
from ambit_replay.trust.identity import Identity


class PlanJudge:
    """Judges those of a plan's cases whose keys the user holds, and which the plan lets them judge.

    `cases` and `keys` are by planned id, as `Records.cases` is.
    """

    def __init__(
        self,
        records: Records,
        cases: Mapping[str, SealedCase],
        identity: Identity,
        runtime: Runtime,
        gateway: Gateway,
    ) -> None:
        self._records = records
        self._cases = cases
        self._identity = identity
        for case_id, case in cases.items():
            records.cases[case_id].learn(case.notices)
        # A reveal can be what entitles this judge, so a verifier must find it in the result.
        records.file_notices()
        self.keys = {
            case_id: key
            for case_id, case in cases.items()
            if (key := self._entitling_key(case, records.cases[case_id]))
        }
        self._downloads = VerdictDownloads(records, runtime)
        self._judge = Judge(runtime, gateway, {cases[each].case_id: key for each, key in self.keys.items()})

    def can_judge(self, slot: Slot) -> bool:
        run, latest = self._records.last_run(slot), self._records.verdict(slot)
        if (
            run is None
            or is_infrastructure_failure(run.predicate.ending)
            or (latest and latest.predicate.ruling)
        ):
            return False
        return slot.case_id in self.keys and slot.case_id not in self._records.withheld.evidence

    def owes_verdict(self, slot: Slot) -> bool:
        """Say whether a run still needs to be judged, and can be.

        A broken oracle is tried again on the same outputs: the candidate gets no second chance.
        """
        unjudged = self._records.verdict(slot) is None or self._records.state(slot) is State.INFRASTRUCTURE
        return unjudged and self.can_judge(slot)

    def judge(self, slot: Slot, earlier: Findings | None = None, kept: KeptMachine | None = None) -> None:
        """Judge one run, and sign the verdict.

        `earlier` are another result's findings on this run; by default, this result's own are used.
        `kept` may hold the run's live machine.
        """
        records, key = self._records, self.keys[slot.case_id]
        run, before, case = records.attempts[slot][-1], records.verdicts_on(slot), records.cases[slot.case_id]
        answer = self._judge.answers.of_record(records, slot, self._cases[slot.case_id], kept)
        unsigned_verdict = self._judge.unsigned_verdict(
            self._cases[slot.case_id],
            answer,
            earlier or findings_on(slot, records, key),
            self._downloads.source(slot, self._cases[slot.case_id].require_task(), key),
        )
        secret = case.status.key is None
        verdict = Verdict(
            signed_at=now(),
            run=run.digest,
            judgement=unsigned_verdict.judgement,
            exit_status_judged=unsigned_verdict.exit_status_judged,
            state=records.state_given(
                run.predicate,
                unsigned_verdict.judgement,
                exit_status_judged=unsigned_verdict.exit_status_judged,
            ),
            findings=write_findings(
                unsigned_verdict.findings, key.recipient, records.folder.blobs, secret=secret
            ),
            downloads=self._downloads.store(unsigned_verdict.findings.mirrors, key),
            set_aside=len(unsigned_verdict.findings.set_aside) or None,
            amendment=case.amendment_digest,
            supersedes=before[-1].digest if before else None,
        )
        records.add_verdict(sign(verdict, self._identity))

    def _entitling_key(self, case: SealedCase, record: CaseRecord) -> SecretKey | None:
        """The key, with the user's grant of it filed in the result, so that a verifier sees their right."""
        signer = self._identity.signer
        key = find_case_key(case, self._identity) if case.has_vault else None
        if key is None or key.recipient != record.seal.predicate.recipient:
            return None
        if not record.may_judge(signer, self._records.plan.predicate):
            for grant in case.grants:
                if (
                    grant.predicate.to_signer == signer
                    and is_grant_of(grant, record.seal)
                    and grant not in record.grants
                ):
                    self._records.folder.add("cases", grant)
                    record.grants.append(grant)
        return key if record.may_judge(signer, self._records.plan.predicate) else None


def close_plan(records: Records, identity: Identity) -> Attestation[Result]:
    """Sign a result that accounts for all the records, unless the present one does."""
    previous, blobs = records.result, records.folder.blobs
    amendments, cases = tuple(each.digest for each in records.amendments()) or None, records.case_versions()
    if previous and previous.predicate.amendments == amendments:
        pairs = zip_longest(records.folder.rows(previous.predicate), _rows(records))
        if all(signed == present for signed, present in pairs):
            return previous
    records.file_notices()
    pages = _in_pages(_rows(records))
    first, paged = next(pages, ()), None
    if second := next(pages, None):
        paged = tuple(blobs.put(RowPage(rows=each).to_bytes()) for each in chain((first, second), pages))
    result = Result(
        signed_at=now(),
        plan=records.plan.digest,
        rows=None if paged else first,
        pages=paged,
        grants=tuple(grant.digest for case in cases for grant in case.grants),
        notices=tuple(notice.digest for case in cases for notice in case.notices) or None,
        amendments=amendments,
        supersedes=previous.digest if previous else None,
    )
    records.result = sign(result, identity)
    records.folder.replace_result(records.result, previous)
    return records.result


def _rows(records: Records) -> Iterator[ResultRow]:
    return (records.row(slot) for slot, _ in records.slots())


def _in_pages(rows: Iterator[ResultRow]) -> Iterator[tuple[ResultRow, ...]]:
    while page := tuple(islice(rows, ROWS_PER_PAGE)):
        yield page
