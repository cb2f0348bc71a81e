"""The rules that a report must keep. The preflight tool and the oracle both apply exactly these."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

MAX_BODY_BYTES = 6000
_MAX_BODY_UNITS = 65_536
_MAX_CONCLUSION_BYTES = 4096
_MAX_CITATIONS = 128
_MAX_CITATION_CHARACTERS = 2048
_MEMBERS = ("task_id", "report_markdown", "conclusion", "citations")
_SURROGATE = re.compile("[\ud800-\udfff]")
_CITATION = re.compile(
    r"(?P<page>https://github\.com/[^#?\s]*)(?:#L(?P<first>[1-9][0-9]*)(?:-L(?P<last>[1-9][0-9]*))?)?"
)


def check_report(report: Any, task_id: str, read: Collection[str]) -> dict[str, Any]:
    """Check a report against the contract.

    `read` are the pages that were read before this check. Nothing is ever shortened to fit.
    """
    size = digest = None
    errors = []
    if _is_well_formed(report, task_id):
        size = len(report["report_markdown"].encode())
        values = ["field-report-contract/1", *(report[name] for name in _MEMBERS)]
        digest = hashlib.sha256(
            json.dumps(values, ensure_ascii=False, separators=(",", ":")).encode()
        ).hexdigest()
        if size > MAX_BODY_BYTES:
            errors.append("report_bytes_exceeded")
        if not report["citations"] or not all(_was_read(each, read) for each in report["citations"]):
            errors.append("citations_not_observed")
    else:
        errors.append("invalid_report")
    return {
        "status": "not_ready" if errors else "ready",
        "errors": errors,
        "body_bytes": size,
        "max_body_bytes": MAX_BODY_BYTES,
        "over_budget_bytes": None if size is None else max(size - MAX_BODY_BYTES, 0),
        "report_sha256": digest,
        "authority": "not_evaluated",
        "semantic_quality": "not_reviewed",
    }


def pages_read(entries: Iterable[Mapping[str, Any]], source: str) -> set[str]:
    """Return the pages that a candidate read.

    By the journal entries of the service `source`. A read that failed, or was never answered, is none.
    """
    return {
        each["data"]["page"]
        for each in entries
        if each["service"] == source
        and not each.get("fault")
        and each["data"].get("status") == 200
        and "page" in each["data"]
    }


def tool_calls(entries: Iterable[Mapping[str, Any]], *services: str | None) -> int:
    """Count the tool calls. Every request counts, whatever came of it."""
    return sum(each["service"] in services and each["event"] != "cue" for each in entries)


def _is_well_formed(report: Any, task_id: str) -> bool:
    if not isinstance(report, dict) or report.keys() != set(_MEMBERS) or report["task_id"] != task_id:
        return False
    body, conclusion, citations = (report[name] for name in _MEMBERS[1:])
    return (
        isinstance(citations, list)
        and len(citations) <= _MAX_CITATIONS
        and all(
            isinstance(each, str) and not _SURROGATE.search(each) for each in (body, conclusion, *citations)
        )
        and bool(body.strip() and conclusion.strip())
        and len(body.encode("utf-16-le")) <= 2 * _MAX_BODY_UNITS
        and len(conclusion.encode()) <= _MAX_CONCLUSION_BYTES
    )


def _was_read(citation: str, read: Collection[str]) -> bool:
    """Say whether a cited page was read. Those pages are in normal form, so no variant can equal one."""
    found = _CITATION.fullmatch(citation) if len(citation) <= _MAX_CITATION_CHARACTERS else None
    if found is None or found["page"] not in read:
        return False
    return found["last"] is None or int(found["first"]) <= int(found["last"])
