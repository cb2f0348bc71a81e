"""The runner's dealings with a witness: registering the plan and its attempts, and filing what it signs."""

import contextlib
import logging
from collections.abc import Iterator, Sequence

from ambit_replay.cases.candidates import Candidate
from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import now
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.result import Run
from ambit_replay.formats.witness import Action, Closing, Receipt, WitnessRequest
from ambit_replay.gateway.event_loop import EventLoop
from ambit_replay.results.records import Records
from ambit_replay.runtime import Runtime
from ambit_replay.trust.attestation import Attestation, P, authenticate, sign
from ambit_replay.trust.identity import Identity, Secrets, new_signing_key
from ambit_replay.trust.roots import Roots
from ambit_replay.witness import protocol
from ambit_replay.witness.connection import WitnessConnection

_log = logging.getLogger(__name__)
# Nothing is lost by giving up early on a witness that has not been used yet.
_FIRST_PATIENCE = 5


class WitnessClient:
    """Registers a plan and its attempts with a witness, and files its receipts.

    Threads may share it. A witness that stays down raises `MachineError`, and the plan can be resumed.
    """

    def __init__(
        self, connection: WitnessConnection, loop: EventLoop, identity: Identity, roots: Roots
    ) -> None:
        self._connection = connection
        self._loop = loop
        self._identity = identity
        self._roots = roots
        hello = WitnessRequest(signed_at=now(), action="hello", body=digest_of(b""))
        answer = loop.run(
            connection.ask(protocol.RUNNER_PATH, sign(hello, identity).raw, patience=_FIRST_PATIENCE)
        )
        greeting = protocol.Greeting.from_bytes(answer, f"The answer of {connection.url}")
        self.signer, self._apis = greeting.signer, greeting.apis

    def require_apis(self, candidates: Sequence[Candidate]) -> None:
        for definition in (candidate.definition for candidate in candidates):
            for api in (each for each in definition.models if each not in self._apis):
                raise InputError(
                    f"The candidate {definition.name} calls the {api} API, which the witness does not serve.",
                    f"Ask its operator to set {api.upper()}_API_KEY or {api.upper()}_BASE_URL.",
                )

    def register(self, records: Records) -> None:
        """Register the plan, and fetch any receipts that an interrupted command left without."""
        _log.info("Registering the plan with the witness at %s", self._connection.url)
        for plan in records.plans:
            self._ask("register", plan.raw)
        for run in records.all_attempts():
            if run.digest not in records.receipts:
                self.add_receipt(run, records)

    def start(self, plan: str, slot: Slot, attempt: int) -> protocol.Ticket:
        """Register an attempt, and return what lets it make calls."""
        secrets = Secrets(new_signing_key(), None)
        asked = protocol.StartRequest(plan=plan, slot=slot, attempt=attempt, key=secrets.key.encoded)
        started = protocol.Started.from_bytes(self._ask("start", asked.to_bytes()), "The witness's answer")
        return protocol.Ticket(self._connection.url, started.start, Identity(secrets).to_secret_text())

    def add_receipt(self, run: Attestation[Run], records: Records) -> None:
        """Declare a run that is already in the result's folder, and file its receipt."""
        said = run.predicate
        asked = protocol.ReceiptRequest(
            plan=said.plan, slot=said.slot, attempt=said.attempt, run=run.digest, ending=said.ending
        )
        receipt = self._signed(self._ask("receipt", asked.to_bytes()), Receipt)
        records.folder.add("witness", receipt)
        records.receipts[run.digest] = receipt

    def close_plan(self, records: Records) -> None:
        closing = self._signed(self._ask("close", records.plan.digest.encode()), Closing)
        records.folder.add("witness", closing)
        if closing not in records.closings:
            records.closings.append(closing)

    def _ask(self, action: Action, body: bytes) -> bytes:
        request = WitnessRequest(signed_at=now(), action=action, witness=self.signer, body=digest_of(body))
        return self._loop.run(
            self._connection.ask(protocol.RUNNER_PATH, sign(request, self._identity).raw, body)
        )

    def _signed(self, raw: bytes, expected: type[P]) -> Attestation[P]:
        statement = authenticate(raw, "The witness's statement", expected, roots=self._roots)
        if statement.signer != self.signer:
            raise VerificationError(f"The witness signed as {statement.signer}, and not as {self.signer}.")
        return statement


@contextlib.contextmanager
def open_witness(url: str, identity: Identity, roots: Roots, runtime: Runtime) -> Iterator[WitnessClient]:
    """Greet a witness, which refuses at once a runner whom it does not trust."""
    if runtime.options.offline:
        raise InputError("--witness needs the network, which --offline forbids.", "Leave out one of them.")
    connection = WitnessConnection(url, runtime.stop.is_set)
    with contextlib.closing(EventLoop()) as loop:
        try:
            yield WitnessClient(connection, loop, identity, roots)
        finally:
            loop.run(connection.close())
