"""The witness's rules for plans and attempts, and the statements that it signs about them."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection
from typing import Literal

from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.digests import Digest, short
from ambit_replay.formats.document import Count, Document, now
from ambit_replay.formats.plan import Plan
from ambit_replay.formats.states import is_infrastructure_failure
from ambit_replay.formats.tape import ModelApi
from ambit_replay.formats.witness import Closing, Head, OtherPlan, Receipt, SlotAttempts, commitment_to
from ambit_replay.trust.attestation import Attestation, sign
from ambit_replay.trust.identity import Identity
from ambit_replay.trust.keys import decode_public_key
from ambit_replay.witness.log import Entry, Log
from ambit_replay.witness.protocol import AttemptName, ReceiptRequest, StartRequest
from ambit_replay.witness.starts import StartEntry, Starts

_log = logging.getLogger(__name__)
_USE_NEWEST = (
    "Resume the newest copy of the result's folder. To start again, name a new folder with -o; the witness "
    "will say that this plan came before."
)


class _PlanEntry(Document):
    kind: Literal["plan"] = "plan"
    plan: Digest
    runner: str
    cases: tuple[Digest, ...]
    candidates: dict[Digest, tuple[ModelApi, ...]]
    repeats: Count
    lineages: tuple[Digest, ...] | None = None

    def case_names(self) -> set[str]:
        """Return what another plan shares with this one if it has any version of any of its cases."""
        return {*self.cases, *(self.lineages or ())}


class _ReceiptEntry(ReceiptRequest):
    kind: Literal["receipt"] = "receipt"
    calls: Digest


class _ClosingEntry(Document):
    kind: Literal["closing"] = "closing"
    plan: Digest
    starts: Count
    other_plans: tuple[OtherPlan, ...]


class Registry:
    """Registers plans and attempts, and signs for them.

    Every method may be repeated, and then answers as before. `runner` is the signer who is asking.
    """

    def __init__(self, log: Log, starts: Starts, identity: Identity) -> None:
        self._log = log
        self._starts = starts
        self._identity = identity
        # By runner and digest: each plan, and the first plan of its chain.
        self._plans: dict[tuple[str, str], tuple[_PlanEntry, str]] = {}
        # Stopping a start takes a moment, in which nothing else may happen to its runner's attempts.
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def register(self, runner: str, signed: Attestation[Plan]) -> None:
        plan = signed.predicate
        if signed.signer != runner or plan.witness != self._identity.signer:
            raise VerificationError("The plan is another runner's, or does not name this witness.")
        if self._find(runner, signed.digest):
            return
        entry = _PlanEntry(
            plan=signed.digest,
            runner=runner,
            cases=tuple(case.case_id for case in plan.cases),
            candidates={candidate.digest: candidate.models for candidate in plan.candidates},
            repeats=plan.repeats,
            lineages=tuple(case.lineage for case in plan.cases if case.lineage) or None,
        )
        first = self._first_before(runner, plan.extends) if plan.extends else signed.digest
        self._log.append("plan", runner, first, None, entry)
        _log.info("Registered the plan %s of %s", short(signed.digest), runner)

    async def start(self, runner: str, asked: StartRequest) -> int:
        """Log that an attempt starts, or starts again, and return the start's place in the log."""
        plan, first = self._require_plan(runner, asked.plan)
        slot = asked.slot
        if (
            slot.case_id not in plan.cases
            or slot.candidate not in plan.candidates
            or slot.repeat > plan.repeats
        ):
            raise VerificationError("The plan has no such run.")
        try:
            decode_public_key(asked.key)
        except ValueError as error:
            raise InputError(f"The attempt's key cannot be used: {error}.") from None
        async with self._turns[runner]:
            history = self._log.of_slot(first, slot)
            for entry in (each for each in history if each.kind == "start"):
                if StartEntry.model_validate_json(entry.body).key == asked.key:
                    return entry.head.size
            _require_owed(asked.attempt, history)
            if history and history[-1].kind == "start":
                await self._starts.stop(history[-1].head.size)
            said = StartEntry(
                **dict(asked), apis=plan.candidates[slot.candidate], process=self._starts.process
            )
            return self._log.append("start", runner, first, slot, said).head.size

    async def receipt(self, runner: str, asked: ReceiptRequest) -> bytes:
        """End an attempt for good, and sign what its last start did."""
        _, first = self._require_plan(runner, asked.plan)
        async with self._turns[runner]:
            history = self._log.of_slot(first, asked.slot)
            history = [each for each in history if _name_of(each).attempt == asked.attempt]
            if not history:
                raise VerificationError("The witness never saw that attempt start.", _USE_NEWEST)
            if history[-1].kind == "receipt":
                if _ReceiptEntry.model_validate_json(history[-1].body).run != asked.run:
                    raise VerificationError("The witness has another run for that attempt.", _USE_NEWEST)
                return history[-1].statement
            *earlier, last = [await self._starts.stop(each.head.size) for each in history]
            entry = _ReceiptEntry(**dict(asked), calls=commitment_to(last.digests))

            def signed(head: Head) -> bytes:
                receipt = Receipt(
                    signed_at=now(),
                    **dict(asked),
                    providers=last.providers,
                    use=last.meter.use,
                    calls=entry.calls,
                    fault=last.fault,
                    called=last.called,
                    restarts=len(earlier),
                    unexplained_restarts=sum(each.called and not each.fault for each in earlier),
                    started=last.head,
                    head=head,
                )
                return sign(receipt, self._identity).raw

            return self._log.append("receipt", runner, first, asked.slot, entry, signed).statement

    def close(self, runner: str, digest: str, party: Collection[str]) -> bytes:
        """Sign a plan's attempts, and the other plans on its cases of any signer in the runner's `party`."""
        plan, first = self._require_plan(runner, digest)
        latest = self._log.last_of_each_slot(first)
        if any(each.kind == "start" for each in latest):
            raise VerificationError("The plan has an attempt that started and has no run.", _USE_NEWEST)
        entry = _ClosingEntry(
            plan=digest, starts=self._log.count_starts(first), other_plans=self._others(plan, first, party)
        )
        own = self._log.of_slot(first, None)
        if own[-1].body == entry.to_bytes():
            return own[-1].statement

        def signed(head: Head) -> bytes:
            names = map(_name_of, latest)
            closing = Closing(
                signed_at=now(),
                plan=digest,
                slots=tuple(SlotAttempts(slot=each.slot, attempts=each.attempt) for each in names),
                other_plans=entry.other_plans,
                registered=own[0].head,
                head=head,
            )
            return sign(closing, self._identity).raw

        _log.info("Closing the plan %s of %s", short(digest), runner)
        return self._log.append("closing", runner, first, None, entry, signed).statement

    def _first_before(self, runner: str, extended: str) -> str:
        """Return the first plan of the chain that ends in `extended`. A plan may be extended only once."""
        _, first = self._require_plan(runner, extended)
        *_, newest = (each for each in self._log.of_slot(first, None) if each.kind == "plan")
        if _PlanEntry.model_validate_json(newest.body).plan != extended:
            raise VerificationError("The witness already has another extension of that plan.", _USE_NEWEST)
        return first

    def _others(self, plan: _PlanEntry, first: str, party: Collection[str]) -> tuple[OtherPlan, ...]:
        names = plan.case_names()
        sharing = dict.fromkeys(
            each.plan
            for each in self._log.plans_of(party)
            if each.plan != first and names & _PlanEntry.model_validate_json(each.body).case_names()
        )
        own = {other: self._log.of_slot(other, None) for other in sharing}
        return tuple(
            OtherPlan(
                plan=other,
                registered=entries[0].head,
                attempts=self._log.count_starts(other),
                closed=entries[-1].kind == "closing",
            )
            for other, entries in own.items()
        )

    def _find(self, runner: str, digest: str) -> tuple[_PlanEntry, str] | None:
        if (runner, digest) not in self._plans:
            for entry in self._log.plans_of([runner]):
                if (plan := _PlanEntry.model_validate_json(entry.body)).plan == digest:
                    self._plans[runner, digest] = plan, entry.plan
        return self._plans.get((runner, digest))

    def _require_plan(self, runner: str, digest: str) -> tuple[_PlanEntry, str]:
        if found := self._find(runner, digest):
            return found
        raise VerificationError("The witness has no such plan of yours.", _USE_NEWEST)


def _name_of(entry: Entry) -> AttemptName:
    return (StartEntry if entry.kind == "start" else _ReceiptEntry).model_validate_json(entry.body)


def _require_owed(attempt: int, history: list[Entry]) -> None:
    """Allow only a slot's next attempt, and that only after a failure of the infrastructure."""
    ended = [_ReceiptEntry.model_validate_json(each.body) for each in history if each.kind == "receipt"]
    if attempt <= len(ended):
        raise VerificationError(
            f"The witness has already signed for attempt {attempt} of this run, which cannot be made again.",
            _USE_NEWEST,
        )
    if attempt > len(ended) + 1:
        raise VerificationError(f"The witness has no receipt for attempt {attempt - 1}.", _USE_NEWEST)
    if ended and not is_infrastructure_failure(ended[-1].ending):
        raise VerificationError("Only a failure of the infrastructure earns another attempt.")
