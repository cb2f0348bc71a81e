"""Handing attempts to workers, and accounting for those that a lost worker took with it."""

import queue
from collections.abc import Mapping, Sequence

from ambit_replay.cases.sealed import SealedCase
from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import new_salt
from ambit_replay.formats.document import Blob, now
from ambit_replay.formats.evidence import Evidence
from ambit_replay.formats.result import Run
from ambit_replay.formats.states import Ending
from ambit_replay.runs.cluster.nodes import Node, NodeLostError
from ambit_replay.runs.cluster.worker import Order
from ambit_replay.runs.executor import Assignment
from ambit_replay.runs.records import Records
from ambit_replay.trust.attestation import Attestation, authenticate, sign
from ambit_replay.workbench import JobInterrupted, Workbench

_LOOK_SECONDS = 0.2


class ClusterExecutor:
    """Uses only the workers that the plan names. A fault that no worker can sign is signed by the driver."""

    def __init__(
        self, nodes: Sequence[Node], records: Records, cases: Mapping[str, SealedCase], bench: Workbench
    ) -> None:
        plan = records.plan
        self._nodes = [
            node for node in nodes if node.introduction.signer in (plan.signer, *plan.predicate.runners)
        ]
        self.capacity = max(sum(node.capacity for node in self._nodes), 1)
        self._sandbox = nodes[0].introduction.sandbox
        self._records = records
        self._cases = cases
        self._bench = bench
        self._free: queue.Queue[Node] = queue.Queue()
        for place in range(max(node.capacity for node in nodes)):
            for node in (each for each in self._nodes if place < each.capacity):
                self._free.put(node)

    def attempt(self, assignment: Assignment) -> Attestation[Run]:
        while node := self._take_node():
            started = False
            try:
                order = self._prepare(node, assignment)
                started = True
                run = self._bring_home(node, node.call("attempt", order), assignment)
            except NodeLostError as error:
                if not node.lost:
                    node.lost = True
                    self._bench.say(f"{error} Its runs go to the others.")
                if started:
                    return self._fault("fault", str(error), assignment)
            else:
                self._free.put(node)
                return run
        return self._fault("not-started", "No worker that the plan names is left.", assignment)

    def _take_node(self) -> Node | None:
        while not all(node.lost for node in self._nodes):
            if self._bench.stop.is_set():
                raise JobInterrupted
            try:
                node = self._free.get(timeout=_LOOK_SECONDS)
            except queue.Empty:
                continue
            if not node.lost:
                return node
        return None

    def _prepare(self, node: Node, assignment: Assignment) -> Order:
        task, seal = assignment.task, self._cases[assignment.slot.case_id].seal
        candidate = self._records.candidate(assignment.slot)
        trees = [archive.blob for archive in task.case.archives().values()]
        node.supply([seal.predicate.definition, seal.predicate.contents, *trees], task.case.blobs)
        files = [archive.blob for archive in task.candidate.package.archives()]
        node.supply([candidate.package, *files], self._records.folder.blobs)
        return Order(assignment.plan, assignment.slot, assignment.attempt, seal.raw, candidate, task.budget)

    def _bring_home(self, node: Node, raw: bytes, assignment: Assignment) -> Attestation[Run]:
        blobs, piece = self._records.folder.blobs, f"The run from {node.name}"
        try:
            run = authenticate(raw, piece, Run)
            said = run.predicate
            ordered = (node.introduction.signer, assignment.plan, assignment.slot, assignment.attempt)
            if (run.signer, said.plan, said.slot, said.attempt) != ordered:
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

    def _fault(self, ending: Ending, cause: str, assignment: Assignment) -> Attestation[Run]:
        root = assignment.task.case.definition.environment.root
        evidence = Evidence(salt=new_salt(), case_environment=root, fault=cause)
        run = Run(
            signed_at=now(),
            plan=assignment.plan,
            slot=assignment.slot,
            attempt=assignment.attempt,
            ending=ending,
            milliseconds=0,
            sandbox=self._sandbox,
            seal_probe_passed=False,
            evidence=self._records.folder.blobs.put(evidence.to_bytes()),
        )
        return sign(run, self._bench.identity())


def trusted_runners(nodes: Sequence[Node], bench: Workbench) -> list[str]:
    """The workers' signers, for the plan. A result that its own runner could not verify is no use."""
    policy = bench.verifier().policy
    for node in (each for each in nodes if not policy.trusts(each.introduction.signer, "runner")):
        raise VerificationError(
            f"The worker on {node.name} signs as {node.introduction.signer}, not trusted as runner.",
            "Run `ambit-replay key export -o FILE` on that node, and here `trust add FILE --role runner`.",
        )
    return sorted({node.introduction.signer for node in nodes})
