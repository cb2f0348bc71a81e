"""Steps 4 and 9 of verifying a result: a witness's receipts and closing, and whether the witness counts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

from ambit_replay.errors import VerificationError
from ambit_replay.formats.result import Run
from ambit_replay.formats.states import is_infrastructure_failure
from ambit_replay.formats.tape import Call, ModelUse, Recording
from ambit_replay.formats.witness import (
    Closing,
    Head,
    Receipt,
    WitnessSummary,
    call_digest,
    call_salt,
    commitment_to,
)
from ambit_replay.results.records import Records
from ambit_replay.results.verify_replays import has_no_role
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.tapes import TapeReader
from ambit_replay.trust.attestation import Attestation, of_type
from ambit_replay.trust.policy import TrustPolicy
from ambit_replay.trust.verifier import Verifier

_RESUME = "If the command that wrote the result was interrupted, repeat that command."
_NO_USE = ModelUse(calls=0, input_tokens=0, output_tokens=0)


@dataclass(frozen=True)
class Witnessing:
    """What a witness says about a result. `name` is the reader's own for the witness, if they have one."""

    summary: WitnessSummary
    name: str | None
    trusted: bool
    # It has no other role in the result.
    independent: bool

    @property
    def counts(self) -> bool:
        return self.trusted and self.independent

    def describe(self) -> str:
        """Say in one sentence what the witness shows, or why it does not count."""
        who = self.name or self.summary.signer
        if self.counts:
            witnessed = "answers" if self.summary.providers else "attempts"
            return f"It has {witnessed} witnessed by {who}; {self.summary.describe()}."
        flaw = "is not one that you trust as a witness" if self.independent else "has another role in it"
        return f"Its witness, {who}, {flaw}, and does not count. It reports {self.summary.describe()}."


def verify_receipts(records: Records, verifier: Verifier) -> None:
    """Check each statement of the plan's witness against the runs, and put them in `records`."""
    folder, witness = records.folder, records.plan.predicate.witness
    runs = {run.digest: run for run in records.all_attempts()} if witness else {}
    for piece, signed in folder.read_all("witness", "statement", Receipt, Closing, roots=verifier.roots):
        if signed.signer != witness:
            raise VerificationError(f"{piece} is signed by {signed.signer}, who is not the plan's witness.")
        verifier.require_unrevoked(signed, piece)
        records.closings += of_type([signed], Closing)
        for receipt in of_type([signed], Receipt):
            if (run := runs.get(receipt.predicate.run)) is None:
                raise VerificationError(
                    f"{piece} is a receipt for a run that this result does not have.",
                    "The run has been changed or removed, or the receipt is from another result.",
                )
            if records.receipts.setdefault(run.digest, receipt) is not receipt:
                raise VerificationError(f"{piece} is a second receipt for one run.")
            _check_receipt(receipt.predicate, run, records)
    records.closings.sort(key=lambda each: each.predicate.head.size)
    require_one_log([records])


def weigh_witness(records: Records, policy: TrustPolicy) -> Witnessing | None:
    """Check that the witness, if the plan names one, accounts for exactly these runs. Sum up what it says."""
    signer = records.plan.predicate.witness
    if signer is None:
        return None
    for slot in records.attempts:
        if any(run not in records.receipts for run in records.attempts.digests(slot)):
            raise VerificationError(
                f"The plan names a witness, and its receipt for {records.describe(slot)} is missing.", _RESUME
            )
    if not records.closings or records.closings[-1].predicate.plan != records.plan.digest:
        raise VerificationError("The plan names a witness, and its closing of the plan is missing.", _RESUME)
    closing = records.closings[-1].predicate
    seen = {each.slot: each.attempts for each in closing.slots}
    if seen != {slot: len(records.attempts.digests(slot)) for slot in records.attempts}:
        raise VerificationError("The witness counted other attempts than those in the result.", _RESUME)
    receipts = [each.predicate for each in records.receipts.values()]
    faulted = [
        each for each in receipts if each.ending == "fault" or (each.ending == "not-started" and each.called)
    ]
    # A plan registered before this one's last start may have been practice for that start.
    last_start = max((each.started.size for each in receipts), default=closing.registered.size)
    summary = WitnessSummary(
        signer=signer,
        providers=tuple(sorted({host for each in receipts for host in each.providers.values()})),
        runs=len(records.attempts),
        plan_number=1 + sum(each.registered.size < last_start for each in closing.other_plans),
        plans=1 + len(closing.other_plans),
        discarded=len(faulted) + sum(each.restarts for each in receipts),
        unexplained=sum(each.called and not each.fault for each in faulted)
        + sum(each.unexplained_restarts for each in receipts),
        head=closing.head,
    )
    status = policy.status(signer)
    is_outsider = has_no_role(signer, records, policy)
    return Witnessing(summary, status.name if status else None, policy.trusts(signer, "witness"), is_outsider)


def require_witness(witness: Witnessing | None, policy: TrustPolicy) -> None:
    """Require a witness that counts, if the policy asks for one."""
    if policy.require_witness and not (witness and witness.counts):
        found = witness.describe() if witness else "It has none."
        raise VerificationError(
            f"The result is intact, but your policy asks for a witness. {found}",
            "A witness counts if you trust it in that role, and it has no other role in the result.",
        )


def heads_in(records: Records) -> Iterator[Head]:
    """Give every head of its witness's log that a result holds."""
    for receipt in records.receipts.values():
        yield from (receipt.predicate.started, receipt.predicate.head)
    for closing in (each.predicate for each in records.closings):
        yield from (closing.registered, closing.head, *(each.registered for each in closing.other_plans))


def require_one_log(results: Sequence[Records]) -> None:
    """Refuse results whose witness has signed two histories that cannot both be true."""
    witnessed = [(witness, each) for each in results if (witness := each.plan.predicate.witness)]
    require_consistent_heads((witness, head) for witness, each in witnessed for head in heads_in(each))
    for (witness, one), (others_witness, other) in permutations(witnessed, 2):
        if witness == others_witness and _leaves_out(one, other):
            raise forked_log(
                witness, f"its closing in {one.folder.path} omits the plan in {other.folder.path}"
            )


def require_consistent_heads(heads: Iterable[tuple[str, Head]]) -> None:
    """Refuse two heads of one size that one witness has signed with different hashes."""
    hashes: dict[tuple[str, int], str] = {}
    for witness, head in heads:
        if hashes.setdefault((witness, head.size), head.hash) != head.hash:
            raise forked_log(witness, f"it has signed two different heads of {head.size} entries")


def forked_log(witness: str, proof: str) -> VerificationError:
    """Make the error for a witness that has signed two histories."""
    return VerificationError(
        f"The log of the witness {witness} is forked: {proof}.",
        "It has kept two logs or gone back to an old copy, so it may be hiding attempts. Stop trusting it.",
    )


def _leaves_out(one: Records, other: Records) -> bool:
    """Whether a closing fails to name a plan that its runner had already closed on the same cases."""
    if not (one.closings and other.closings) or one.plan.signer != other.plan.signer:
        return False
    closing, earlier = one.closings[-1].predicate, other.closings[-1].predicate
    named = (closing.registered, *(each.registered for each in closing.other_plans))
    is_due = earlier.head.size < closing.head.size and not one.cases.keys().isdisjoint(other.cases)
    return is_due and earlier.registered not in named


def _check_receipt(receipt: Receipt, signed: Attestation[Run], records: Records) -> None:
    run, what = signed.predicate, records.describe(signed.predicate.slot)
    said = (receipt.plan, receipt.slot, receipt.attempt, receipt.ending)
    if said != (run.plan, run.slot, run.attempt, run.ending):
        raise VerificationError(f"The run of {what} is not the attempt that was declared to the witness.")
    evidence = records.evidence(signed)
    recording = evidence.recording if evidence else None
    if is_infrastructure_failure(run.ending) and not _is_whole(recording):
        # Such a run is never judged. It counts as discarded, and the receipt says whether there was a fault.
        return
    if _shared_use(run.model_use or _NO_USE) != _shared_use(receipt.use):
        raise VerificationError(
            f"The run of {what} reports a use of models that differs from what its witness saw."
        )
    if evidence and (
        evidence.playback or receipt.calls != _commitment_to_tape(recording, records.folder.blobs)
    ):
        raise VerificationError(f"The tape of {what} does not hold the calls that its witness passed on.")


def _is_whole(recording: Recording | None) -> bool:
    """Whether there is a tape, and its gateway did not lose touch with the witness."""
    return recording is not None and not (
        recording.interruption and recording.interruption.cause == "gateway"
    )


def _shared_use(use: ModelUse) -> ModelUse:
    """Leave out the prices and refusals, which are each gateway's own."""
    return use.model_copy(update={"refused": 0, "cost": None, "charged": None})


def _commitment_to_tape(recording: Recording | None, blobs: Blobs) -> str:
    if recording is None:
        return commitment_to(())
    reader = TapeReader(recording.tape, blobs)
    salt = call_salt(reader.start.salt)
    return commitment_to(call_digest(salt, call) for call, _ in reader.calls() if _needs_witness(call))


def _needs_witness(call: Call) -> bool:
    """Say whether a taped call must have passed through the witness.

    Only an error for a call that never reached a provider may be on a tape without the witness's word.
    """
    is_error = call.status >= 400 if call.status else not call.response
    return bool(call.attempts) or call.streamed or not is_error or call.outcome in ("answered", "rejected")
