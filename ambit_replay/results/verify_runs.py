"""Steps 4 and 5 of verifying a result: its runs and their verdicts."""

from collections.abc import Callable, Iterable

from ambit_replay.errors import VerificationError
from ambit_replay.formats.document import Archive, Blob
from ambit_replay.formats.evidence import Evidence
from ambit_replay.formats.plan import Plan, Slot
from ambit_replay.formats.result import Run, Verdict
from ambit_replay.formats.statement import Predicate, Role
from ambit_replay.formats.states import is_infrastructure_failure
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import Records
from ambit_replay.store.tapes import check_tape
from ambit_replay.store.trees.archives import check_archive
from ambit_replay.trust.attestation import Attestation
from ambit_replay.trust.verifier import Verifier

_SMALL_PART_BYTES, _MOST_SMALL_PARTS = 2**16, 1000


def admit(
    statement: Attestation[Predicate], piece: str, role: Role, plan: Attestation[Plan], verifier: Verifier
) -> None:
    """Require trust in a statement's signer. A trusted replayer needs no other role for their own replay."""
    in_own_replay = plan.predicate.replays is not None and statement.signer == plan.signer
    as_replayer = in_own_replay and verifier.policy.trusts(plan.signer, "replayer")
    verifier.admit(statement, piece, "replayer" if as_replayer else role)


def verify_runs(records: Records, verifier: Verifier) -> None:
    """Check every run and its evidence, and put them in `records.attempts`."""
    plan, folder = records.plan, records.folder
    is_supported, checked = _supported_runs(records), _Checked()
    retried: dict[Slot, None] = {}
    for piece, run in folder.read_all("runs", "run", Run, roots=verifier.roots):
        admit(run, piece, "runner", plan, verifier)
        slot = run.predicate.slot
        if not is_supported(slot) or run.predicate.plan != records.plan_of(slot).digest:
            raise VerificationError(f"{piece} does not belong to the plan {folder.path_of('plan')}.")
        if run.signer not in (plan.signer, *plan.predicate.runners):
            raise VerificationError(f"{piece} is signed by {run.signer}, whom the plan does not name.")
        _check_evidence(run, records, checked)
        if records.attempts.add(slot, run) > 1 or run.predicate.attempt > 1:
            retried[slot] = None
    for slot in retried:
        attempts = sorted(records.attempts[slot], key=lambda run: run.predicate.attempt)
        _check_retry_rule([run.predicate for run in attempts], plan.predicate, records.describe(slot))
        records.attempts.put(slot, attempts)


def verify_verdicts(records: Records, verifier: Verifier) -> None:
    """Check every verdict, and put each run's verdicts in `records.verdicts`, oldest first."""
    folder = records.folder
    judged_again: dict[str, None] = {}
    checked = _Checked()
    for piece, verdict in folder.read_all("verdicts", "verdict", Verdict, roots=verifier.roots):
        said = verdict.predicate
        if (run := records.attempts.find(said.run)) is None:
            path = folder.path_in("runs", said.run)
            raise VerificationError(f"{piece} judges a run that is missing: {path}.")
        admit(verdict, piece, "adjudicator" if said.ruling else "judge", records.plan, verifier)
        _check_verdict(verdict, run, piece, records)
        if said.downloads and run.slot.case_id not in records.withheld.findings:
            what = f"The oracle's downloads for {records.describe(run.slot)}"
            _check_downloads([said.downloads.lists], [said.downloads.packages], what, folder, checked)
        if records.verdicts.add(said.run, verdict) > 1 or said.supersedes:
            judged_again[said.run] = None
    for run_digest in judged_again:
        records.verdicts.put(run_digest, _in_succession(run_digest, records))


def _supported_runs(records: Records) -> Callable[[Slot], bool]:
    """Return a test of whether `records.slots` gives a run as supported, which holds no list of them all."""
    plan = records.plan.predicate
    chosen = None if plan.only is None else set(plan.only)
    candidates = {each.digest: each for each in plan.candidates}

    def is_supported(slot: Slot) -> bool:
        case, candidate = records.cases.get(slot.case_id), candidates.get(slot.candidate)
        if case is None or candidate is None or candidate.lacks(case.seal.predicate.requires):
            return False
        return slot.repeat <= plan.repeats and (chosen is None or slot in chosen)

    return is_supported


def _in_succession(run_digest: str, records: Records) -> list[Attestation[Verdict]]:
    """Order one run's verdicts, which must form a single chain."""
    folder, run = records.folder, records.attempts.find(run_digest)
    assert run is not None
    successors: dict[str | None, Attestation[Verdict]] = {}
    for verdict in records.verdicts[run_digest]:
        if successors.setdefault(verdict.predicate.supersedes, verdict) is not verdict:
            raise VerificationError(
                f"The verdict {folder.path_in('verdicts', verdict.digest)} and another verdict both claim to "
                "be the latest verdict on one run."
            )
    chain: list[Attestation[Verdict]] = []
    while following := successors.pop(chain[-1].digest if chain else None, None):
        if chain:
            _check_succession(chain[-1].predicate, following, run, records)
        chain.append(following)
    for superseded in successors:
        path = folder.path_in("verdicts", superseded or "")
        raise VerificationError(f"A verdict supersedes one that is missing: {path}.")
    return chain


class _Checked:
    """The parts of evidence that need not be read again: every large one, and the latest small ones."""

    def __init__(self) -> None:
        self._large: set[Archive | Blob] = set()
        self._small: set[Archive | Blob] = set()

    def is_new(self, part: Archive | Blob) -> bool:
        if len(self._small) > _MOST_SMALL_PARTS:
            self._small.clear()
        seen = self._large if part.size > _SMALL_PART_BYTES else self._small
        is_new = part not in seen
        seen.add(part)
        return is_new


def _check_evidence(signed: Attestation[Run], records: Records, checked: _Checked) -> None:
    """Check that a run's evidence is whole and agrees with it."""
    run, blobs = signed.predicate, records.folder.blobs
    what = records.describe(run.slot)
    if not is_infrastructure_failure(run.ending) and not run.seal_probe_passed:
        raise VerificationError(f"The run of {what} claims to be valid without a passed seal probe.")
    evidence = records.evidence(signed)
    _check_mirrors(run, evidence, records, checked)
    if evidence is None:
        return
    calls = evidence.recording or evidence.playback
    if not is_infrastructure_failure(run.ending) and (
        evidence.products is None
        or evidence.probe is None
        or (run.ending == "completed" and evidence.products.exit_code != 0)
        or bool(calls) != bool(records.candidate(run.slot).models)
    ):
        raise VerificationError(f"The evidence of {what} does not match how its run says that it ended.")
    if is_infrastructure_failure(run.ending) and not evidence.fault:
        raise VerificationError(
            f"The run of {what} claims an infrastructure failure, but its evidence names no fault."
        )
    if run.model_use != (calls.use if calls else None):
        raise VerificationError(f"The evidence of {what} does not match its run's use of models.")
    for name, blob in evidence.blobs(with_downloads=False).items():
        if checked.is_new(blob):
            blobs.check(blob, f"The {name} of {what}")
    for name, archive in evidence.archives().items():
        if checked.is_new(archive):
            check_archive(archive, blobs, f"The {name} of {what}")
    if evidence.recording:
        check_tape(evidence.recording, blobs)


def _check_mirrors(run: Run, evidence: Evidence | None, records: Records, checked: _Checked) -> None:
    served = evidence.mirrors if evidence else None
    if not (served or run.unfiltered):
        return
    what = records.describe(run.slot)
    if run.unfiltered and records.cases[run.slot.case_id].seal.predicate.case_class == "core":
        raise VerificationError(f"The run of {what} used an unfiltered mirror, which a Core case refuses.")
    if evidence and (run.unfiltered or ()) != (served.unfiltered if served else ()):
        raise VerificationError(f"The evidence of {what} does not match its run's unfiltered mirrors.")
    if served:
        _check_downloads(served.lists(), served.packages(), f"A download of {what}", records.folder, checked)


def _check_downloads(
    lists: Iterable[Blob], packages: Iterable[Blob], piece: str, folder: ResultFolder, checked: _Checked
) -> None:
    here = (blob for blob in packages if not folder.is_thin or folder.blobs.has(blob.digest))
    for blob in filter(checked.is_new, (*lists, *here)):
        folder.blobs.check(blob, piece)


def _check_retry_rule(attempts: list[Run], plan: Plan, what: str) -> None:
    if [run.attempt for run in attempts] != list(range(1, len(attempts) + 1)):
        raise VerificationError(f"An attempt of {what} is missing or repeated.")
    if not all(is_infrastructure_failure(run.ending) for run in attempts[:-1]):
        raise VerificationError(
            f"The run of {what} was tried again, though it had no infrastructure failure."
        )
    if sum(run.ending == "fault" for run in attempts[:-1]) > plan.retries:
        raise VerificationError(f"The run of {what} was tried more often than its plan allows.")


def _check_succession(earlier: Verdict, verdict: Attestation[Verdict], run: Run, records: Records) -> None:
    said, path = verdict.predicate, records.folder.path_in("verdicts", verdict.digest)
    order = [version.amendment_digest for version in records.cases[run.slot.case_id].versions()]
    if order.index(said.amendment) < order.index(earlier.amendment):
        raise VerificationError(f"{path} goes back to an oracle that has been amended.")
    if earlier.ruling and not said.ruling and said.amendment == earlier.amendment:
        raise VerificationError(f"{path} supersedes a ruling, which only a ruling can.")


def _check_verdict(verdict: Attestation[Verdict], run: Run, piece: str, records: Records) -> None:
    said, versions = verdict.predicate, records.cases[run.slot.case_id].versions()
    case = next((each for each in versions if each.amendment_digest == said.amendment), None)
    if case is None:
        path = records.folder.path_in("amendments", said.amendment or "")
        raise VerificationError(f"{piece} follows an amendment that is missing: {path}.")
    if said.ruling and not case.may_adjudicate(verdict.signer):
        raise VerificationError(f"{piece} is a ruling by {verdict.signer}, whom its case does not name.")
    if not said.ruling and not case.may_judge(verdict.signer, records.plan.predicate):
        raise VerificationError(
            f"{piece} is signed by {verdict.signer}, who is not a judge of the case {case.name}: "
            "the plan does not name them, or their grant is missing."
        )
    if said.settles is not None and not said.ruling:
        raise VerificationError(f"{piece} settles a hold or a leak, which only a ruling can.")
    notices = {notice.digest for version in versions for notice in version.notices}
    for digest in sorted(set(said.settles or ()) - notices):
        path = records.folder.path_in("cases", digest)
        raise VerificationError(f"{piece} refers to a notice that is missing: {path}.")
    if said.state != records.state_given(run, said.judgement, exit_status_judged=said.exit_status_judged):
        raise VerificationError(f"{piece} gives a state that does not follow from its run and judgement.")
    if run.slot.case_id not in records.withheld.findings:
        records.folder.blobs.check(said.findings, f"The findings on {records.describe(run.slot)}")
