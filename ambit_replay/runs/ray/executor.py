"""Handing attempts to workers, and accounting for those that a lost worker took with it."""

from collections.abc import Mapping, Sequence

from ambit_replay.cases.verify import SealedCase
from ambit_replay.errors import MachineError, VerificationError
from ambit_replay.formats.digests import new_salt
from ambit_replay.formats.document import Blob, now
from ambit_replay.formats.evidence import Evidence
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.result import Run
from ambit_replay.formats.states import Ending
from ambit_replay.results.records import Records
from ambit_replay.runs.executor import AttemptRequest
from ambit_replay.runs.ray.node_pool import NodePool
from ambit_replay.runs.ray.nodes import Node, NodeLostError
from ambit_replay.runs.ray.worker import NotStarted, RemoteAttempt
from ambit_replay.runtime import Runtime
from ambit_replay.trust.attestation import Attestation, authenticate, sign
from ambit_replay.trust.identity import Identity
from ambit_replay.trust.policy import TrustPolicy
from ambit_replay.trust.roots import Roots


class ClusterExecutor:
    """Sends attempts to the workers of a Ray cluster.

    Uses only the workers that the plan names. A fault that no worker can sign is signed by the driver.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        records: Records,
        cases: Mapping[str, SealedCase],
        identity: Identity,
        roots: Roots,
        runtime: Runtime,
    ) -> None:
        signers = (records.plan.signer, *records.plan.predicate.runners)
        named = [node for node in nodes if node.introduction.signer in signers]
        if not named:
            raise MachineError(
                "The plan in that folder names none of this cluster's workers.",
                "Bring back one of its workers, or finish it here without --ray.",
            )
        self.capacity = sum(node.capacity for node in named)
        self._node_pool = NodePool(named, runtime.stop)
        self._sandbox = named[0].introduction.sandbox
        self._records = records
        self._cases = cases
        self._identity = identity
        self._roots = roots
        self._runtime = runtime
        # A retry goes elsewhere if it can, since the fault may be that worker's.
        self._faulted_on: dict[Slot, Node] = {}
        self._said: set[str] = set()

    def attempt(self, attempt_request: AttemptRequest) -> Attestation[Run]:
        # A worker that cannot start runs is always free, and would otherwise be given nearly all of them.
        unable: list[Node] = []
        cause, faulted_on = (
            "No worker that the plan names is left.",
            self._faulted_on.pop(attempt_request.slot, None),
        )
        while True:
            with self._node_pool.place(unable, faulted_on) as node:
                if node is None:
                    return self._fault("not-started", cause, attempt_request)
                answer = self._attempt_on(node, attempt_request)
            if isinstance(answer, Attestation):
                if answer.predicate.ending == "fault":
                    self._faulted_on[attempt_request.slot] = node
                return answer
            unable.append(node)
            cause = answer.cause

    def _attempt_on(self, node: Node, attempt_request: AttemptRequest) -> Attestation[Run] | NotStarted:
        remote_attempt = None
        try:
            remote_attempt = self._prepare(node, attempt_request)
            answer = node.call("attempt", remote_attempt)
            if not isinstance(answer, NotStarted):
                return self._collect_run(node, answer, attempt_request)
        except NodeLostError as error:
            if not node.lost:
                node.lost = True
                self._runtime.say(f"{error} It gets no more runs.")
            return (
                self._fault("fault", str(error), attempt_request)
                if remote_attempt
                else NotStarted(str(error))
            )
        if (notice := f"The worker on {node.name} cannot start some runs. {answer.cause}") not in self._said:
            self._said.add(notice)
            self._runtime.say(notice)
        return answer

    def _prepare(self, node: Node, attempt_request: AttemptRequest) -> RemoteAttempt:
        task, seal = attempt_request.task, self._cases[attempt_request.slot.case_id].seal
        candidate = self._records.candidate(attempt_request.slot)
        trees = [archive.blob for archive in task.case.archives().values()]
        files = [archive.blob for archive in task.candidate.package.archives()]
        node.supply(
            dict.fromkeys([seal.predicate.definition, seal.predicate.contents, *trees], task.case.blobs)
            | dict.fromkeys([candidate.package, *files], self._records.folder.blobs)
        )
        return RemoteAttempt(
            attempt_request.plan,
            attempt_request.slot,
            attempt_request.attempt,
            seal,
            candidate,
            task.budget,
            attempt_request.restarts,
            task.ticket,
        )

    def _collect_run(self, node: Node, raw: bytes, attempt_request: AttemptRequest) -> Attestation[Run]:
        blobs, piece = self._records.folder.blobs, f"The run from {node.name}"
        try:
            run = authenticate(raw, piece, Run, roots=self._roots)
            said = run.predicate
            ordered = (
                node.introduction.signer,
                attempt_request.plan,
                attempt_request.slot,
                attempt_request.attempt,
                attempt_request.restarts,
            )
            if (run.signer, said.plan, said.slot, said.attempt, said.restarts or 0) != ordered:
                raise NodeLostError(f"{piece} is not the one that it was given.")
            node.collect(said.evidence, blobs)
            evidence = Evidence.from_bytes(blobs.read(said.evidence.digest, piece), piece)
        except VerificationError as error:
            raise NodeLostError(error.message) from None
        named: list[Blob] = [
            *evidence.blobs().values(),
            *(each.blob for each in evidence.archives().values()),
        ]
        for blob in named:
            node.collect(blob, blobs)
        return run

    def _fault(self, ending: Ending, cause: str, attempt_request: AttemptRequest) -> Attestation[Run]:
        root = attempt_request.task.case.definition.environment.root
        evidence = Evidence(salt=new_salt(), case_environment=root, fault=cause)
        run = Run(
            signed_at=now(),
            plan=attempt_request.plan,
            slot=attempt_request.slot,
            attempt=attempt_request.attempt,
            restarts=attempt_request.restarts or None,
            ending=ending,
            milliseconds=0,
            sandbox=self._sandbox,
            seal_probe_passed=False,
            evidence=self._records.folder.blobs.put(evidence.to_bytes()),
        )
        return sign(run, self._identity)


def trusted_runners(nodes: Sequence[Node], policy: TrustPolicy) -> list[str]:
    """The workers' signers, for the plan. A result that its own runner could not verify is no use."""
    for node in (each for each in nodes if not policy.trusts(each.introduction.signer, "runner")):
        raise VerificationError(
            f"The worker on {node.name} signs as {node.introduction.signer}, not trusted as runner.",
            "Run `ambit-replay key export -o FILE` on that node, and here `trust add FILE --role runner`.",
        )
    return sorted({node.introduction.signer for node in nodes})
