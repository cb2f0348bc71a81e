"""The records that a report is made from: each plan once, and for the public only what `publish` sends."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from ambit_replay.cases.verify import SealedCase
from ambit_replay.cases.versions import is_version_of
from ambit_replay.distribution.artifact import Audience
from ambit_replay.errors import InputError
from ambit_replay.formats.custody import alias
from ambit_replay.formats.result import Withheld
from ambit_replay.results.records import CaseRecord, Records
from ambit_replay.results.verify import VerifiedResult
from ambit_replay.trust.encryption import SecretKey
from ambit_replay.trust.verifier import Party


@dataclass(frozen=True)
class OpenResult:
    """A verified result, with those of its cases and keys that the reader has."""

    verified: VerifiedResult
    signers: tuple[Party, ...]
    cases: Mapping[str, SealedCase]
    keys: Mapping[str, SecretKey]

    @property
    def records(self) -> Records:
        return self.verified.records


def latest_copies(results: Sequence[OpenResult]) -> list[OpenResult]:
    """One result for each plan, so that no run counts twice: the one that holds all the others' records."""
    plans: dict[str, list[OpenResult]] = {}
    for each in results:
        plans.setdefault(each.records.plans[0].digest, []).append(each)
    return [copies[0] if len(copies) == 1 else _latest(copies) for copies in plans.values()]


def _latest(copies: list[OpenResult]) -> OpenResult:
    def fullness(one: OpenResult) -> tuple[int, int]:
        withheld = one.records.withheld
        return len(_signed(one.records)), -len(withheld.evidence) - len(withheld.findings)

    latest = max(copies, key=fullness)
    for one in copies:
        if not _signed(one.records) <= _signed(latest.records):
            raise InputError(
                f"{one.records.folder.path} and {latest.records.folder.path} are results of the same plan "
                "with different runs or verdicts, and neither follows from the other.",
                "Name only one of them.",
            )
        notices = {version.case_id: version.notices for version in one.records.case_versions()}
        for version in latest.records.case_versions():
            version.learn(notices.get(version.case_id, ()))
    alike = [each.verified for each in copies if each.verified.result.digest == latest.verified.result.digest]
    replays = {replay.countersignature.digest: replay for each in alike for replay in each.replays}
    return replace(latest, verified=replace(latest.verified, replays=tuple(replays.values())))


def _signed(records: Records) -> set[str]:
    terms = (each.digest for each in (*records.plans, *records.amendments()))
    return {*records.attempts.all_digests(), *records.verdicts.all_digests(), *terms}


def older_versions(results: Sequence[OpenResult]) -> set[str]:
    """Return the ids of the cases that have a later version in these results, so that none counts twice."""
    every = [case for each in results for case in each.records.cases.values()]
    # Of several copies of a case, one that shows its name tells the most.
    cases = {case.case_id: case for case in sorted(every, key=lambda case: case.contents is not None)}
    ordered = sorted(cases.values(), key=_recency)
    amended_from = {
        case.case_id: {each.case_id for each in case.versions()} for case in every if case.amendment
    }
    indexes = {case.index.digest: case.index.predicate for case in ordered if case.index}
    replaced = {entry.case_id for index in indexes.values() for entry in index.superseded}.union(
        *amended_from.values()
    )
    names = Counter(case.name for case in ordered)

    def is_same(later: CaseRecord, case: CaseRecord) -> bool:
        ours, theirs = (amended_from.get(each.case_id, {each.case_id}) for each in (later, case))
        return not ours.isdisjoint(theirs) or is_version_of(later, case)

    return {
        case.case_id
        for place, case in enumerate(ordered)
        if (names[case.name] > 1 or case.case_id in replaced)
        and any(is_same(later, case) for later in ordered[place + 1 :])
    }


def _recency(case: CaseRecord) -> tuple[datetime, int, int]:
    """Order versions by when they were sealed. Times are whole seconds, so the rest breaks ties."""
    return (
        case.seal.predicate.signed_at,
        len(case.versions()),
        case.index.predicate.sequence if case.index else 0,
    )


def closed_cases(results: Sequence[OpenResult]) -> dict[str, bool]:
    """The cases that are not public, and whether each is wholly protected. The strictest seal decides."""
    closed: dict[str, bool] = {}
    for case in (case for each in results for case in each.records.cases.values()):
        if (exposure := Audience().sees(case.status)) != "public":
            closed[case.case_id] = closed.get(case.case_id, False) or exposure == "protected"
    return closed


def for_the_public(result: OpenResult, closed: Mapping[str, bool], *, outputs: bool) -> OpenResult:
    """The result as a published copy would read. Whatever is made from this cannot reach the rest."""
    records = result.records
    closed = {key: closed[case.case_id] for key, case in records.cases.items() if case.case_id in closed}
    unseen = {case_id for case_id, protected in closed.items() if protected or not outputs}
    withheld = Withheld(
        evidence=tuple(unseen.union(records.withheld.evidence)),
        findings=tuple({*closed, *records.withheld.findings}),
    )
    cases = {
        case_id: replace(case, name=alias(case.case_id), tags=()) if closed.get(case_id) else case
        for case_id, case in records.cases.items()
    }
    # A name is the reader's own word for a signer.
    witness = result.verified.witness and replace(result.verified.witness, name=None)
    return OpenResult(
        replace(result.verified, records=replace(records, withheld=withheld, cases=cases), witness=witness),
        tuple(replace(party, name=None) for party in result.signers),
        {case_id: case for case_id, case in result.cases.items() if case_id not in unseen},
        result.keys,
    )
