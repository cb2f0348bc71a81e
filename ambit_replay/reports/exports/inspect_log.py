"""Writes a report as an Inspect AI evaluation log, version 2, without using Inspect."""

import io
import json
import zipfile
from collections.abc import Iterator
from typing import Any

from ambit_replay.formats.digests import digest_of, short
from ambit_replay.formats.states import State
from ambit_replay.gateway.dialects.messages import Turn
from ambit_replay.reports.exports.text import run_record
from ambit_replay.reports.model import ReportData, ReportedRun
from ambit_replay.reports.statistics import TRIAL_STATES
from ambit_replay.reports.tables import visible
from ambit_replay.reports.transcript.conversation import turn_parts

_SCORER = "oracle"
_SUMMARY_MEMBERS = ("id", "epoch", "input", "target", "scores", "total_time")


def to_inspect_json(report_data: ReportData) -> bytes:
    return json.dumps(_header(report_data) | {"samples": list(_samples(report_data))}).encode()


def to_inspect_archive(report_data: ReportData) -> bytes:
    header, packed, summaries = _header(report_data), io.BytesIO(), []
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:

        def add(name: str, value: object) -> None:
            archive.writestr(zipfile.ZipInfo(name), json.dumps(value), zipfile.ZIP_DEFLATED)

        add("_journal/start.json", {key: header[key] for key in ("version", "eval", "plan")})
        for sample in _samples(report_data):
            add(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", sample)
            error = {"error": sample["error"]["message"]} if "error" in sample else {}
            summaries.append({key: sample[key] for key in _SUMMARY_MEMBERS} | error | {"completed": True})
        add("summaries.json", summaries)
        add("header.json", header)
    return packed.getvalue()


def _header(report_data: ReportData) -> dict[str, Any]:
    times = sorted(
        [each.signed_at for each in report_data.results]
        + [run.signed_at for run in report_data.runs if run.signed_at]
    )
    results = [result.digest for result in report_data.results]
    identifier = short(digest_of(json.dumps([results, [arm.label for arm in report_data.arms]]).encode()))
    ids = list(dict.fromkeys(_sample_id(run, report_data) for run in report_data.runs))
    return {
        "version": 2,
        "status": "success",
        "eval": {
            **dict.fromkeys(("eval_id", "run_id", "task_id"), identifier),
            "created": times[-1],
            "task": "ambit-replay",
            "dataset": {"samples": len(ids), "sample_ids": ids},
            "model": f"ambit-replay/{_candidate_name(report_data)}",
            "config": {"epochs": max(run.number for run in report_data.runs)},
            "metadata": {"results": results, "notes": report_data.notes},
        },
        "plan": {"name": "ambit-replay", "steps": []},
        "results": {
            "total_samples": len(report_data.runs),
            "completed_samples": sum(run.outcome.state in TRIAL_STATES for run in report_data.runs),
            "scores": list(_scores(report_data)),
        },
        "stats": {"started_at": times[0], "completed_at": times[-1]},
    }


def _scores(report_data: ReportData) -> Iterator[dict[str, Any]]:
    for group in report_data.standings:
        for arm, summary in ((each.candidate, each.summary) for each in group.candidates):
            rate, metrics = summary.capability.rate, {}
            if rate.value is not None and rate.interval:
                metrics = {"accuracy": rate.value, "low": rate.interval.low, "high": rate.interval.high}
            metrics |= {state.value: count for state, count in summary.counts.items()}
            yield {
                "name": f"{arm.label} on {group.standing} cases",
                "scorer": _SCORER,
                "metrics": {name: {"name": name, "value": value} for name, value in metrics.items()},
            }


def _sample_id(run: ReportedRun, report_data: ReportData) -> str:
    return run.case.label if len(report_data.arms) == 1 else f"{run.case.label} by {run.arm.label}"


def _samples(report_data: ReportData) -> Iterator[dict[str, Any]]:
    for run in report_data.runs:
        state, detail, reason = run.outcome.state, run.detail() if run.detail else None, visible(run.reason)
        calls = detail.transcript.calls if detail and detail.transcript else ()
        criteria = [each.to_json() for each in detail.criteria] if detail else []
        score = {
            "value": "C" if state is State.SUCCESS else "I",
            "explanation": reason,
            "metadata": {"criteria": criteria},
        }
        sample = {
            "id": _sample_id(run, report_data),
            "epoch": run.number,
            "input": f"The sealed case {run.case.label} ({run.case.case_id})",
            "target": "",
            "messages": [_message(turn) for call in calls for turn in (*call.prompt, *call.answer)],
            "scores": {_SCORER: score} if state in TRIAL_STATES else {},
            "metadata": run_record(run),
            "total_time": run.outcome.seconds,
        }
        error = {"message": f"{state}: {reason}", "traceback": "", "traceback_ansi": ""}
        yield sample if state in TRIAL_STATES else sample | {"error": error}


def _message(turn: Turn) -> dict[str, Any]:
    """Convert a turn to one of Inspect's messages.

    Reasoning and tool calls become labelled text, since a tape's arguments need not be valid JSON.
    """
    parts = (text if label == turn.role else f"[{label}]\n{text}" for label, text in turn_parts(turn))
    role = turn.role if turn.role in ("user", "assistant", "tool") else "system"
    return {"role": role, "content": visible("\n\n".join(parts))}


def _candidate_name(report_data: ReportData) -> str:
    return report_data.arms[0].name if len(report_data.arms) == 1 else "several-candidates"
