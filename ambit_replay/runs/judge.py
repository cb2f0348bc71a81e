"""Putting a run before its case's oracle, and finding out whose fault it is if the oracle crashes."""

import collections
import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ambit_replay.cases.candidate_folder import pack_sealed_control
from ambit_replay.cases.folder import REFERENCE
from ambit_replay.cases.vault import OpenVault, open_vault
from ambit_replay.cases.verify import SealedCase
from ambit_replay.errors import MachineError
from ambit_replay.formats.digests import new_salt
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES
from ambit_replay.formats.evidence import Captured, Evidence, Products
from ambit_replay.formats.oracle import Findings
from ambit_replay.formats.states import Judgement
from ambit_replay.gateway.server import Gateway
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.base import AssessmentOutcome
from ambit_replay.oracles.behaviour_checks import declared_decision, spares_the_work
from ambit_replay.oracles.context import OracleContext, ShellEnded
from ambit_replay.oracles.evaluate import assess, assess_work
from ambit_replay.results.findings import encode_findings
from ambit_replay.runs.candidate_job import stage_of
from ambit_replay.runs.candidate_runner import CandidateRunner, RunRequest
from ambit_replay.runtime import Runtime
from ambit_replay.sandbox.base import Outcome
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import remove_tree
from ambit_replay.store.trees.archives import pack
from ambit_replay.trust.encryption import SecretKey


@dataclass(frozen=True)
class UnsignedVerdict:
    """A verdict before it is signed."""

    judgement: Judgement
    exit_status_judged: bool
    findings: Findings
    machine_failed: bool = False


class Judge:
    """Holds the keys of the cases that it may judge. Threads may share it."""

    def __init__(self, runtime: Runtime, gateway: Gateway, keys: Mapping[str, SecretKey]) -> None:
        self.keys = keys
        self._runtime = runtime
        self._gateway = gateway
        self._lock = threading.Lock()
        self._vaults: dict[str, OpenVault] = {}
        self._users: collections.Counter[str] = collections.Counter()

    def unsigned_verdict(
        self, case: SealedCase, answer: Answer, earlier: Findings | None = None
    ) -> UnsignedVerdict:
        with self._vault(case) as vault:
            judgement: Judgement
            exit_status_judged = vault.oracle.judges_exit_status
            try:
                outcome, findings = self._assess(case, vault, answer, earlier)
                if outcome != "crashed":
                    judgement = outcome
                else:
                    judgement, blame = self._blame(case, vault)
                    findings = findings.model_copy(update={"summary": f"{findings.summary}; {blame}"})
            except MachineError as error:
                findings = Findings(summary=f"{error.message} {error.remedy}".strip())
                return UnsignedVerdict("broken", exit_status_judged, findings, machine_failed=True)
            return UnsignedVerdict(judgement, exit_status_judged, findings)

    def shell(self, case: SealedCase, answer: Answer, command: Sequence[str]) -> Outcome:
        """Run a command on the user's terminal, in the sandbox that the oracle would get for this answer."""
        with self._vault(case) as vault, self._context(case, vault, answer) as context:
            context.shell = command
            try:
                vault.oracle.assess(context)
                # Some kinds of oracle start no sandbox of their own.
                return context.run(command).outcome
            except ShellEnded as ended:
                return ended.outcome

    def _assess(
        self, case: SealedCase, vault: OpenVault, answer: Answer, earlier: Findings | None = None
    ) -> tuple[AssessmentOutcome, Findings]:
        with self._context(case, vault, answer) as context:
            context.earlier = earlier
            outcome, findings = assess(vault.oracle, context)
        # Code under test can inflate a report, and findings that cannot be read back would spoil the plan.
        if len(encode_findings(findings)) > MAX_DOCUMENT_BYTES:
            return "crashed", Findings(summary=f"the oracle's findings are over {MAX_DOCUMENT_BYTES} bytes")
        return outcome, findings

    @contextlib.contextmanager
    def _context(self, case: SealedCase, vault: OpenVault, answer: Answer) -> Iterator[OracleContext]:
        task, runtime = case.require_task(), self._runtime
        with runtime.stoppable() as stop:
            yield OracleContext(
                rules=vault.oracle.rules,
                stage=stage_of(task, runtime),
                budget=task.definition.budget,
                files=vault.files,
                answer=answer,
                gateway=self._gateway,
                phases=len(task.definition.phases) or 1,
                live=runtime.options.live,
                stop=stop,
            )

    def _blame(self, case: SealedCase, vault: OpenVault) -> tuple[Judgement, str]:
        """Try the oracle on an answer that is known to be sound. Otherwise a crash would earn a retry."""
        task = case.require_task()
        with self._runtime.home.temporary_folder() as folder:
            blobs, reference = Blobs(folder), vault.control(REFERENCE)
            answer, control, must_pass = nothing_done(case, blobs), "the untouched base", False
            if reference and (candidate := pack_sealed_control(reference, blobs)):
                runner = CandidateRunner(self._runtime, self._gateway, blobs)
                evidence = runner.execute(RunRequest(task, candidate, task.definition.budget)).evidence
                if evidence.products is None:
                    return "broken", f"the reference control could not be run: {evidence.fault}"
                right = Answer(evidence, evidence.products, blobs, candidate.definition.postures)
                # A reference that rightly declines to act never reaches the oracle, so it cannot try it.
                if must_pass := not spares_the_work(vault.oracle.rules, declared_decision(right)):
                    answer, control = right, "the reference control"
            with self._context(case, vault, answer) as context:
                work = assess_work(vault.oracle, context)
        if work.outcome == "crashed" or (must_pass and work.outcome == "failed"):
            return "broken", f"the oracle is at fault, since it also fails on {control}: {work.summary}"
        return "broken-by-candidate", f"the candidate broke it, since it works on {control}"

    @contextlib.contextmanager
    def _vault(self, case: SealedCase) -> Iterator[OpenVault]:
        """Runs of one case come together, so its vault stays open until another case's is needed."""
        case_id = case.case_id
        with self._lock:
            if case_id not in self._vaults:
                for idle in [each for each in self._vaults if not self._users[each]]:
                    remove_tree(self._vaults.pop(idle).folder)
                self._vaults[case_id] = open_vault(case, self.keys[case_id], self._runtime.home.new_folder())
            self._users[case_id] += 1
            vault = self._vaults[case_id]
        try:
            yield vault
        finally:
            with self._lock:
                self._users[case_id] -= 1


def nothing_done(case: SealedCase, blobs: Blobs) -> Answer:
    """The answer of a candidate that exits at once."""
    silence, untouched = Captured(kept=blobs.put(b""), size=0, truncated=False), pack((), blobs)
    products = Products(exit_code=0, stdout=silence, stderr=silence, workspace=untouched, output=untouched)
    definition = case.require_task().definition
    root, journals = definition.environment.root, {each.name: silence.kept for each in definition.services}
    evidence = Evidence(salt=new_salt(), case_environment=root, products=products, journals=journals or None)
    return Answer(evidence, products, blobs)
