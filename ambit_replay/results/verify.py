"""Verifying a whole result: its records hold, and the signed result accounts for every one of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from ambit_replay.errors import VerificationError
from ambit_replay.formats.plan import Plan
from ambit_replay.formats.result import Countersignature, Result, Verdict
from ambit_replay.formats.statement import Predicate
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.read import read_records
from ambit_replay.results.records import Records
from ambit_replay.trust.attestation import Attestation
from ambit_replay.trust.policy import TrustPolicy
from ambit_replay.trust.verifier import Verifier

_UNFINISHED = "If the command that wrote it was interrupted, repeat that command."


@dataclass(frozen=True)
class Replay:
    """A countersignature on a result. It is independent only if its signer is trusted as a replayer, and
    has no other role in that result.
    """

    countersignature: Attestation[Countersignature]
    independent: bool


@dataclass(frozen=True)
class VerifiedResult:
    """`countersignature` is there if this is itself a replayer's result; `replays` are others' of it."""

    records: Records
    result: Attestation[Result]
    countersignature: Attestation[Countersignature] | None = None
    replays: tuple[Replay, ...] = ()


def open_result(
    path: Path, verifier: Verifier, *, replays: Sequence[Path] = (), may_be_replay: bool = False
) -> VerifiedResult:
    """`replays` are checked against it, and so are those in its own `replays/` folder."""
    folder = ResultFolder(path)
    if verifier.policy.revocations:
        verifier.learn_dates(_naming_statements(folder))
    records = read_records(folder, verifier, replay=may_be_replay)
    result = _closing_result(records)
    if records.plan.predicate.replays:
        countersignature = _own_countersignature(records, result)
        verifier.require_unrevoked(countersignature, f"The countersignature in {path}")
        return VerifiedResult(records, result, countersignature)
    opened = (_open_replay(replay, records, result, verifier) for replay in (*folder.replays(), *replays))
    found = {each.countersignature.digest: each for each in opened}
    return VerifiedResult(records, result, replays=tuple(found.values()))


def require_replays(verified: VerifiedResult, policy: TrustPolicy) -> None:
    """Enough parties have replayed it independently, and endorse it. Each party counts once."""
    endorsing = [each for each in verified.replays if each.countersignature.predicate.endorses]
    parties = {policy.party_of(each.countersignature.signer) for each in endorsing if each.independent}
    if len(parties) < policy.independent_replays:
        raise VerificationError(
            f"The result is intact, but your policy asks for {policy.independent_replays} independent "
            f"replays, and it has {len(parties)}.",
            "A replay counts if it endorses the result, and is by a trusted replayer with no other role in "
            "it. Name more with --replay DIR.",
        )


def signers_of(records: Records) -> set[str]:
    """Everyone who has a role in a result."""
    signed = [records.plan, *(case.seal for case in records.cases.values())]
    runs = [run for attempts in records.attempts.values() for run in attempts]
    verdicts = [verdict for chain in records.verdicts.values() for verdict in chain]
    return {each.signer for group in (signed, runs, verdicts) for each in group}


def require_closed(records: Records) -> Attestation[Result]:
    """7. The result has one row for each planned run, with every attempt that the records have."""
    path, result = records.folder.root_path("result"), records.result
    if result is None:
        raise VerificationError(f"The result is missing: there is no {path}.", _UNFINISHED)
    for planned, row in zip_longest(records.slots(), result.predicate.rows):
        if planned is None:
            raise VerificationError(f"The result {path} has a row that its plan does not.")
        slot, supported = planned
        if row is None or row.slot != slot or (supported and not row.attempts):
            raise VerificationError(f"The result {path} drops the planned run of {records.describe(slot)}.")
        if row.attempts != records.row(slot).attempts:
            raise VerificationError(
                f"The result {path} leaves out a run of {records.describe(slot)}.", _UNFINISHED
            )
    return result


def _naming_statements(folder: ResultFolder) -> Iterator[Attestation[Predicate]]:
    """Those through which a result's timestamp reaches its runs, verdicts and seals."""
    yield folder.read_root("plan", Plan)
    if folder.root_path("result").exists():
        yield folder.read_root("result", Result)
    yield from (each for _, each in folder.read_shelf("superseded", "result", Result))
    yield from (each for _, each in folder.read_shelf("verdicts", "verdict", Verdict))


def _closing_result(records: Records) -> Attestation[Result]:
    """8. Each row has the verdict that stands, and the state that follows."""
    result = require_closed(records)
    for row in result.predicate.rows:
        if row != records.row(row.slot):
            raise VerificationError(
                f"The result {records.folder.root_path('result')} disagrees with the signed verdicts on "
                f"{records.describe(row.slot)}.",
                _UNFINISHED,
            )
    return result


def _own_countersignature(records: Records, result: Attestation[Result]) -> Attestation[Countersignature]:
    signed = records.folder.read_root("countersignature", Countersignature)
    said, plan = signed.predicate, records.plan
    expected = (plan.signer, plan.predicate.replays, result.digest, len(result.predicate.rows))
    if (signed.signer, said.result, said.replay, said.replayed) != expected:
        path = records.folder.root_path("countersignature")
        raise VerificationError(f"The countersignature {path} does not belong to the replay beside it.")
    return signed


def _open_replay(path: Path, records: Records, result: Attestation[Result], verifier: Verifier) -> Replay:
    if ResultFolder(path).read_root("plan", Plan).predicate.replays != result.digest:
        raise VerificationError(
            f"{path} is not a replay of the result {records.folder.path} as it now stands.",
            "A result that has been judged again needs a new replay.",
        )
    replay = open_result(path, verifier, may_be_replay=True)
    signed, runs = replay.countersignature, records.attempts.keys()
    assert signed is not None
    # Whether it endorses rests on these counts.
    if signed.predicate.replayable != len(runs) or any(
        slot not in runs for slot, _ in replay.records.slots()
    ):
        raise VerificationError(f"The replay {path} counts other runs than those of {records.folder.path}.")
    trusted = verifier.policy.trusts(signed.signer, "replayer")
    party = verifier.policy.party_of(signed.signer)
    return Replay(signed, independent=trusted and party.isdisjoint(signers_of(records)))
