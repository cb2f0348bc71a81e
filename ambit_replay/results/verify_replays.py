"""Step 10 of verifying a result: the countersignatures of its replays, and whether each is independent."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ambit_replay.errors import VerificationError
from ambit_replay.formats.plan import Plan, Slot
from ambit_replay.formats.result import Countersignature, Result, overall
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
    endorsed: frozenset[Slot]


def read_countersignature(
    replay: Records, result: Attestation[Result], verifier: Verifier
) -> Attestation[Countersignature]:
    """Read the countersignature in a replay's folder, and check that it belongs to that replay's `result`."""
    signed = replay.folder.read("countersignature", Countersignature, verifier.roots)
    said, plan = signed.predicate, replay.plan
    slots = [row.slot for row in replay.folder.rows(result.predicate)]
    expected = (plan.signer, plan.predicate.replays, result.digest, len(slots))
    if (signed.signer, said.result, said.replay, said.replayed) != expected or not _adds_up(said, slots):
        path = replay.folder.path_of("countersignature")
        raise VerificationError(f"The countersignature {path} does not belong to the replay beside it.")
    verifier.require_unrevoked(signed, f"The countersignature in {replay.folder.path}")
    return signed


def _adds_up(said: Countersignature, slots: list[Slot]) -> bool:
    """Whether it has one check for each run of the replay, and its summary follows from them."""
    if said.runs is None:
        return True
    if not said.runs or [run.slot for run in said.runs] != slots:
        return False
    return overall(said.runs) == {"outcome": said.outcome, "verdicts": said.verdicts, "tape": said.tape}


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
    if [each.digest for each in replay.amendments()] != [each.digest for each in records.amendments()]:
        raise VerificationError(
            f"The replay {replay.folder.path} has other amendments than those of {records.folder.path}."
        )
    said = signed.predicate
    endorsed = {slot for slot, _ in replay.slots() if said.endorsed} - {run.slot for run in said.not_endorsed}
    for slot in (each for each in endorsed if replay.state(each) != records.state(each)):
        raise VerificationError(
            f"The replay {replay.folder.path} endorses {records.describe(slot)}, though its own run ended in "
            "another state."
        )
    independent = policy.trusts(signed.signer, "replayer") and has_no_role(signed.signer, records, policy)
    return Replay(signed, independent, frozenset(endorsed))


def require_replays(replays: Iterable[Replay], records: Records, policy: TrustPolicy) -> None:
    """Require each run to be endorsed by as many independent parties as the policy asks for."""
    parties = defaultdict(set)
    for replay in (each for each in replays if each.independent):
        for slot in replay.endorsed:
            parties[slot].add(policy.party_of(replay.countersignature.signer))
    # Indexing would add an entry for each run of a long plan.
    if short := [
        slot for slot in records.attempts if len(parties.get(slot, ())) < policy.independent_replays
    ]:
        fewest = min(short, key=lambda slot: len(parties[slot]))
        raise VerificationError(
            f"The result is intact, but your policy asks for {policy.independent_replays} independent "
            f"replays, and it has {len(parties[fewest])} for {records.describe(fewest)}. Runs with too few: "
            f"{len(short)} of {len(records.attempts)}.",
            "A replay counts for the runs that it endorses, if it is by a trusted replayer with no other "
            "role in the result. Name more with --replay DIR.",
        )


def not_endorsed(said: Countersignature, records: Records) -> tuple[str, ...]:
    """Name each run that a replay tried and does not endorse, with the reason."""
    # A live replay endorses nothing, through no fault of any run.
    doubted = (run for run in said.not_endorsed if run.tape != "live")
    return tuple(f"{records.describe(run.slot)}: {run.doubt}" for run in doubted)


def has_no_role(signer: str, records: Records, policy: TrustPolicy) -> bool:
    """Say whether no key of a signer's party has a role in a result."""
    signed = [records.plan, *(case.seal for case in records.cases.values())]
    signers = {each.signer for each in signed} | records.attempts.signers() | records.verdicts.signers()
    return policy.party_of(signer).isdisjoint(signers)
