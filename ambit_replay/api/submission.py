"""`submission`: scoring a stranger's kit against hidden oracles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike
from ambit_replay.api.replay import ReplayedRun, replay
from ambit_replay.cases.case_key import find_case_key
from ambit_replay.cases.verify import SealedCase
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import open_bundle_cases, open_source
from ambit_replay.errors import InputError, MachineError, VerificationError
from ambit_replay.formats.digests import digest_of, to_hex
from ambit_replay.formats.document import canonical_json, now
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.states import State, is_infrastructure_failure
from ambit_replay.formats.submission import Aggregate, EvidenceLevel, Score
from ambit_replay.formats.witness import WitnessSummary
from ambit_replay.options import Options
from ambit_replay.reports.leaderboard import read_aggregate, scores_of
from ambit_replay.results.folder import SUFFIX
from ambit_replay.results.records import Records
from ambit_replay.results.summary import describe_later_changes
from ambit_replay.results.verify import verify_result
from ambit_replay.results.verify_witness import require_witness
from ambit_replay.runs.judge import Judge
from ambit_replay.runs.model_access import open_gateway, plan_cost
from ambit_replay.runs.thread_pool import map_each
from ambit_replay.store.files import write_atomically
from ambit_replay.trust.attestation import sign

# It says no more, since which run it was would tell the submitter about an oracle.
_NOT_REPRODUCED = "its candidates, when run again, do not get the same verdicts as its stored outputs"


@dataclass(frozen=True)
class SubmissionReport:
    """The outcome of judging a submission.

    `aggregate` is the signed file to return to the submitter.
    """

    aggregate: Path
    accepted: bool
    refusal: str | None
    submitter: str
    scores: tuple[Score, ...]
    witness: WitnessSummary | None = None


def judge_submission(
    kit: PathLike,
    bundle: PathLike,
    board: PathLike,
    *,
    self_reported: bool = False,
    options: Options | None = None,
) -> SubmissionReport:
    """Rerun a stranger's kit, judge it with your oracles, and add the signed totals to a board.

    You do not need to trust the kit's signer. The board holds nothing private.

    Args:
        kit: The submitted kit.
        bundle: Your full bundle, with its oracles.
        board: The board's folder.
        self_reported: Judge the kit's stored outputs without rerunning it. The totals say so.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    with CommandContext(options) as context:
        cases = {case.case_id: case for case in open_bundle_cases(Path(bundle), context.keyring.verifier())}
        suite = digest_of(canonical_json(sorted(cases)))
        _require_board_of(suite, Path(board), context)
        source = open_source(Path(kit), context.keyring.verifier(unknown_signer=True), context.home)
        submitted, result = source.records, source.verified.result.digest
        _require_the_whole_suite(submitted, cases, Path(kit))
        cases = {planned_id: cases[record.case_id] for planned_id, record in submitted.cases.items()}
        witness = source.verified.witness
        require_witness(witness, context.keyring.policy())
        if witness:
            context.say(witness.describe())
        replay_level: EvidenceLevel = "run-afresh" if context.options.live else "replayed-from-tape"
        level: EvidenceLevel = "self-reported" if self_reported else replay_level
        path = Path(board) / f"{to_hex(result)}{SUFFIX}"
        earlier = read_aggregate(path, context.keyring.verifier()).predicate if path.exists() else None
        final = earlier if earlier and not _is_improvable(earlier, level) else None
        # A replay says these itself.
        for change in describe_later_changes(submitted) if final or self_reported else ():
            context.say(change)
        if final:
            return _report(path, final)
        judge_stored = _StoredOutputs(submitted, cases, context)
        if len(categories := sorted({case.standing for case in submitted.cases.values()})) > 1:
            context.say(
                f"These totals mix {' and '.join(categories)} cases. Give each kind a bundle of its own."
            )
        scores: tuple[Score, ...] = ()
        if self_reported:
            states = judge_stored.states(list(submitted.attempts))
            states |= {slot: State.PENDING for slot in states if submitted.doubts(slot)}
            scores = scores_of(submitted, states, level)
        else:
            replayed, runs = _replayed(Path(kit), Path(bundle), context)
            spent = plan_cost(replayed, cases, context.keyring, context.options)
            held = _reproduced(runs, judge_stored, spent)
            states = {slot: replayed.counted_state(slot) for slot in runs}
            # A violation that the maintainer saw stands, or spoiling a tape would hide it.
            states |= {
                slot: State.PENDING for slot in runs.keys() - held if states[slot] is not State.VIOLATION
            }
            if held:
                scores = scores_of(replayed, states, level, None if context.options.live else held)
            for slot in (each for each in runs if each not in held):
                context.say(f"Not reproduced, and so not counted as passed: {replayed.describe(slot)}.")
        extensions = len(submitted.plans) - 1 or None
        said = Aggregate(
            signed_at=now(),
            suite=suite,
            submitter=submitted.plan.signer,
            result=result,
            scores=tuple(each.model_copy(update={"extensions": extensions}) for each in scores),
            refusal=None if scores else _NOT_REPRODUCED,
            witness=witness.summary if witness and witness.counts else None,
        )
        write_atomically(path, sign(said, context.keyring.identity()).raw)
        return _report(path, said)


class _StoredOutputs:
    """Judges what the submitter says that their candidates left."""

    def __init__(self, submitted: Records, cases: Mapping[str, SealedCase], context: CommandContext) -> None:
        self._submitted, self._cases, self._context = submitted, cases, context
        self._keys = {}
        for case in cases.values():
            key = find_case_key(case, context.keyring.existing_identity()) if case.has_vault else None
            if key is None:
                raise InputError(
                    f"You cannot open the oracle of {case.name}.",
                    "Use the whole bundle, and its author's home.",
                )
            self._keys[case.case_id] = key

    def states(self, slots: Sequence[Slot], spent: float = 0) -> dict[Slot, State]:
        with open_gateway(self._context.runtime, spent) as gateway:
            judge = Judge(self._context.runtime, gateway, self._keys)
            states = dict(
                zip(
                    slots,
                    map_each(slots, lambda slot: self._state(slot, judge), self._context.runtime),
                    strict=True,
                )
            )
        if State.INFRASTRUCTURE in states.values():
            if halt := gateway.halt:
                raise MachineError(f"Nothing was signed. {halt.message}", halt.remedy)
            raise MachineError(
                "An oracle failed on this machine, so nothing was signed.", "Run `ambit-replay case check`."
            )
        return states

    def _state(self, slot: Slot, judge: Judge) -> State:
        submitted = self._submitted
        run = submitted.attempts[slot][-1]
        answer = judge.answers.of_record(submitted, slot, self._cases[slot.case_id])
        unsigned_verdict = judge.unsigned_verdict(self._cases[slot.case_id], answer)
        return submitted.state_given(
            run.predicate,
            unsigned_verdict.judgement,
            exit_status_judged=unsigned_verdict.exit_status_judged,
        )


def _require_board_of(suite: str, board: Path, context: CommandContext) -> None:
    """Check, before anything runs, that the board is for this suite.

    One aggregate of another suite would make the whole board unreadable.
    """
    if board.exists() and not board.is_dir():
        raise InputError(f"{board} is not a folder.", "Name the board's folder, or a new one.")
    other = next(board.glob(f"[!.]*{SUFFIX}"), None)
    if (
        other
        and read_aggregate(other, context.keyring.verifier(unknown_signer=True)).predicate.suite != suite
    ):
        raise InputError(
            f"{board} is the board of another set of cases.", "Keep one board for each version of a suite."
        )


def _require_the_whole_suite(submitted: Records, cases: Mapping[str, SealedCase], kit: Path) -> None:
    authors = {case_id: case.seal.signer for case_id, case in cases.items()}
    if {record.case_id: record.seal.signer for record in submitted.cases.values()} != authors:
        ran = {record.name: record.case_id for record in submitted.cases.values()}
        if edited := sorted(case.name for key, case in cases.items() if ran.get(case.name, key) != key):
            raise VerificationError(
                f"{kit} was run on another version of {', '.join(edited)}.",
                "If you have corrected only the oracle since, ask for the result's folder, run "
                "`ambit-replay judge RESULT --bundle BUNDLE --amend REASON` on it, and export it. "
                "Otherwise ask for a new run.",
            )
        raise VerificationError(
            f"{kit} was not run on exactly this suite's {len(cases)} cases.",
            "Ask for a run of the whole suite.",
        )
    if submitted.plan.predicate.budget:
        raise InputError(f"{kit} was run with a budget of its own.", "Ask for a run without --budget.")
    if submitted.withheld.evidence or submitted.withheld.candidates:
        raise InputError(f"{kit} withholds what its runs produced.", "Ask for the kit that `export` writes.")
    if any(is_infrastructure_failure(runs[-1].predicate.ending) for runs in submitted.attempts.values()):
        raise InputError(
            f"{kit} has runs that ended in an infrastructure failure, which could hide a candidate's "
            "failures.",
            "Ask for a result without them.",
        )


def _replayed(kit: Path, bundle: Path, context: CommandContext) -> tuple[Records, dict[Slot, ReplayedRun]]:
    """Replay the kit, and give the maintainer's own runs and how each compares."""
    folder = context.home.new_folder()
    report = replay(kit, folder, bundles=[bundle], unknown_signer=True, options=context.options)
    if report.machine_failed:
        raise MachineError(f"Nothing was signed, since this machine failed: {report.first_difference}")
    records = verify_result(folder, context.keyring.verifier(unknown_signer=True), may_be_replay=True).records
    return records, dict(zip((slot for slot, _ in records.slots()), report.runs, strict=True))


def _reproduced(runs: Mapping[Slot, ReplayedRun], stored: _StoredOutputs, spent: float) -> set[Slot]:
    """The runs whose replay followed the tape to its end, and earned what the kit's own outputs earn."""
    # A new sample owes nothing to the submitter's.
    fresh = {slot for slot, run in runs.items() if run.tape == "live"}
    followed = [
        slot
        for slot, run in runs.items()
        if run.tape not in ("live", "drifted") and run.same_files is not None
    ]
    states = stored.states([slot for slot in followed if runs[slot].outcome != "identical"], spent)
    return fresh | {slot for slot in followed if states.get(slot, runs[slot].replayed) == runs[slot].replayed}


def _is_improvable(earlier: Aggregate, level: EvidenceLevel) -> bool:
    """Say whether a kit that was already scored may be scored again.

    One kit is scored once, unless it can now have stronger evidence, or some runs were left pending.
    """
    if level == "self-reported":
        return False
    weaker = {"self-reported", "replayed-from-tape"} if level == "run-afresh" else {"self-reported"}
    return any(score.evidence in weaker or score.counts.get(State.PENDING) for score in earlier.scores)


def _report(path: Path, said: Aggregate) -> SubmissionReport:
    return SubmissionReport(
        path, said.refusal is None, said.refusal, said.submitter, said.scores, said.witness
    )
