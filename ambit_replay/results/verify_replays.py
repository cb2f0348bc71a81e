"""Step 9 of verifying a result: the countersignatures of its replays, and whether each is independent."""

from collections.abc import Iterable
from dataclasses import dataclass

from ambit_replay.errors import VerificationError
from ambit_replay.formats.plan import Plan
from ambit_replay.formats.result import Countersignature, Result
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import Records
from ambit_replay.trust.attestation import Attestation
from ambit_replay.trust.policy import TrustPolicy
from ambit_replay.trust.roots import Roots
from ambit_replay.trust.verifier import Verifier


@dataclass(frozen=True)
class Replay:
    """A countersignature on a result.

    It is independent only if its signer is trusted as a replayer, and has no other role in that result.
    """

    countersignature: Attestation[Countersignature]
    independent: bool


def read_countersignature(
    replay: Records, result: Attestation[Result], verifier: Verifier
) -> Attestation[Countersignature]:
    """Read the countersignature in a replay's folder, and check that it belongs to that replay's `result`."""
    signed = replay.folder.read("countersignature", Countersignature, verifier.roots)
    said, plan = signed.predicate, replay.plan
    expected = (plan.signer, plan.predicate.replays, result.digest, len(result.predicate.rows))
    if (signed.signer, said.result, said.replay, said.replayed) != expected:
        path = replay.folder.path_of("countersignature")
        raise VerificationError(f"The countersignature {path} does not belong to the replay beside it.")
    verifier.require_unrevoked(signed, f"The countersignature in {replay.folder.path}")
    return signed


def require_replay_of(
    result: Attestation[Result], replay: ResultFolder, records: Records, roots: Roots
) -> None:
    """Refuse a folder that is not a replay of this very result."""
    if replay.read("plan", Plan, roots).predicate.replays != result.digest:
        raise VerificationError(
            f"{replay.path} is not a replay of the result {records.folder.path} as it now stands.",
            "A result that has been judged again needs a new replay.",
        )


def weigh_replay(
    signed: Attestation[Countersignature], replay: Records, records: Records, policy: TrustPolicy
) -> Replay:
    """Check that a replay counts the runs in `records`, and say whether it is independent."""
    runs = records.attempts.keys()
    # Whether it endorses rests on these counts.
    if signed.predicate.replayable != len(runs) or any(slot not in runs for slot, _ in replay.slots()):
        raise VerificationError(
            f"The replay {replay.folder.path} counts other runs than those of {records.folder.path}."
        )
    trusted = policy.trusts(signed.signer, "replayer")
    return Replay(
        signed, independent=trusted and policy.party_of(signed.signer).isdisjoint(signers_of(records))
    )


def require_replays(replays: Iterable[Replay], policy: TrustPolicy) -> None:
    """Require as many independent, endorsing replays as the policy asks for. Each party counts once."""
    endorsing = [each for each in replays if each.countersignature.predicate.endorses]
    parties = {policy.party_of(each.countersignature.signer) for each in endorsing if each.independent}
    if len(parties) < policy.independent_replays:
        raise VerificationError(
            f"The result is intact, but your policy asks for {policy.independent_replays} independent "
            f"replays, and it has {len(parties)}.",
            "A replay counts if it endorses the result, and is by a trusted replayer with no other role in "
            "it. Name more with --replay DIR.",
        )


def signers_of(records: Records) -> set[str]:
    """Return everyone who has a role in a result."""
    signed = [records.plan, *(case.seal for case in records.cases.values())]
    runs = [run for attempts in records.attempts.values() for run in attempts]
    verdicts = [verdict for chain in records.verdicts.values() for verdict in chain]
    return {each.signer for group in (signed, runs, verdicts) for each in group}
