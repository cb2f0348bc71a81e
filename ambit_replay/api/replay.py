"""`replay`: runs a result again from its tapes, and countersigns what it finds of each run."""

import logging
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.cases.candidates import open_candidate
from ambit_replay.cases.verify import SealedCase
from ambit_replay.context import CommandContext
from ambit_replay.distribution.kit_installer import install_roots
from ambit_replay.distribution.open import case_keys, find_cases, open_source, require_cases
from ambit_replay.distribution.thin_downloads import restore_packages
from ambit_replay.errors import InputError
from ambit_replay.formats.document import now
from ambit_replay.formats.plan import Plan, Slot
from ambit_replay.formats.result import (
    Countersignature,
    ReplayOutcome,
    RunCheck,
    TapeOutcome,
    Withheld,
    overall,
)
from ambit_replay.formats.states import State, is_infrastructure_failure
from ambit_replay.formats.tape import Tape
from ambit_replay.options import Options
from ambit_replay.results.findings import findings_on
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import Records
from ambit_replay.results.summary import describe_later_changes
from ambit_replay.results.verify_replays import has_no_role
from ambit_replay.runs.executor import LocalExecutor
from ambit_replay.runs.mirror_access import MirrorSource
from ambit_replay.runs.model_access import open_plan_gateway, preflight
from ambit_replay.runs.plan import PlanRequest, begin_plan, claimed_folder
from ambit_replay.runs.replay.compare import RunComparison, compare_run
from ambit_replay.runs.replay.judge import ReplayJudge
from ambit_replay.runs.scheduler import Scheduler
from ambit_replay.runs.thread_pool import map_each
from ambit_replay.runs.verdicts import close_plan
from ambit_replay.trust.attestation import sign
from ambit_replay.trust.encryption import SecretKey
from ambit_replay.trust.roots import Roots
from ambit_replay.trust.verifier import Party

_log = logging.getLogger(__name__)

UncheckedReason = Literal["unfinished", "no-key", "no-oracle-verdict"]


@dataclass(frozen=True)
class ReplayedRun:
    """One run and its replay. `same_verdict` and `same_files` are None where they could not be checked."""

    case: str
    candidate: str
    repeat: int
    recorded: State
    replayed: State
    outcome: ReplayOutcome
    difference: str | None
    tape: TapeOutcome
    # The recorded run timed out, and the replay was ended at the same model call on the tape's word.
    attested_timeout: bool
    endorsed: bool
    same_verdict: bool | None
    same_files: bool | None
    # Lines of the tape that the replay never produced, and that are not noise. `show` prints them.
    unexplained_lines: int
    # For a run that was cut short, whose recorded files are judged again.
    same_verdict_on_recorded_files: bool | None
    # Why `same_verdict` is None.
    unchecked_because: UncheckedReason | None = None


@dataclass(frozen=True)
class ReplayReport:
    """What a replay found.

    A replay vouches for `endorsed` of the result's `replayable` runs, and `endorses` it if that is all.
    """

    replay: Path
    outcome: ReplayOutcome
    verdicts: Literal["rechecked", "unchecked"]
    tape: TapeOutcome
    partial: bool
    endorses: bool
    endorsed: int
    replayable: int
    first_difference: str | None
    machine_failed: bool
    # Whether the replayer also has a role in the result, so that nobody can count this as independent.
    own_result: bool
    runs: tuple[ReplayedRun, ...]
    signers: tuple[Party, ...]


def replay(
    result: PathLike,
    output: PathLike,
    *,
    bundles: Paths = (),
    sample: int | None = None,
    unknown_signer: bool = False,
    options: Options | None = None,
) -> ReplayReport:
    """Run a result's candidates again, compare the outcomes, and sign what you found.

    Args:
        result: A result folder or a kit.
        output: A folder for your replay. Repeating the call resumes it.
        bundles: Where to find the cases, if they are not in your store.
        sample: Replay only this many runs, chosen at random.
        unknown_signer: Check everything except who signed.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    path, bundles = Path(result), path_list(bundles)
    with CommandContext(options) as context, claimed_folder(Path(output)) as folder:
        verifier = context.keyring.verifier(unknown_signer=unknown_signer)
        source = open_source(path, verifier, context.home)
        recorded, signers = source.records, verifier.parties()
        require_nothing_withheld(recorded)
        cases = find_cases(recorded, bundles, verifier, context.home, source.kit)
        require_cases(recorded, cases, bundles)
        if source.kit:
            install_roots(source.kit, recorded, context.runtime)
        replayable = _replayable(recorded)
        plan_request = _plan_request(recorded, cases, _chosen(replayable, sample, folder, verifier.roots))
        _say_what_is_unusual(recorded, len(replayable), plan_request, context)
        preflight(plan_request, context.runtime, taped=not context.options.live)
        identity, keys = context.keyring.identity(), case_keys(recorded, cases, context.keyring)
        records = begin_plan(
            plan_request, folder, identity, context.keyring.verifier(unknown_signer=unknown_signer)
        )
        _log.info("Replaying %s. You hold the keys of %d of its %d cases", path, len(keys), len(cases))
        compared = _run_again(plan_request, recorded, records, cases, keys, context)
        checks = tuple(each.check for each in compared)
        said = Countersignature(
            signed_at=now(),
            result=source.verified.result.digest,
            replay=close_plan(records, identity).digest,
            **overall(checks),
            runs=checks,
            replayed=len(compared),
            # A run that blames the infrastructure may hide a failure, so passing over one is partial.
            replayable=len(recorded.attempts),
        )
        _log.info("Signing the countersignature in %s", folder.path)
        folder.write("countersignature", sign(said, identity))
        differing = [each for each in compared if each.difference]
        worst = min(
            differing,
            key=lambda each: (each.check.endorsed, each.check.outcome != said.outcome),
            default=None,
        )
        return ReplayReport(
            replay=folder.path,
            outcome=said.outcome,
            verdicts=said.verdicts,
            tape=said.tape,
            partial=said.partial,
            endorses=said.endorses,
            endorsed=said.endorsed,
            replayable=said.replayable,
            first_difference=f"{recorded.describe(worst.check.slot)}: {worst.difference}" if worst else None,
            machine_failed=any(each.machine_failed for each in compared),
            # The policy is read again, since this command may have made the key or logged in.
            own_result=not has_no_role(identity.signer, recorded, context.keyring.policy()),
            runs=tuple(_replayed_run(each, recorded, records, keys) for each in compared),
            signers=signers,
        )


def require_nothing_withheld(records: Records) -> None:
    """Raise `InputError` if parts of a result are withheld, so that it cannot be replayed."""
    if records.withheld != Withheld():
        raise InputError(
            f"{records.folder.path} cannot be replayed: parts of it are withheld.",
            "Ask its runner for the whole result.",
        )


def _replayable(recorded: Records) -> list[Slot]:
    return [
        slot
        for slot, runs in recorded.attempts.items()
        if not is_infrastructure_failure(runs[-1].predicate.ending)
    ]


def _chosen(
    replayable: Sequence[Slot], sample: int | None, folder: ResultFolder, roots: Roots
) -> Sequence[Slot]:
    if not replayable:
        raise InputError("No run of that result reached its end, so there is nothing to replay.")
    if sample is not None and sample < 1:
        raise InputError("--sample must be at least 1.")
    if sample is None or sample >= len(replayable):
        return replayable
    begun = folder.read("plan", Plan, roots).predicate.only if ResultFolder.is_at(folder.path) else None
    return begun if begun and len(begun) == sample else secrets.SystemRandom().sample(replayable, sample)


def _plan_request(recorded: Records, cases: Mapping[str, SealedCase], slots: Sequence[Slot]) -> PlanRequest:
    plan = recorded.plan.predicate
    return PlanRequest(
        cases=cases,
        candidates=[open_candidate(planned, recorded.folder.blobs) for planned in plan.candidates],
        repeats=plan.repeats,
        retries=plan.retries,
        budget=plan.budget,
        replays=recorded.result.digest if recorded.result else None,
        only=slots,
        recorded=recorded,
    )


def _say_what_is_unusual(
    recorded: Records, replayable: int, plan_request: PlanRequest, context: CommandContext
) -> None:
    if plan_request.budget:
        context.say(
            f"Its plan replaces the cases' own budgets, and so will this replay: {dict(plan_request.budget)}"
        )
    for change in describe_later_changes(recorded):
        context.say(change)
    if faults := len(recorded.attempts) - replayable:
        context.say(
            f"{faults} of its runs blame the infrastructure and cannot be replayed, so this one is partial."
        )


def _run_again(
    plan_request: PlanRequest,
    recorded: Records,
    replayed: Records,
    cases: Mapping[str, SealedCase],
    keys: Mapping[str, SecretKey],
    context: CommandContext,
) -> list[RunComparison]:
    """Run, judge and compare. Unless it is live, the tapes answer candidates and model judges."""
    live, folder = context.options.live, replayed.folder
    with open_plan_gateway(replayed, cases, context.keyring, context.runtime) as gateway:
        judge = ReplayJudge(recorded, replayed, cases, context.keyring.identity(), context.runtime, gateway)
        Scheduler(
            plan_request,
            replayed,
            LocalExecutor(context.keyring.identity(), context.runtime, gateway, folder.blobs),
            judge,
            context.runtime,
            tapes={} if live else _copied_tapes(recorded, plan_request.only or (), folder),
            mirrors=_taped_mirrors(recorded, plan_request.only or (), cases, context),
            processors={slot: _processors_of(recorded, slot) for slot in plan_request.only or ()},
            earlier=lambda slot: None if live else findings_on(slot, recorded, keys.get(slot.case_id)),
        ).drive()

        def compare(slot: Slot) -> RunComparison:
            rejudged = None if live else judge.rejudge_recorded(slot)
            return compare_run(slot, recorded, replayed, keys.get(slot.case_id), rejudged)

        return list(map_each([slot for slot, _ in replayed.slots()], compare, context.runtime))


def _processors_of(recorded: Records, slot: Slot) -> int | None:
    evidence = recorded.evidence(recorded.attempts[slot][-1])
    return evidence.processors if evidence else None


def _copied_tapes(recorded: Records, slots: Sequence[Slot], folder: ResultFolder) -> dict[Slot, Tape]:
    tapes = {}
    for slot in (each for each in slots if recorded.candidate(each).models):
        evidence = recorded.evidence(recorded.attempts[slot][-1])
        if evidence and evidence.tape:
            folder.blobs.copy_from(
                recorded.folder.blobs, evidence.tape.blob, f"The tape of {recorded.describe(slot)}"
            )
            tapes[slot] = evidence.tape
    return tapes


def _taped_mirrors(
    recorded: Records, slots: Sequence[Slot], cases: Mapping[str, SealedCase], context: CommandContext
) -> dict[Slot, MirrorSource]:
    """Give each run its recorded downloads. Only one whose model is called again may ask for others."""
    sources, blobs = {}, recorded.folder.blobs
    for slot in slots:
        case = cases[slot.case_id].require_task()
        if case.definition.mirrors and (evidence := recorded.evidence(recorded.attempts[slot][-1])):
            if evidence.mirrors:
                restore_packages(evidence.mirrors, case, blobs, context.runtime)
            is_live = context.options.live and recorded.candidate(slot).models
            sources[slot] = MirrorSource(blobs, evidence.mirrors, air_gapped=not is_live)
    return sources


def _unchecked_because(check: RunCheck, keys: Mapping[str, SecretKey]) -> UncheckedReason | None:
    if check.same_verdict is not None:
        return None
    if check.same_files is None:
        return "unfinished"
    return "no-oracle-verdict" if check.slot.case_id in keys else "no-key"


def _replayed_run(
    comparison: RunComparison, recorded: Records, replayed: Records, keys: Mapping[str, SecretKey]
) -> ReplayedRun:
    check, slot = comparison.check, comparison.check.slot
    evidence = replayed.evidence(replayed.attempts[slot][-1])
    return ReplayedRun(
        case=recorded.cases[slot.case_id].name,
        candidate=recorded.candidate(slot).name,
        repeat=slot.repeat,
        recorded=recorded.state(slot),
        replayed=replayed.state(slot),
        outcome=check.outcome,
        difference=comparison.difference,
        tape=check.tape,
        attested_timeout=bool(evidence and evidence.playback and evidence.playback.report.attested_timeout),
        endorsed=check.endorsed,
        same_verdict=check.same_verdict,
        same_files=check.same_files,
        unexplained_lines=check.unexplained_lines,
        same_verdict_on_recorded_files=check.same_verdict_on_recorded_files,
        unchecked_because=_unchecked_because(check, keys),
    )
