"""What a witness signs, and the commitment that ties a receipt to a tape. None of it quotes a case."""

import hashlib
import hmac
from collections.abc import Iterable
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from ambit_replay.formats.digests import Digest, derive_salt, digest_of, from_hex
from ambit_replay.formats.document import Count, Document, canonical_json
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.statement import Predicate, predicate_type
from ambit_replay.formats.states import Ending
from ambit_replay.formats.tape import Call, Cause, ModelApi, ModelUse

Action = Literal["hello", "register", "start", "receipt", "close"]

# Besides the request and the response. A call's times, prices and hang-ups are the runner's own word.
_COMMITTED_FIELDS = {
    "method",
    "target",
    "headers",
    "outcome",
    "status",
    "streamed",
    "usage_hidden",
    "cut",
    "requested_model",
    "answering_model",
    "usage",
}
_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


class Head(Document):
    """A witness's log when it had `size` entries. An honest witness has one `hash` for each size."""

    size: Count
    hash: Digest

    def after(self, entry: str) -> "Head":
        """Return the head of this log with one more entry, given by its digest."""
        return Head(size=self.size + 1, hash=digest_of(f"{self.hash} {entry}".encode()))


class WitnessRequest(Predicate):
    """A runner's signature on one request to a witness. Sending it twice does nothing more than once."""

    type_uri: ClassVar[str] = predicate_type("witness-request")

    action: Action
    # Absent from "hello", which asks who the witness is.
    witness: str | None = None
    body: Digest

    def subjects(self) -> dict[str, str]:
        return {"body": self.body}


class Receipt(Predicate):
    """What a witness saw of one attempt, and the one run that its runner declared for it."""

    type_uri: ClassVar[str] = predicate_type("receipt")

    plan: Digest
    slot: Slot
    attempt: Annotated[int, Field(ge=1)]
    run: Digest
    ending: Ending
    # The host that the witness called for each API.
    providers: dict[ModelApi, str]
    use: ModelUse
    # The `commitment_to` the calls that reached a provider.
    calls: Digest
    # A fault of the provider or of the witness's account, or "gateway" if the witness restarted meanwhile.
    fault: Cause | None = None
    # Whether a provider took any call, even one that the witness did not live to finish.
    called: bool
    # How often the attempt had started before, and how many of those starts made calls and met no fault.
    restarts: Count
    unexplained_restarts: Count
    started: Head
    head: Head

    def subjects(self) -> dict[str, str]:
        return {"run": self.run}


class SlotAttempts(Document):
    """The attempts that a witness saw of one planned run."""

    slot: Slot
    attempts: Count


class OtherPlan(Document):
    """A plan that the same runner registered on some of the same cases."""

    plan: Digest
    registered: Head
    attempts: Count
    closed: bool


class Closing(Predicate):
    """A witness's account of a whole plan. A plan that is resumed or extended is closed again."""

    type_uri: ClassVar[str] = predicate_type("closing")

    plan: Digest
    slots: tuple[SlotAttempts, ...]
    other_plans: tuple[OtherPlan, ...]
    registered: Head
    head: Head

    def subjects(self) -> dict[str, str]:
        return {"plan": self.plan}


class WitnessSummary(Document):
    """What a witness's statements on one result add up to."""

    signer: str
    providers: tuple[str, ...]
    runs: Count
    # This is the runner's plan number `plan_number` of `plans` on any of these cases.
    plan_number: Count
    plans: Count
    # Starts that were given up or retried, and those of them that made calls and met no fault.
    discarded: Count
    unexplained: Count
    head: Head

    def describe_plan(self) -> str:
        """Say which of the runner's plans this is, as in "the second of three plans on these cases"."""
        if self.plans == 1:
            return "the only plan on these cases"
        if self.plans <= len(_NUMBERS) and 1 <= self.plan_number <= self.plans:
            return f"the {_ORDINALS[self.plan_number - 1]} of {_NUMBERS[self.plans - 1]} plans on these cases"
        return f"number {self.plan_number} of {self.plans} plans on these cases"

    def describe(self) -> str:
        """Say which plan this is, and what was discarded within it."""
        if not self.discarded:
            return self.describe_plan()
        tries = f"{self.discarded} {'try was' if self.discarded == 1 else 'tries were'} discarded"
        if not self.unexplained:
            return f"{self.describe_plan()}; {tries}, before any model call or after a fault"
        return (
            f"{self.describe_plan()}; {tries}, {self.unexplained} after calling the model and with no fault "
            "that the witness saw"
        )


def call_salt(tape_salt: str) -> str:
    """Derive the salt of a tape's calls. It is kept only in the tape, so a receipt lets nobody guess them."""
    return derive_salt(tape_salt, "witness")


def call_digest(salt: str, call: Call) -> str:
    """Commit to all that a witness can see of one call."""
    fields = canonical_json(call.model_dump(mode="json", include=_COMMITTED_FIELDS, exclude_none=True))
    digest = hmac.new(bytes.fromhex(salt), digestmod="sha256")
    for part in (fields, call.request.encode(), call.response.encode()):
        digest.update(b"%d " % len(part))
        digest.update(part)
    return from_hex(digest.hexdigest())


def commitment_to(call_digests: Iterable[str]) -> str:
    """Commit to calls in the order in which they ended."""
    digest = hashlib.sha256()
    for each in call_digests:
        digest.update(each.encode())
    return from_hex(digest.hexdigest())
