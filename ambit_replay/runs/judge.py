"""Puts an answer before its case's oracle, and gives the judgement that follows."""

import collections
import contextlib
import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ambit_replay.cases.vault import OpenVault, open_vault
from ambit_replay.cases.verify import SealedCase
from ambit_replay.errors import MachineError
from ambit_replay.formats.budget import DEFAULT_DOWNLOADS
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES
from ambit_replay.formats.oracle import Findings
from ambit_replay.formats.states import Judgement
from ambit_replay.gateway.server import Gateway
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.context import OracleContext, ShellEnded
from ambit_replay.oracles.evaluate import Evaluation, evaluate, evaluate_work
from ambit_replay.results.findings import encode_findings
from ambit_replay.runs.answers import Answers
from ambit_replay.runs.blame import ENOUGH_TRIES, ControlTrials, Tries
from ambit_replay.runs.candidate_job import stage_of
from ambit_replay.runs.mirror_access import MirrorSource, open_mirrors
from ambit_replay.runtime import Runtime
from ambit_replay.sandbox.base import Outcome
from ambit_replay.store.files import remove_tree
from ambit_replay.trust.encryption import SecretKey

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class UnsignedVerdict:
    """A verdict before it is signed."""

    judgement: Judgement
    exit_status_judged: bool
    findings: Findings
    machine_failed: bool = False


class Judge:
    """Runs oracles on answers.

    Holds the keys of the cases that it may judge. Threads may share it.
    """

    def __init__(
        self, runtime: Runtime, gateway: Gateway, keys: Mapping[str, SecretKey], tries: Tries = ENOUGH_TRIES
    ) -> None:
        self.keys = keys
        self.answers = Answers(runtime, gateway)
        self._runtime = runtime
        self._gateway = gateway
        self._tries = tries
        self._lock = threading.Lock()
        self._vaults: dict[str, OpenVault] = {}
        self._controls: dict[str, ControlTrials] = {}
        self._users: collections.Counter[str] = collections.Counter()

    def unsigned_verdict(
        self,
        case: SealedCase,
        answer: Answer,
        earlier: Findings | None = None,
        mirrors: MirrorSource | None = None,
    ) -> UnsignedVerdict:
        """Judge one answer. `earlier` are findings on it whose model calls may be used again.

        `mirrors`, whose files are in the runtime's `served_files`, may have the tape of those findings.
        """
        with self._vault(case) as vault:
            exit_status_judged = vault.oracle.judges_exit_status
            if for_control := self._controls[case.case_id].mirrors:
                mirrors = mirrors or MirrorSource(for_control.blobs)
                for_control.learn(mirrors.tape)
                for_control.air_gapped = mirrors.air_gapped
            try:
                judgement, findings = self._judge(case, vault, answer, earlier, mirrors)
            except MachineError as error:
                findings = Findings(summary=f"{error.message} {error.remedy}".strip())
                return UnsignedVerdict("broken", exit_status_judged, findings, machine_failed=True)
            if mirrors and mirrors.served and for_control:
                findings = findings.model_copy(update={"mirrors": mirrors.served.joined(for_control.served)})
            return UnsignedVerdict(judgement, exit_status_judged, findings)

    def passes(self, case: SealedCase, answer: Answer, *, only_fail_to_pass: bool) -> bool:
        """Say whether the oracle passes an answer's work, without finding out why it does not."""
        with self._vault(case) as vault, self._context(case, vault, answer) as context:
            context.only_fail_to_pass = only_fail_to_pass
            return evaluate_work(vault.oracle, context).outcome == "passed"

    @contextlib.contextmanager
    def oracle_context(self, case: SealedCase, answer: Answer) -> Iterator[OracleContext]:
        """Give what the oracle would get for an answer, to run other commands in its sandbox."""
        with self._vault(case) as vault, self._context(case, vault, answer) as context:
            yield context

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

    def _judge(
        self,
        case: SealedCase,
        vault: OpenVault,
        answer: Answer,
        earlier: Findings | None,
        mirrors: MirrorSource | None,
    ) -> tuple[Judgement, Findings]:
        """Run the oracle, again if it crashes, and blame a crash that stays by the evidence of a control."""
        first = last = self._evaluate(case, vault, answer, earlier, mirrors)
        tried = 1
        while last.died and not first.drift and tried < self._tries.for_crash(last):
            _log.info("The oracle of %s crashed. Running it again.", case.name)
            last, tried = self._evaluate(case, vault, answer, earlier, mirrors), tried + 1
        # A try on a machine that may not be the candidate's can only confirm what its own machine gave.
        if drift := first.drift or (
            last.drift if (last.outcome, last.died) != (first.outcome, first.died) else None
        ):
            raise MachineError(
                f"The run left processes running, so judging it takes a replay, which drifted: {drift}.",
                "Judge it again. If the candidate never does the same twice, run it where the case's key is.",
            )
        judgement: Judgement = "broken-by-candidate" if last.outcome == "crashed" else last.outcome
        control, remarks = self._controls[case.case_id], []
        if fault := control.fault_behind(last, answer, self._tries):
            judgement, remarks = "broken", [f"the oracle is at fault, since {fault}"]
        elif last.outcome == "crashed":
            remarks = [f"the candidate broke it, since it works on {control.name}"]
        elif last.died:
            remarks = [last.symptoms.describe()]
        elif tried > 1:
            remarks = [f"the oracle crashed before it worked on try {tried}"]
        if mirrors and mirrors.served and mirrors.served.over_budget:
            remarks.insert(0, "it ran into its limit on downloads")
        summary = "; ".join([last.findings.summary, *remarks])
        return judgement, last.findings.model_copy(update={"summary": summary})

    def _evaluate(
        self,
        case: SealedCase,
        vault: OpenVault,
        answer: Answer,
        earlier: Findings | None,
        mirrors: MirrorSource | None,
    ) -> Evaluation:
        with self._context(case, vault, answer, mirrors) as context:
            context.earlier = earlier
            evaluation = evaluate(vault.oracle, context)
        # Code under test can inflate a report, and findings that cannot be read back would spoil the plan.
        if len(encode_findings(evaluation.findings)) > MAX_DOCUMENT_BYTES:
            return Evaluation(
                "crashed", Findings(summary=f"the oracle's findings are over {MAX_DOCUMENT_BYTES} bytes")
            )
        return evaluation

    def _control_trials(self, case: SealedCase, vault: OpenVault) -> ControlTrials:
        def try_on(control: Answer) -> Evaluation:
            with self._context(case, vault, control, self._controls[case.case_id].mirrors) as context:
                return evaluate_work(vault.oracle, context)

        return ControlTrials(case, vault, self._runtime, self._gateway, try_on)

    @contextlib.contextmanager
    def _context(
        self, case: SealedCase, vault: OpenVault, answer: Answer, source: MirrorSource | None = None
    ) -> Iterator[OracleContext]:
        task, runtime = case.require_task(), self._runtime
        # A budget that is tight for the candidate must not starve the oracle.
        budget = task.definition.budget
        budget = budget.model_copy(update={"downloads": max(budget.download_bytes, DEFAULT_DOWNLOADS)})
        with (
            runtime.stoppable() as stop,
            open_mirrors(task.definition, stage_of(task, runtime), budget, source, runtime, stop) as mirrors,
        ):
            yield OracleContext(
                rules=vault.oracle.rules,
                stage=mirrors.stage,
                budget=task.definition.budget,
                files=vault.files,
                answer=answer,
                gateway=self._gateway,
                environments=runtime.environments,
                phases=len(task.definition.phases) or 1,
                live=runtime.options.live,
                stop=stop,
                control=self._controls[case.case_id],
            )
            mirrors.finish()

    @contextlib.contextmanager
    def _vault(self, case: SealedCase) -> Iterator[OpenVault]:
        """Give a case's decrypted vault.

        Runs of one case come together, so its vault stays open until another case's is needed.
        """
        case_id = case.case_id
        with self._lock:
            if case_id not in self._vaults:
                for idle in [each for each in self._vaults if not self._users[each]]:
                    self._controls.pop(idle).close()
                    remove_tree(self._vaults.pop(idle).folder)
                self._vaults[case_id] = open_vault(case, self.keys[case_id], self._runtime.home.new_folder())
                self._controls[case_id] = self._control_trials(case, self._vaults[case_id])
            self._users[case_id] += 1
            vault = self._vaults[case_id]
        try:
            yield vault
        finally:
            with self._lock:
                self._users[case_id] -= 1
