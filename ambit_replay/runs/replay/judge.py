"""Judges a replay's runs, and the recorded files of the runs that were cut short."""

from collections.abc import Mapping

from ambit_replay.cases.verify import SealedCase
from ambit_replay.formats.plan import Slot
from ambit_replay.gateway.server import Gateway
from ambit_replay.results.findings import findings_on
from ambit_replay.results.records import Records
from ambit_replay.runs.judge import UnsignedVerdict
from ambit_replay.runs.oracle_downloads import VerdictDownloads
from ambit_replay.runs.replay.compare import was_cut_short, why_unfinished
from ambit_replay.runs.verdicts import PlanJudge
from ambit_replay.runtime import Runtime
from ambit_replay.trust.identity import Identity


class ReplayJudge(PlanJudge):
    """Judges the runs of a replay.

    Signs no verdict on a replay that could not finish, since its unfinished work is nobody's failure.
    """

    def __init__(
        self,
        recorded: Records,
        replayed: Records,
        cases: Mapping[str, SealedCase],
        identity: Identity,
        runtime: Runtime,
        gateway: Gateway,
    ) -> None:
        super().__init__(replayed, cases, identity, runtime, gateway)
        self._recorded = recorded
        self._downloads = VerdictDownloads(replayed, runtime, recorded)

    def can_judge(self, slot: Slot) -> bool:
        return super().can_judge(slot) and not why_unfinished(slot, self._recorded, self._records)

    def rejudge_recorded(self, slot: Slot) -> UnsignedVerdict | None:
        """Judge what a recorded run left, if it was cut short and has an oracle's verdict to check."""
        recorded, key = self._recorded, self.keys.get(slot.case_id)
        run, verdict = recorded.attempts[slot][-1], recorded.verdict(slot)
        if key is None or verdict is None or verdict.predicate.ruling or not was_cut_short(run.predicate):
            return None
        answer = self._judge.answers.of_record(recorded, slot, self._cases[slot.case_id])
        found = self._judge.unsigned_verdict(
            self._cases[slot.case_id],
            answer,
            findings_on(slot, recorded, key),
            self._downloads.source(slot, self._cases[slot.case_id].require_task(), key),
        )
        return None if found.machine_failed else found
