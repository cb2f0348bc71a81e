"""Reading a result's folder into `Records`, checking each piece as it comes. The steps are numbered in
docs/formats.md. Whether the records are complete is for `verification.py`.
"""

from ambit_replay.cases.candidates import open_candidate
from ambit_replay.errors import VerificationError
from ambit_replay.formats.document import Archive, Blob
from ambit_replay.formats.plan import MAX_PLANNED_RUNS, Plan
from ambit_replay.formats.result import Result, Run, Verdict
from ambit_replay.formats.statement import Predicate, Role
from ambit_replay.formats.states import derive_state, is_infrastructure_failure
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import Records
from ambit_replay.results.verify_cases import read_cases
from ambit_replay.store.tapes import check_tape
from ambit_replay.store.trees.archives import check_archive
from ambit_replay.trust.attestation import Attestation
from ambit_replay.trust.verifier import Verifier


def read_records(folder: ResultFolder, verifier: Verifier, *, replay: bool = False) -> Records:
    """With `replay`, the folder may be a replayer's own result."""
    return _Reader(folder, verifier, replay).read()


class _Reader:
    def __init__(self, folder: ResultFolder, verifier: Verifier, replay: bool) -> None:
        self._folder = folder
        self._verifier = verifier
        self._checked: set[Archive | Blob] = set()
        # 1. The plan.
        self._plan = plan = folder.read_root("plan", Plan)
        is_replay = plan.predicate.replays is not None
        if is_replay and not replay:
            raise VerificationError(
                f"{folder.path} is a replay of another result, and not a result of its own.",
                "Name that result.",
            )
        self._as_replayer = is_replay and verifier.policy.trusts(plan.signer, "replayer")
        self._admit(plan, f"The plan {folder.root_path('plan')}", "runner")
        _require_sound_plan(plan.predicate)
        self._records = Records(folder, plan, {}, folder.read_withheld())

    def read(self) -> Records:
        # 2. Its cases. 3. Its candidates. 4. The runs. 5. The verdicts. 6. The result and those before it.
        read_cases(self._records, self._verifier)
        self._read_candidates()
        self._read_runs()
        self._read_verdicts()
        if self._folder.root_path("result").exists():
            self._read_results()
        return self._records

    def _admit(self, attestation: Attestation[Predicate], piece: str, role: Role) -> None:
        replaying = self._as_replayer and attestation.signer == self._plan.signer
        self._verifier.admit(attestation, piece, "replayer" if replaying else role)

    def _read_candidates(self) -> None:
        if not self._records.withheld.candidates:
            for planned in self._plan.predicate.candidates:
                open_candidate(planned, self._folder.blobs)
        elif all(case.seal.predicate.exposure == "public" for case in self._records.cases.values()):
            raise VerificationError("The candidates are withheld, though every case is public.")

    def _read_runs(self) -> None:
        plan, records = self._plan, self._records
        supported = {slot for slot, is_supported in records.slots() if is_supported}
        for piece, run in self._folder.read_shelf("runs", "run", Run):
            self._admit(run, piece, "runner")
            if run.predicate.plan != plan.digest or run.predicate.slot not in supported:
                raise VerificationError(
                    f"{piece} does not belong to the plan {self._folder.root_path('plan')}."
                )
            if run.signer not in (plan.signer, *plan.predicate.runners):
                raise VerificationError(f"{piece} is signed by {run.signer}, whom the plan does not name.")
            self._check_evidence(run)
            records.attempts.setdefault(run.predicate.slot, []).append(run)
        for slot, attempts in records.attempts.items():
            attempts.sort(key=lambda run: run.predicate.attempt)
            _require_lawful_attempts(
                [run.predicate for run in attempts], plan.predicate, records.describe(slot)
            )

    def _check_evidence(self, run: Attestation[Run]) -> None:
        run_output, blobs = run.predicate, self._folder.blobs
        what = self._records.describe(run_output.slot)
        if not is_infrastructure_failure(run_output.ending) and not run_output.seal_probe_passed:
            raise VerificationError(f"The run of {what} claims to be valid without a passed seal probe.")
        evidence = self._records.evidence(run)
        if evidence is None:
            return
        calls = evidence.recording or evidence.playback
        if not is_infrastructure_failure(run_output.ending) and (
            evidence.products is None
            or evidence.probe is None
            or (run_output.ending == "completed" and evidence.products.exit_code != 0)
            or bool(calls) != bool(self._records.candidate(run_output.slot).models)
        ):
            raise VerificationError(
                f"The evidence of {what} does not bear out how its run says that it ended."
            )
        if is_infrastructure_failure(run_output.ending) and not evidence.fault:
            raise VerificationError(f"The run of {what} blames the rig, and its evidence names no fault.")
        if run_output.model_use != (calls.use if calls else None):
            raise VerificationError(f"The evidence of {what} does not bear out its run's use of models.")
        for name, blob in evidence.blobs().items():
            if blob not in self._checked:
                blobs.check(blob, f"The {name} of {what}")
        for name, archive in evidence.archives().items():
            if archive not in self._checked:
                check_archive(archive, blobs, f"The {name} of {what}")
        self._checked.update(evidence.blobs().values(), evidence.archives().values())
        if evidence.recording:
            check_tape(evidence.recording, blobs)

    def _read_verdicts(self) -> None:
        records = self._records
        runs = {run.digest: run.predicate for attempts in records.attempts.values() for run in attempts}
        successors: dict[tuple[str, str | None], Attestation[Verdict]] = {}
        for piece, verdict in self._folder.read_shelf("verdicts", "verdict", Verdict):
            said = verdict.predicate
            if said.run not in runs:
                path = self._folder.shelf_path("runs", said.run)
                raise VerificationError(f"{piece} judges a run that is missing: {path}.")
            self._check_verdict(verdict, runs[said.run], piece)
            if successors.setdefault((said.run, said.supersedes), verdict) is not verdict:
                raise VerificationError(f"{piece} and another verdict both claim to stand on one run.")
        for run_digest in runs:
            previous = None
            while following := successors.pop((run_digest, previous), None):
                chain = records.verdicts.setdefault(run_digest, [])
                if chain and chain[-1].predicate.ruling and not following.predicate.ruling:
                    path = self._folder.shelf_path("verdicts", following.digest)
                    raise VerificationError(f"{path} supersedes a ruling, which only a ruling can.")
                chain.append(following)
                previous = following.digest
        for _, superseded in successors:
            path = self._folder.shelf_path("verdicts", superseded or "")
            raise VerificationError(f"A verdict supersedes one that is missing: {path}.")

    def _check_verdict(self, verdict: Attestation[Verdict], run: Run, piece: str) -> None:
        said, case = verdict.predicate, self._records.cases[run.slot.case_id]
        self._admit(verdict, piece, "adjudicator" if said.ruling else "judge")
        if said.ruling and not case.may_adjudicate(verdict.signer):
            raise VerificationError(f"{piece} is a ruling by {verdict.signer}, whom its case does not name.")
        if not said.ruling and not case.may_judge(verdict.signer, self._plan.predicate):
            raise VerificationError(
                f"{piece} is signed by {verdict.signer}, who is not a judge of the case {case.name}: "
                "the plan does not name them, or their grant is missing."
            )
        if said.settles is not None and not said.ruling:
            raise VerificationError(f"{piece} settles a hold or a leak, which only a ruling can.")
        for digest in sorted(set(said.settles or ()) - {notice.digest for notice in case.notices}):
            path = self._folder.shelf_path("cases", digest)
            raise VerificationError(f"{piece} weighs a notice that is missing: {path}.")
        if said.state != derive_state(run.ending, said.judgement, exit_status_judged=said.exit_status_judged):
            raise VerificationError(f"{piece} gives a state that does not follow from its run and judgement.")
        if run.slot.case_id not in self._records.withheld.findings:
            self._folder.blobs.check(said.findings, f"The findings on {self._records.describe(run.slot)}")

    def _read_results(self) -> None:
        folder = self._folder
        earlier = {
            each.digest: (piece, each) for piece, each in folder.read_shelf("superseded", "result", Result)
        }
        piece, result = f"The result {folder.root_path('result')}", folder.read_root("result", Result)
        self._records.result = result
        # A command killed while it replaced the result leaves a copy of the present one.
        earlier.pop(result.digest, None)
        self._check_result(result, piece)
        while superseded := result.predicate.supersedes:
            if superseded not in earlier:
                path = folder.shelf_path("superseded", superseded)
                raise VerificationError(f"{piece} supersedes one that is missing: {path}.")
            piece, result = earlier.pop(superseded)
            self._check_result(result, piece)
        for stray, _ in earlier.values():
            raise VerificationError(f"{stray} is not one that the present result supersedes.")

    def _check_result(self, result: Attestation[Result], piece: str) -> None:
        """All that a result ever named must still be here, so that nothing can be dropped and run again."""
        records, folder = self._records, self._folder
        if result.predicate.plan != self._plan.digest:
            raise VerificationError(f"{piece} closes another plan than {folder.root_path('plan')}.")
        for row in result.predicate.rows:
            attempts = {run.digest for run in records.attempts.get(row.slot, ())}
            for missing in (digest for digest in row.attempts if digest not in attempts):
                raise VerificationError(
                    f"A run that the result names is missing: {folder.shelf_path('runs', missing)}."
                )
            verdicts = {each.digest for run in attempts for each in records.verdicts.get(run, ())}
            if row.verdict and row.verdict not in verdicts:
                path = folder.shelf_path("verdicts", row.verdict)
                raise VerificationError(f"A verdict that the result names is missing: {path}.")
        filed = {each.digest for case in records.cases.values() for each in (*case.grants, *case.notices)}
        for noun, named in (("grant", result.predicate.grants), ("notice", result.predicate.notices or ())):
            for missing in (digest for digest in named if digest not in filed):
                raise VerificationError(
                    f"A {noun} that the result names is missing: {folder.shelf_path('cases', missing)}."
                )
        self._admit(result, piece, self._role_of_closer(result, piece))

    def _role_of_closer(self, result: Attestation[Result], piece: str) -> Role:
        if result.signer == self._plan.signer:
            return "runner"
        own = [
            each
            for chain in self._records.verdicts.values()
            for each in chain
            if each.signer == result.signer
        ]
        if not own or result.predicate.supersedes is None:
            raise VerificationError(
                f"{piece} is signed by {result.signer}, who neither planned nor judged it."
            )
        return "adjudicator" if all(each.predicate.ruling for each in own) else "judge"


def _require_sound_plan(plan: Plan) -> None:
    distinct_cases = len({case.case_id for case in plan.cases}) == len(plan.cases)
    count = len(plan.candidates)
    distinct_candidates = (
        len({each.name for each in plan.candidates})
        == len({each.digest for each in plan.candidates})
        == count
    )
    if not (distinct_cases and distinct_candidates):
        raise VerificationError("The plan names a case or a candidate twice.")
    if plan.size() > MAX_PLANNED_RUNS:
        raise VerificationError(f"The plan has more than the limit of {MAX_PLANNED_RUNS} runs.")
    if (plan.only is None) != (plan.replays is None):
        raise VerificationError(
            "The plan picks among its runs, which only a replay may do, or is a replay that picks none."
        )


def _require_lawful_attempts(attempts: list[Run], plan: Plan, what: str) -> None:
    if [run.attempt for run in attempts] != list(range(1, len(attempts) + 1)):
        raise VerificationError(f"An attempt of {what} is missing or repeated.")
    if not all(is_infrastructure_failure(run.ending) for run in attempts[:-1]):
        raise VerificationError(f"The run of {what} was tried again, though the rig was not at fault.")
    if sum(run.ending == "fault" for run in attempts[:-1]) > plan.retries:
        raise VerificationError(f"The run of {what} was tried more often than its plan allows.")
