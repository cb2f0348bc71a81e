"""What the page's script reads."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ambit_replay.formats.states import State
from ambit_replay.reports import tables
from ambit_replay.reports.intervals import wilson_interval
from ambit_replay.reports.model import ReportData, ReportedRun
from ambit_replay.reports.statistics import MIN_REPEATS, Rate, tally_cases
from ambit_replay.reports.transcript.conversation import Transcript, shortened, turn_parts
from ambit_replay.reports.transcript.diff import TreeDiff
from ambit_replay.reports.transcript.run import RunDetail

MAX_DETAIL_BYTES = 48 * 2**20
MAX_RUN_BYTES = 2 * 2**20
_MAX_REASON = 500
# A label, its text, and how to draw it.
_Block = tuple[str, str, str]


def page_data(report_data: ReportData) -> dict[str, Any]:
    """Return the data from which the page draws its grid of runs."""
    arms = {arm.label: number for number, arm in enumerate(report_data.arms)}
    cases = {case.label: number for number, case in enumerate(report_data.cases)}
    cells = defaultdict(list)
    for run in report_data.runs:
        cells[f"{cases[run.case.label]},{arms[run.arm.label]}"].append(run.outcome)
    rates = {
        key: tables.describe_rate(
            Rate(each.trials, each.passed / each.trials, wilson_interval(each.passed, each.trials))
        )
        for key, outcomes in cells.items()
        for each in tally_cases(outcomes).values()
        if each.trials >= MIN_REPEATS
    }
    return {
        "arms": [tables.arm_title(arm) for arm in report_data.arms],
        "cases": [
            {"label": case.label, "id": case.case_id, "standing": case.standing, "tags": case.tags}
            for case in report_data.cases
        ],
        "runs": [(cases[run.case.label], arms[run.arm.label], *_run_fields(run)) for run in report_data.runs],
        "rates": rates,
    }


def _run_fields(run: ReportedRun) -> tuple[object, ...]:
    outcome = run.outcome
    return (
        run.number,
        tables.STATE_WORDS[outcome.state],
        run.reason[:_MAX_REASON],
        outcome.endings,
        outcome.seconds,
        outcome.tokens,
        outcome.cost,
        run.digest,
        tables.STATE_WORDS[outcome.first_state] if outcome.first_state else None,
        outcome.added_later,
    )


def run_details(report_data: ReportData) -> tuple[list[str], int]:
    """A line of JSON for each run, and how many had no room. Runs that did not pass get room first."""
    lines, room, left_out = ["null"] * len(report_data.runs), MAX_DETAIL_BYTES, 0
    for index, run in sorted(
        enumerate(report_data.runs), key=lambda pair: pair[1].outcome.state is State.SUCCESS
    ):
        if run.detail and room <= 0:
            left_out += 1
        elif run.detail:
            lines[index] = json.dumps(_sections(run.detail()), separators=(",", ":"))
            room -= len(lines[index])
    return lines, left_out


def _sections(run: RunDetail) -> dict[str, Any]:
    whole = {
        "Criteria": (
            (
                each.name + ("" if each.dimension == "capability" else f" ({each.dimension})"),
                each.detail,
                each.status,
            )
            for each in sorted(run.criteria, key=lambda each: each.status == "met")
        ),
        "Changes in /workspace": _changes(run.workspace),
        "Changes in /output": _changes(run.output),
        "Changes elsewhere in the machine": _changes(run.machine, "/"),
        "Left running": [("Processes", "\n".join(run.running), "text")] if run.running else [],
        "Logs": ((log.name, log.text, "text") for log in run.logs),
        "Model transcript": _turns(run.transcript),
        "The model judge": _turns(run.judge_transcript),
    }
    sections: dict[str, list[_Block]] = {}
    notes, room = [*run.missing, *filter(None, [run.fault])], MAX_RUN_BYTES
    for title, blocks in whole.items():
        for block in blocks:
            if room <= 0:
                notes.append(f"{title}: cut for size. `ambit-replay show --full` prints it all.")
                break
            room -= len(block[0]) + len(block[1])
            sections.setdefault(title, []).append(block)
    return {"notes": notes, "sections": sections}


def _changes(tree: TreeDiff | None, top: str = "") -> Iterator[_Block]:
    for file in tree.files if tree else ():
        yield f"{top}{file.path}, {file.change}" + (f" ({file.note})" if file.note else ""), file.diff, "diff"
    if tree and tree.installed:
        paths = shortened("\n".join(top + path for path in tree.installed), MAX_RUN_BYTES // 8)
        yield f"{len(tree.installed)} files in folders that package managers fill", paths, "text"
    if tree and tree.left_out:
        yield f"{tree.left_out} more files are past the limit", "", "text"


def _turns(transcript: Transcript | None) -> Iterator[_Block]:
    for call in transcript.calls if transcript else ():
        model = call.answering_model or call.requested_model or call.target
        tokens = f", {call.usage.input} tokens in and {call.usage.output} out" if call.usage else ""
        yield f"Call {call.number}, {model}: {call.outcome}{tokens}", call.error, "call"
        for turn in (*call.prompt, *call.answer):
            yield from ((label, text, "text") for label, text in turn_parts(turn))
    if transcript and transcript.left_out:
        yield f"{transcript.left_out} more calls are past the limit", "", "call"
