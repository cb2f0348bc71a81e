"""Verifies a result. Start here to audit what `verify` believes.

`verify_result` is the entry point. It takes these steps, which docs/reference/formats.md numbers alike:

1. The plan is signed by a trusted runner. Each plan that it extends is theirs too, and loses no run.
2. Each case's seal is signed by a trusted author, and each grant, notice and amendment by that author.
   An amendment changes nothing that a candidate saw.
3. Each candidate is the one that the plan names.
4. Each run belongs to the plan, is signed by a runner whom it names, and has all its evidence. Each
   receipt is the witness's, and agrees with its run and that run's tape.
5. Each verdict is signed by someone entitled to judge that case, and its state follows from the run.
6. Everything that the result, or any result that it supersedes, has named is still there.
7. The result has one row for each planned run, with every attempt.
8. The result names every amendment. Each row has the latest verdict, unless its oracle has been amended
   since, and the state that follows from it.
9. If the plan names a witness, every run has a receipt, and the witness counted no other attempt.
10. Each replay passes steps 1 to 9 itself, and its countersignature is about this result.

The first check that fails raises `VerificationError`.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path

from ambit_replay.cases.candidates import open_candidate
from ambit_replay.errors import VerificationError
from ambit_replay.formats.custody import Amendment
from ambit_replay.formats.plan import MAX_PLANNED_RUNS, Plan
from ambit_replay.formats.result import Countersignature, Result, Verdict
from ambit_replay.formats.statement import Predicate, Role
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import Records
from ambit_replay.results.verify_cases import verify_cases
from ambit_replay.results.verify_replays import Replay, read_countersignature, require_replay_of, weigh_replay
from ambit_replay.results.verify_runs import admit, verify_runs, verify_verdicts
from ambit_replay.results.verify_witness import Witnessing, verify_receipts, weigh_witness
from ambit_replay.trust.attestation import Attestation
from ambit_replay.trust.roots import Roots
from ambit_replay.trust.verifier import Verifier

_log = logging.getLogger(__name__)
_UNFINISHED = "If the command that wrote it was interrupted, repeat that command."


@dataclass(frozen=True)
class VerifiedResult:
    """A result that has passed every step.

    `countersignature` is set if this is itself a replayer's result. `replays` are others' replays of it.
    """

    records: Records
    result: Attestation[Result]
    countersignature: Attestation[Countersignature] | None = None
    replays: tuple[Replay, ...] = ()
    witness: Witnessing | None = None


def verify_result(
    path: Path,
    verifier: Verifier,
    *,
    replays: Sequence[Path] = (),
    may_be_replay: bool = False,
    is_thin: bool = False,
) -> VerifiedResult:
    """Verify the finished result in a folder.

    Args:
        path: The result's folder.
        verifier: Says which signers are trusted, and holds the roots of trust.
        replays: Replays to check against it, besides those in its own `replays/` folder.
        may_be_replay: Whether a replayer's own result is acceptable here.
        is_thin: Whether it came in a thin kit, and so may lack the packages that mirrors served.

    Raises:
        VerificationError: Something is missing, changed, or signed by someone who is not trusted for it.
    """
    folder = ResultFolder(path, is_thin=is_thin)
    if verifier.policy.revocations:
        verifier.learn_dates(_dating_statements(folder, verifier.roots), partial(_named_in_pages, folder))

    # Steps 1 to 6 hold for an unfinished result too.
    records = verify_records(folder, verifier, may_be_replay=may_be_replay)

    # 7. Every planned run and every attempt has its row.
    result = require_closed(records)

    # 8. The result agrees with the signed amendments and verdicts.
    if (result.predicate.amendments or ()) != tuple(each.digest for each in records.amendments()):
        raise VerificationError(
            f"The result {folder.path_of('result')} leaves out an amendment.", _UNFINISHED
        )
    for row in folder.rows(result.predicate):
        if row != records.row(row.slot):
            raise VerificationError(
                f"The result {folder.path_of('result')} disagrees with the signed verdicts on "
                f"{records.describe(row.slot)}.",
                _UNFINISHED,
            )

    # 9. The witness.
    witness = weigh_witness(records, verifier.policy)

    # 10. The replays.
    if records.plan.predicate.replays:
        return VerifiedResult(records, result, read_countersignature(records, result, verifier))
    found = {}
    for place in (*folder.replays(), *replays):
        require_replay_of(result, ResultFolder(place), records, verifier.roots)
        replay = verify_result(place, verifier, may_be_replay=True, is_thin=is_thin)
        assert replay.countersignature is not None
        found[replay.countersignature.digest] = weigh_replay(
            replay.countersignature, replay.records, records, verifier.policy
        )
    return VerifiedResult(records, result, replays=tuple(found.values()), witness=witness)


def verify_records(folder: ResultFolder, verifier: Verifier, *, may_be_replay: bool = False) -> Records:
    """Take steps 1 to 6, which is all that a command needs before it resumes a result or adds to it."""
    _log.info("Verifying the result in %s", folder.path)

    # 1. The plan, and those that it extends.
    records = _verify_plan(folder, verifier, may_be_replay)
    _verify_extended_plans(records, verifier)

    # 2. The cases, and their amendments.
    verify_cases(records, verifier)

    # 3. The candidates.
    if not records.withheld.candidates:
        for planned in records.plan.predicate.candidates:
            open_candidate(planned, folder.blobs)
    elif all(case.seal.predicate.exposure == "public" for case in records.cases.values()):
        raise VerificationError("The candidates are withheld, though every case is public.")

    # 4. The runs, and their receipts.
    verify_runs(records, verifier)
    verify_receipts(records, verifier)

    # 5. The verdicts.
    verify_verdicts(records, verifier)

    # 6. The result, and those before it.
    if folder.path_of("result").exists():
        _verify_result_history(records, verifier)
    return records


def require_closed(records: Records) -> Attestation[Result]:
    """Return the signed result, if it has one row for each planned run, with every attempt."""
    path, result = records.folder.path_of("result"), records.result
    if result is None:
        raise VerificationError(f"The result is missing: there is no {path}.", _UNFINISHED)
    if result.predicate.plan != records.plan.digest:
        raise VerificationError(
            f"The plan has been extended since the result {path} was signed.", _UNFINISHED
        )
    for planned, row in zip_longest(records.slots(), records.folder.rows(result.predicate)):
        if planned is None:
            raise VerificationError(f"The result {path} has a row that its plan does not.")
        slot, supported = planned
        if row is None or row.slot != slot or (supported and not row.attempts):
            raise VerificationError(f"The result {path} drops the planned run of {records.describe(slot)}.")
        if row.attempts != records.attempts.digests(slot):
            raise VerificationError(
                f"The result {path} leaves out a run of {records.describe(slot)}.", _UNFINISHED
            )
    return result


def _dating_statements(folder: ResultFolder, roots: Roots) -> Iterator[Attestation[Predicate]]:
    """Give the statements through which a result's timestamp reaches its runs, verdicts and seals."""
    yield folder.read("plan", Plan, roots)
    if folder.path_of("result").exists():
        yield folder.read("result", Result, roots)
    yield from (each for _, each in folder.read_all("extended", "plan", Plan, roots=roots))
    yield from (each for _, each in folder.read_all("amendments", "amendment", Amendment, roots=roots))
    yield from (each for _, each in folder.read_all("superseded", "result", Result, roots=roots))
    yield from (each for _, each in folder.read_all("verdicts", "verdict", Verdict, roots=roots))


def _named_in_pages(folder: ResultFolder, said: Predicate) -> Iterator[str]:
    """Give the runs and verdicts that a long result names, so that its timestamp reaches them too."""
    if isinstance(said, Result) and said.pages:
        yield from (digest for row in folder.rows(said) for digest in (*row.attempts, row.verdict) if digest)


def _verify_plan(folder: ResultFolder, verifier: Verifier, may_be_replay: bool) -> Records:
    signed = folder.read("plan", Plan, verifier.roots)
    plan = signed.predicate
    if plan.replays is not None and not may_be_replay:
        raise VerificationError(
            f"{folder.path} is a replay of another result, and not a result of its own.", "Name that result."
        )
    admit(signed, f"The plan {folder.path_of('plan')}", "runner", signed, verifier)
    names = (
        [case.case_id for case in plan.cases],
        [candidate.name for candidate in plan.candidates],
        [candidate.digest for candidate in plan.candidates],
    )
    if any(len(set(each)) != len(each) for each in names):
        raise VerificationError("The plan names a case or a candidate twice.")
    if plan.size() > MAX_PLANNED_RUNS:
        raise VerificationError(f"The plan has more than the limit of {MAX_PLANNED_RUNS} runs.")
    if (plan.only is None) != (plan.replays is None):
        raise VerificationError(
            "The plan picks among its runs, which only a replay may do, or is a replay that picks none."
        )
    return Records(folder, signed, {}, folder.read_withheld())


def _verify_extended_plans(records: Records, verifier: Verifier) -> None:
    """Follow the plan back through those that it extends, and put them in `records.extended`."""
    folder, later = records.folder, records.plan
    stored = folder.read_all("extended", "plan", Plan, roots=verifier.roots)
    earlier = {each.digest: (piece, each) for piece, each in stored}
    # A command killed while it replaced the plan leaves a copy of the present one.
    earlier.pop(later.digest, None)
    while extends := later.predicate.extends:
        if extends not in earlier:
            path = folder.path_in("extended", extends)
            raise VerificationError(f"The plan extends one that is missing: {path}.")
        piece, plan = earlier.pop(extends)
        verifier.admit(plan, piece, "runner")
        if plan.signer != later.signer or plan.predicate.replays is not None:
            raise VerificationError(f"{piece} is a replay or another runner's, so it cannot be extended.")
        if not later.predicate.only_adds_to(plan.predicate):
            raise VerificationError(
                f"{piece} has an extension that drops a run, changes a rule or adds nothing."
            )
        records.extended.insert(0, plan)
        later = plan
    for stray, _ in earlier.values():
        raise VerificationError(f"{stray} is not one that the present plan extends.")


def _verify_result_history(records: Records, verifier: Verifier) -> None:
    """Follow the result back through those that it supersedes, and put them all in `records`."""
    folder, roots = records.folder, verifier.roots
    stored = folder.read_all("superseded", "result", Result, roots=roots)
    earlier = {each.digest: (piece, each) for piece, each in stored}
    piece, result = f"The result {folder.path_of('result')}", folder.read("result", Result, roots)
    records.result = result
    # A command killed while it replaced the result leaves a copy of the present one.
    earlier.pop(result.digest, None)
    _verify_nothing_dropped(result, piece, records, verifier)
    while superseded := result.predicate.supersedes:
        if superseded not in earlier:
            path = folder.path_in("superseded", superseded)
            raise VerificationError(f"{piece} supersedes one that is missing: {path}.")
        piece, result = earlier.pop(superseded)
        _verify_nothing_dropped(result, piece, records, verifier)
        records.superseded.append(result)
    for stray, _ in earlier.values():
        raise VerificationError(f"{stray} is not one that the present result supersedes.")


def _verify_nothing_dropped(
    result: Attestation[Result], piece: str, records: Records, verifier: Verifier
) -> None:
    """Check that all that a result named is still here, so that nothing can be dropped and run again."""
    folder = records.folder
    if all(result.predicate.plan != plan.digest for plan in records.plans):
        raise VerificationError(f"{piece} closes another plan than {folder.path_of('plan')}.")
    for row in folder.rows(result.predicate):
        attempts = set(records.attempts.digests(row.slot))
        for missing in (digest for digest in row.attempts if digest not in attempts):
            raise VerificationError(
                f"A run that the result names is missing: {folder.path_in('runs', missing)}."
            )
        verdicts = {digest for run in attempts for digest in records.verdicts.digests(run)}
        if row.verdict and row.verdict not in verdicts:
            path = folder.path_in("verdicts", row.verdict)
            raise VerificationError(f"A verdict that the result names is missing: {path}.")
    filed = {each.digest for case in records.case_versions() for each in (*case.grants, *case.notices)}
    for noun, named in (("grant", result.predicate.grants), ("notice", result.predicate.notices or ())):
        for missing in (digest for digest in named if digest not in filed):
            raise VerificationError(
                f"A {noun} that the result names is missing: {folder.path_in('cases', missing)}."
            )
    for missing in set(result.predicate.amendments or ()) - {each.digest for each in records.amendments()}:
        path = folder.path_in("amendments", missing)
        raise VerificationError(f"An amendment that the result names is missing: {path}.")
    admit(result, piece, _role_of_signer(result, piece, records), records.plan, verifier)


def _role_of_signer(result: Attestation[Result], piece: str, records: Records) -> Role:
    """Return the role in which a result was signed: the runner's, or that of a later judge or author."""
    if result.signer == records.plan.signer:
        return "runner"
    verdicts = (each for chain in records.verdicts.values() for each in chain)
    are_rulings = {each.predicate.ruling for each in verdicts if each.signer == result.signer}
    has_amended = any(each.signer == result.signer for each in records.amendments())
    if not (are_rulings or has_amended) or result.predicate.supersedes is None:
        raise VerificationError(f"{piece} is signed by {result.signer}, who neither planned nor judged it.")
    if not are_rulings:
        return "author"
    return "adjudicator" if all(are_rulings) else "judge"
