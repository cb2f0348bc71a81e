"""Decides whether an oracle's crash is its own fault or the candidate's.

A crash is the candidate's only if it repeats on that answer while the oracle keeps working on a control. An
oracle that crashes by itself in a share p of its runs gets through both tests with the chance
p**5 * (1 - p)**10, which is below 1 in 10,000 for any p.
"""

import json
import logging
import re
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from ambit_replay.cases.candidate_folder import pack_sealed_control
from ambit_replay.cases.folder import REFERENCE
from ambit_replay.cases.vault import OpenVault
from ambit_replay.cases.verify import SealedCase
from ambit_replay.errors import MachineError
from ambit_replay.formats.digests import new_salt
from ambit_replay.formats.evidence import Captured, Evidence, Products
from ambit_replay.gateway.server import Gateway
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.behaviour_checks import declared_decision, spares_the_work
from ambit_replay.oracles.evaluate import Evaluation
from ambit_replay.oracles.workspace.runner_command import texts_in
from ambit_replay.runs.answers import Answers
from ambit_replay.runs.candidate_job import stage_of
from ambit_replay.runs.candidate_runner import CandidateRunner, RunRequest
from ambit_replay.runs.kept_machine import KeptMachine
from ambit_replay.runs.mirror_access import MirrorSource
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import pack
from ambit_replay.store.trees.entries import entry_below

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tries:
    """How often the oracle must crash on an answer, and work on the control, to blame the candidate."""

    on_answer: int
    # Each of these takes the oracle's whole time limit.
    on_answer_after_timeout: int
    on_control: int
    # Whether to honour a case's `reference_must_pass`.
    tries_reference: bool = True

    def for_crash(self, crash: Evaluation) -> int:
        """Return how often an answer is tried on which the oracle ended like this."""
        return self.on_answer_after_timeout if crash.findings.limit == "seconds" else self.on_answer


ENOUGH_TRIES = Tries(on_answer=5, on_answer_after_timeout=3, on_control=10)
# For checking a case, where trying again would hide the very crash that its author needs to see.
ONE_TRY = Tries(1, 1, 1, tries_reference=False)


class ControlTrials:
    """Tries one case's oracle on its control, and remembers the outcomes for all of the case's runs.

    The control is the reference answer, or else the untouched base. Threads may share this.
    """

    def __init__(
        self,
        case: SealedCase,
        vault: OpenVault,
        runtime: Runtime,
        gateway: Gateway,
        evaluate: Callable[[Answer], Evaluation],
    ) -> None:
        self._case, self._vault, self._runtime, self._gateway = case, vault, runtime, gateway
        self._evaluate = evaluate
        self._lock = threading.RLock()
        self._answer: Answer | None = None
        self._kept = KeptMachine()
        # What the reference and its trials download. A replay needs it, so it goes with the verdicts.
        self.mirrors = (
            MirrorSource(runtime.served_files()) if case.require_task().definition.mirrors else None
        )
        self.is_reference = False
        self.memo: dict[Hashable, Any] = {}
        self._trials: list[Evaluation] = []

    @property
    def name(self) -> str:
        return "the reference control" if self.is_reference else "the untouched base"

    def answer(self) -> Answer:
        """Return the control's answer, running the reference the first time. This sets `is_reference`."""
        with self._lock:
            self._answer = self._answer or self._prepare()
            return self._answer

    def close(self) -> None:
        """End the reference's machine, if no oracle has used it."""
        self._kept.close()

    def fault_behind(self, suspect: Evaluation, answer: Answer, tries: Tries) -> str | None:
        """Say why the oracle is to blame for a crash or a failure, or return None if it is not.

        Raises:
            MachineError: The reference control could not be run.
        """
        doubts_failures = tries.tries_reference and self._vault.oracle.rules.reference_must_pass
        if not (suspect.died or suspect.symptoms or (doubts_failures and suspect.outcome == "failed")):
            return None
        with self._lock:
            # A missing module is missing every time. A crash may come from the machine's state just now.
            wanted = max(tries.on_control, len(self._trials) + 1) if suspect.died else 1
            while not (fault := self._fault()) and len(self._trials) < wanted:
                control = self.answer()
                _log.info("Trying the oracle of %s on %s.", self._case.name, self.name)
                self._trials.append(self._evaluate(control))
            # Doing nothing must fail in any case.
            if fault or self.is_reference or _left_nothing(answer):
                return fault
            lacking = sorted(filter(self._is_oracles_own, suspect.symptoms.missing))
            lacking = [name for name in lacking if name in self._trials[0].symptoms.missing]
            return f"it needs {lacking[0]}, which the case's environment lacks" if lacking else None

    def _fault(self) -> str | None:
        for trial in self._trials:
            # The base is a wrong answer, so a script may well die on it, but in the same way each time.
            unsteady = trial.symptoms.exception_type != self._trials[0].symptoms.exception_type
            failed = self.is_reference and trial.outcome == "failed"
            if trial.outcome == "crashed" or failed or unsteady or trial.symptoms.shows_defect:
                cause = trial.symptoms or self._trials[0].symptoms
                return (
                    f"it also fails on {self.name}: {cause.describe() if cause else trial.findings.summary}"
                )
        return None

    def _prepare(self) -> Answer:
        task, reference = self._case.require_task(), self._vault.control(REFERENCE)
        # These go when the vault is closed.
        blobs = Blobs(self._vault.folder / f"control-{new_salt()}")
        if reference and (candidate := pack_sealed_control(reference, blobs)):
            request = RunRequest(
                task, candidate, task.definition.budget, keep=self._kept, mirrors=self.mirrors
            )
            output = CandidateRunner(self._runtime, self._gateway, blobs).execute(request)
            if output.evidence.products is None or output.evidence.fault:
                raise MachineError(f"the reference control could not be run: {output.evidence.fault}")
            answer = Answers(self._runtime, self._gateway).of_run(request, output, blobs)
            # A reference that rightly declines to act never reaches the oracle, so it cannot try it.
            if not spares_the_work(self._vault.oracle.rules, declared_decision(answer)):
                self.is_reference = True
                return answer
        return nothing_done(self._case, blobs)

    def _is_oracles_own(self, name: str) -> bool:
        """Whether the oracle asks for this module or program, and the candidate was not meant to write it."""
        stage, oracle = stage_of(self._case.require_task(), self._runtime), self._vault.oracle
        stem = re.split(r"[./]", name.removeprefix("/workspace/").lstrip("./"))[0]
        word = re.compile(rf"(?<!\w){re.escape(stem)}(?!\w)")
        in_base = (f"{folder}{stem}{end}".encode() for folder in ("", "src/") for end in ("", ".py"))
        asked_for = [*texts_in(stage.input), *(oracle.rules.deliverables or ())]
        if any(entry_below(stage.base.folder, path) for path in in_base) or any(map(word.search, asked_for)):
            return False
        return any(map(word.search, [json.dumps(oracle.settings.to_json()), *texts_in(self._vault.files)]))


def _left_nothing(answer: Answer) -> bool:
    return next(answer.changes(), None) is None


def nothing_done(case: SealedCase, blobs: Blobs) -> Answer:
    """Return the answer of a candidate that exits at once."""
    silence, untouched = Captured(kept=blobs.put(b""), size=0, truncated=False), pack((), blobs)
    products = Products(exit_code=0, stdout=silence, stderr=silence, workspace=untouched, output=untouched)
    definition = case.require_task().definition
    root, journals = definition.environment.root, {each.name: silence.kept for each in definition.services}
    evidence = Evidence(salt=new_salt(), case_environment=root, products=products, journals=journals or None)
    return Answer(evidence, products, blobs)
