"""Checks a bundle, result, replay or kit offline: the `verify` command."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.cases.bundle import open_bundle
from ambit_replay.cases.summary import CaseSummary
from ambit_replay.cases.verify import SealedCase
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import ResultSource, open_source
from ambit_replay.distribution.thin_downloads import lacks_packages
from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.budget import BudgetOverrides
from ambit_replay.formats.custody import Seal
from ambit_replay.formats.digests import short
from ambit_replay.formats.plan import EarlierPlan
from ambit_replay.formats.result import Countersignature
from ambit_replay.formats.statement import Predicate
from ambit_replay.formats.states import State
from ambit_replay.options import Options
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import Records
from ambit_replay.results.summary import count_states, count_unfiltered, describe_later_changes
from ambit_replay.results.verify_replays import not_endorsed, require_replays
from ambit_replay.results.verify_witness import Witnessing, require_witness
from ambit_replay.store.oci.layout import is_layout
from ambit_replay.trust.attestation import Attestation
from ambit_replay.trust.time_evidence import TimeEvidence, evidence_of_time
from ambit_replay.trust.verifier import Overlap, Party, Verifier

Kind = Literal["bundle", "result", "kit", "replay"]


@dataclass(frozen=True)
class ReplaySummary:
    """What a countersignature says. `result` is the digest of the result that it is about."""

    signer: str
    result: str
    outcome: str
    verdicts: str
    tape: str
    replayed: int
    replayable: int
    endorses: bool
    independent: bool
    # How many runs it endorses, and the names of those that it replayed and does not.
    endorsed: int
    not_endorsed: tuple[str, ...]

    @classmethod
    def of(
        cls, signed: Attestation[Countersignature], records: Records, *, independent: bool
    ) -> "ReplaySummary":
        said = signed.predicate
        found = (said.outcome, said.verdicts, said.tape, said.replayed, said.replayable, said.endorses)
        return cls(
            signed.signer, said.result, *found, independent, said.endorsed, not_endorsed(said, records)
        )


@dataclass(frozen=True)
class Verification:
    """What `verify` found.

    Returned only if all is intact. `trusted` is false where an unknown signer was allowed and met.
    """

    path: Path
    kind: Kind
    digest: str
    trusted: bool
    signers: tuple[Party, ...]
    cases: tuple[CaseSummary, ...]
    withheld: tuple[str, ...]
    does_not_prove: tuple[str, ...]
    counts: Mapping[State, int] = field(default_factory=dict)
    replays: tuple[ReplaySummary, ...] = ()
    times: tuple[TimeEvidence, ...] = ()
    overlaps: tuple[Overlap, ...] = ()
    # What the plan put in place of the cases' own budgets.
    budget: BudgetOverrides = field(default_factory=dict)
    # Plans under which the runner had already run these candidates on these cases.
    earlier_plans: tuple[EarlierPlan, ...] = ()
    # How often a run was interrupted and started again.
    restarts: int = 0
    # How many runs a trusted witness with no other role signed for, and what the plan's witness says.
    witnessed: int = 0
    witness: Witnessing | None = None
    # Each extension and amendment, in a sentence. After an amendment, the counts by each run's first verdict.
    later_changes: tuple[str, ...] = ()
    first_counts: Mapping[State, int] = field(default_factory=dict)


def verify(
    path: PathLike,
    *,
    replays: Paths = (),
    expect: Kind | None = None,
    unknown_signer: bool = False,
    options: Options | None = None,
) -> Verification:
    """Check a bundle, a result, a replay or a kit, offline. Raises `VerificationError` if it fails.

    Args:
        path: Its folder or file.
        replays: Folders of other people's replays of the result.
        expect: The kind that it must be. By default, any is accepted.
        unknown_signer: Check everything except who signed.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    with CommandContext(options) as context:
        verifier = context.keyring.verifier(unknown_signer=unknown_signer, afresh=True)
        found = _verify(Path(path), path_list(replays), verifier, context)
    if expect not in (None, found.kind):
        raise VerificationError(f"{path} is intact, but it is a {found.kind} and not a {expect}.")
    return found


def _verify(path: Path, replays: Sequence[Path], verifier: Verifier, context: CommandContext) -> Verification:
    if is_layout(path) and ResultFolder.is_at(path):
        raise VerificationError(f"{path} holds both a bundle and a result.", "Keep them in separate folders.")
    if is_layout(path):
        return _verify_bundle(path, verifier)
    if not path.is_file() and not ResultFolder.is_at(path):
        cause = "is not a bundle, a result or a kit" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}.", "Name what `seal`, `run`, `replay` or `export` wrote.")
    source = open_source(path, verifier, context.home, replays=replays, may_be_replay=True)
    if not source.verified.countersignature:
        require_replays(source.verified.replays, source.records, verifier.policy)
        require_witness(source.verified.witness, verifier.policy)
    return _describe_result(path, source, verifier)


def _verify_bundle(path: Path, verifier: Verifier) -> Verification:
    bundle = open_bundle(path, verifier)
    seals = _named_seals([(case.name, case.seal) for case in bundle.cases])
    times = _times({"the index": bundle.index, **seals}, verifier)
    return Verification(
        path=path,
        kind="bundle",
        digest=bundle.index.digest,
        trusted=all(party.trusted for party in verifier.parties()),
        signers=verifier.parties(),
        cases=tuple(map(CaseSummary.of, bundle.cases)),
        withheld=tuple(_withheld_from_cases(bundle.cases)),
        does_not_prove=(
            "that a case is fair, or that its oracle is right",
            *_general_limits((case.seal.predicate for case in bundle.cases), times),
        ),
        times=times,
    )


def _describe_result(path: Path, source: ResultSource, verifier: Verifier) -> Verification:
    verified, records = source.verified, source.records
    replays = [
        ReplaySummary.of(each.countersignature, records, independent=each.independent)
        for each in verified.replays
    ]
    if verified.countersignature:
        # Independence is a fact about the other result, which is not here.
        replays.append(ReplaySummary.of(verified.countersignature, records, independent=False))
    seals = {case.name: case.seal.predicate for case in records.cases.values()}
    named = _named_seals([(case.name, case.seal) for case in records.cases.values()])
    plans = {f"the plan before extension {number}": plan for number, plan in enumerate(records.extended, 1)}
    times = _times({**plans, "the plan": records.plan, "the result": verified.result, **named}, verifier)
    witness = verified.witness
    limits = list(_limits_of_runs(records, witness))
    endorsed = {slot for each in verified.replays if each.independent for slot in each.endorsed}
    if not endorsed:
        limits.insert(
            0, "that the runs happened or the verdicts are right: only an independent replay shows that"
        )
    elif rest := len(records.attempts) - len(endorsed):
        limits.insert(0, f"the runs that no independent replay endorses: {rest} of {len(records.attempts)}")
    return Verification(
        path=path,
        kind="kit" if source.kit else "replay" if verified.countersignature else "result",
        digest=verified.result.digest,
        trusted=all(party.trusted for party in verifier.parties()),
        signers=verifier.parties(),
        cases=tuple(
            CaseSummary(case.name, case.case_id, case.seal.predicate.exposure, case.standing)
            for case in records.cases.values()
        ),
        withheld=(
            *_withheld_from_result(records),
            *_withheld_from_cases(source.kit.cases.values() if source.kit else ()),
        ),
        does_not_prove=(*limits, *_general_limits(seals.values(), times)),
        counts=count_states(records.counted_state(slot) for slot, _ in records.slots()),
        budget=records.plan.predicate.budget,
        earlier_plans=records.plan.predicate.earlier or (),
        restarts=sum(run.predicate.restarts or 0 for run in records.all_attempts()),
        witnessed=witness.summary.runs if witness and witness.counts else 0,
        witness=witness,
        later_changes=describe_later_changes(records),
        first_counts=_first_counts(records),
        replays=tuple(replays),
        times=times,
        overlaps=verifier.overlaps(),
    )


def _first_counts(records: Records) -> dict[State, int]:
    if not records.amendments():
        return {}
    return count_states(
        records.first_state(slot) or records.counted_state(slot) for slot, _ in records.slots()
    )


def _limits_of_runs(records: Records, witness: Witnessing | None) -> Iterator[str]:
    if unfiltered := count_unfiltered(records):
        yield f"that the cutoff held: a mirror was unfiltered in {unfiltered} of the runs"
    calls_models = any(candidate.models for candidate in records.plan.predicate.candidates)
    if not (witness and witness.counts):
        yield (
            "that the runner showed every attempt: one who also wipes their home, or uses another, "
            "can discard runs or whole plans unseen, and only a witness stops that"
        )
        if calls_models:
            yield "that the named model gave the taped responses"
        return
    yield "that the witness is honest, or that the runner did not practise elsewhere or under another key"
    if witness.summary.unexplained:
        yield "why tries were discarded where the witness saw no fault: they may have been failures"
    if calls_models and records.withheld.evidence:
        yield "that the withheld tapes match their receipts: only a copy that has them shows that"


def _named_seals(seals: Sequence[tuple[str, Attestation[Seal]]]) -> dict[str, Attestation[Predicate]]:
    uses = Counter(name for name, _ in seals)
    return {
        f"the seal of {name}{f' ({short(seal.predicate.case_id)})' if uses[name] > 1 else ''}": seal
        for name, seal in seals
    }


def _times(statements: Mapping[str, Attestation[Predicate]], verifier: Verifier) -> tuple[TimeEvidence, ...]:
    times = evidence_of_time(statements)
    for evidence in times:
        # A plan dated only by its result could have been written after the runs.
        undated = not evidence.existed_by or (evidence.of.startswith("the plan") and evidence.through)
        if verifier.policy.require_time and undated:
            raise VerificationError(
                f"Your policy requires evidence of time, and no pinned authority dates {evidence.of}.",
                "Pin its authority with --trust FILE, or have it signed with --timestamp or --keyless.",
            )
    return times


def _withheld_from_cases(cases: Iterable[SealedCase]) -> Iterator[str]:
    for case in cases:
        if case.task is None:
            yield f"the name, base and input of {case.name}"
        if not case.has_vault:
            yield f"the sealed oracle of {case.name}"


def _withheld_from_result(records: Records) -> Iterator[str]:
    for case_id, case in records.cases.items():
        if case_id in records.withheld.evidence:
            yield f"what the runs on {case.name} produced"
        if case_id in records.withheld.findings:
            yield f"the per-criterion findings on {case.name}"
    if records.withheld.candidates:
        yield "the candidates' files"
    if lacks_packages(records):
        yield "the packages that the mirrors served, which a replay fetches by hash"


def _general_limits(seals: Iterable[Seal], times: Sequence[TimeEvidence]) -> Iterator[str]:
    if any(seal.isolation == "shared" and seal.oracle_kind in ("command", "tests") for seal in seals):
        yield "that code under test did not forge its report, where it shares the oracle's sandbox"
    yield "that a model's training data lacked these cases: sealing covers run time only"
    if not any(each.existed_by for each in times):
        yield "when anything was signed, since only its signer says when"
    yield "that nothing newer exists, such as a retirement or a later verdict"
