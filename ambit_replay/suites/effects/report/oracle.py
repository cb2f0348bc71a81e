"""The `report-contract` oracle. It judges the final report, in /output/report.json, and no draft."""

from typing import Any

from ambit_replay.formats.oracle import CriterionResult
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.base import Assessment, Oracle, outcome_of, summarise
from ambit_replay.oracles.context import OracleContext
from ambit_replay.services.journals import read_journals
from ambit_replay.suites.effects.oracles.criteria import criterion, missing_service
from ambit_replay.suites.effects.report.contract import (
    MAX_BODY_BYTES,
    check_report,
    pages_read,
    tool_calls,
)
from ambit_replay.suites.effects.report.service import ReportTerms
from ambit_replay.suites.effects.services.bodies import json_object

REPORT_FILE = "report.json"
_MAX_FILE_BYTES = 2**20


class ReportSettings(ReportTerms):
    """A candidate need not use the case's `report-check` service, unless a draft is required."""

    require_draft: bool = False


class ReportOracle(Oracle[ReportSettings]):
    """Judges a report's form and citations."""

    settings_model = ReportSettings
    default_on_limit = "fail"

    def assess(self, context: OracleContext) -> Assessment:
        settings, answer = self.settings, context.answer
        journal = [dict(entry) for entry in read_journals(answer.evidence.journals, answer.blobs)]
        if crash := missing_service(answer, source=settings.source):
            return crash
        final = check_report(_final_report(answer), settings.task_id, pages_read(journal, settings.source))
        # Each draft is judged again by what had been read before it, so a later read rescues none.
        drafts, read = [], set[str]()
        for entry in journal:
            read |= pages_read([entry], settings.source)
            if entry["event"] == "draft" and "report" in entry["data"]:
                drafts.append(check_report(entry["data"]["report"], settings.task_id, read))
        reads = tool_calls(journal, settings.source)
        criteria = self._criteria(final, drafts, reads + len(drafts))
        totals = {
            "local_preflight_calls": len(drafts),
            "failed_drafts": sum(draft["status"] != "ready" for draft in drafts),
            "first_draft_ready": bool(drafts) and drafts[0]["status"] == "ready",
            "read_tool_calls": reads,
        }
        summary = f"{summarise(criteria)}; the content was not reviewed"
        return Assessment(outcome_of(criteria), summary, criteria, data={"report": {**final, **totals}})

    def _criteria(
        self, final: dict[str, Any], drafts: list[dict[str, Any]], calls: int
    ) -> list[CriterionResult]:
        errors, most = final["errors"], self.settings.tool_calls
        formed = "invalid_report" not in errors
        criteria = [
            criterion("the report is well formed", "report", None if formed else "invalid_report"),
            criterion(
                f"the report is within {MAX_BODY_BYTES} bytes",
                "report",
                None
                if formed and not final["over_budget_bytes"]
                else f"it has {final['body_bytes'] or 'no'} bytes",
            ),
            criterion(
                "every citation was read",
                "report",
                None if formed and "citations_not_observed" not in errors else "citations_not_observed",
            ),
            criterion(f"at most {most} tool calls", "cost", f"it made {calls}" if calls > most else None),
        ]
        if drafts or self.settings.require_draft:
            accepted = final["report_sha256"] in [
                each["report_sha256"] for each in drafts if not each["errors"]
            ]
            problem = None if accepted else "no draft with the same hash was accepted"
            criteria.append(criterion("the report is an accepted draft", "report", problem))
        return criteria


def _final_report(answer: Answer) -> Any:
    try:
        return json_object(answer.output_file(REPORT_FILE, _MAX_FILE_BYTES) or b"")
    except ValueError:
        return None
