"""Writes a report as Markdown, JUnit XML, CSV, JSON Lines or an in-toto test result."""

import csv
import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

from ambit_replay.formats.budget import describe_budget
from ambit_replay.formats.digests import to_hex
from ambit_replay.formats.statement import STATEMENT_TYPE
from ambit_replay.formats.states import State
from ambit_replay.reports import tables
from ambit_replay.reports.headline import headlines
from ambit_replay.reports.model import ReportData, ReportedRun
from ambit_replay.reports.tables import STATE_WORDS, Table, visible

TEST_RESULT_TYPE = "https://in-toto.io/attestation/test-result/v0.1"
_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|&~!#$@]|:(?=//)|(?<=www)\.")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
# A run that nobody has judged must not look like a pass in a CI service.
_JUNIT_TAGS = {
    State.FAILURE: "failure",
    State.VIOLATION: "failure",
    State.INFRASTRUCTURE: "error",
    State.PENDING: "error",
    State.UNSUPPORTED: "skipped",
}


def run_record(run: ReportedRun) -> dict[str, Any]:
    """Return one run as a flat record, for CSV and JSON Lines."""
    outcome = run.outcome
    return {
        "case": run.case.label,
        "case_id": run.case.case_id,
        "standing": run.case.standing,
        "cluster": outcome.cluster,
        "candidate": run.arm.label,
        "candidate_digest": run.arm.digest,
        "budget": dict(run.arm.budget),
        "baseline": run.arm.did_nothing,
        "repeat": run.number,
        "state": outcome.state.value,
        "reason": run.reason,
        "set_aside": outcome.set_aside,
        "ending": outcome.endings[-1] if outcome.endings else None,
        "attempts": len(outcome.endings),
        "seconds": outcome.seconds,
        "tokens": outcome.tokens,
        "cost": outcome.cost,
        "signed_at": run.signed_at,
        "run": run.digest,
        "result": run.result,
        "first_state": outcome.first_state.value if outcome.first_state else None,
        "added_later": outcome.added_later,
    }


def to_json_lines(report_data: ReportData) -> bytes:
    return "".join(json.dumps(run_record(run)) + "\n" for run in report_data.runs).encode()


def to_csv(report_data: ReportData) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(run_record(report_data.runs[0]))
    for run in report_data.runs:
        record = run_record(run) | {"budget": describe_budget(run.arm.budget) if run.arm.budget else ""}
        writer.writerow(_no_formula(cell) if isinstance(cell, str) else cell for cell in record.values())
    return text.getvalue().encode()


def _no_formula(text: str) -> str:
    """Keep a spreadsheet from reading text as a formula.

    A spreadsheet that splits on semicolons or tabs would start a cell after one.
    """
    pieces = " ".join(visible(text).split()).split(";")
    return ";".join(f"'{each}" if each.lstrip(' "').startswith(_FORMULA_STARTS) else each for each in pieces)


def to_markdown(report_data: ReportData) -> bytes:
    disclosure = tables.disclosure_note(report_data.protected, report_data.withheld)
    blocks = ["# Evaluation report", *map(_escaped, filter(None, [disclosure]))]
    for group, headline in zip(report_data.standings, headlines(report_data), strict=True):
        blocks += [f"## {tables.group_title(group)} ({group.cases})", *map(_escaped, headline.sentences)]
        for table in (*tables.group_tables(group), _case_table(report_data, group.standing)):
            blocks += [f"### {table.title}", "\n".join(_markdown_table(table))]
        blocks += map(_escaped, tables.group_notes(group))
    if notes := (*tables.later_changes(report_data.results), *report_data.notes):
        blocks += ["## Notes", *map(_escaped, notes)]
    blocks.append("## Who signed and replayed")
    for heading, lines in tables.provenance(report_data.results):
        blocks += [_escaped(heading), "\n".join(f"- {_escaped(line)}" for line in lines)]
    return ("\n\n".join(blocks) + "\n").encode()


def _case_table(report_data: ReportData, standing: str) -> Table:
    cells: dict[tuple[str, str], Counter[State]] = defaultdict(Counter)
    for run in report_data.runs:
        cells[run.case.label, run.arm.label][run.outcome.state] += 1

    def words(counts: Counter[State]) -> str:
        return ", ".join(f"{counts[state]} {word}" for state, word in STATE_WORDS.items() if counts[state])

    rows = (
        (case.label, *(words(cells[case.label, arm.label]) or "not planned" for arm in report_data.arms))
        for case in report_data.cases
        if case.standing == standing
    )
    return Table("Cases", ("case", *map(tables.arm_title, report_data.arms)), tuple(rows))


def _markdown_table(table: Table) -> Iterator[str]:
    def row(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(_escaped, cells))} |"

    yield row(table.headings)
    yield row("---" for _ in table.headings)
    yield from map(row, table.rows)


def _escaped(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", " ".join(visible(text).split()))


def to_junit(report_data: ReportData) -> bytes:
    """Write JUnit XML, with one suite for each candidate and category of case."""
    root, groups = ElementTree.Element("testsuites", name="ambit-replay"), defaultdict(list)
    for run in report_data.runs:
        groups[visible(f"{run.arm.label} on {run.case.standing} cases")].append(run)
    for name, runs in groups.items():
        suite = ElementTree.SubElement(root, "testsuite", _junit_totals(runs), name=name)
        properties = ElementTree.SubElement(suite, "properties")
        for key, value in (
            ("candidate", runs[0].arm.digest),
            ("budget", describe_budget(runs[0].arm.budget)),
        ):
            ElementTree.SubElement(properties, "property", name=key, value=visible(value))
        for run in runs:
            state, seconds = run.outcome.state, f"{run.outcome.seconds or 0:.3f}"
            test = ElementTree.SubElement(
                suite, "testcase", classname=name, name=visible(_test_name(run)), time=seconds
            )
            if tag := _JUNIT_TAGS.get(state):
                message = visible(f"{state}: {run.reason}" if run.reason else state.value)
                ElementTree.SubElement(
                    test, tag, {"message": message} | ({} if tag == "skipped" else {"type": state.value})
                )
    root.attrib |= _junit_totals(report_data.runs)
    ElementTree.indent(root)
    return (
        b'<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode").encode() + b"\n"
    )


def _test_name(run: ReportedRun) -> str:
    return run.case.label + (f" (repeat {run.number})" if run.number > 1 else "")


def _junit_totals(runs: Iterable[ReportedRun]) -> dict[str, str]:
    tags = Counter(_JUNIT_TAGS.get(run.outcome.state) for run in runs)
    totals = {
        "tests": tags.total(),
        "failures": tags["failure"],
        "errors": tags["error"],
        "skipped": tags["skipped"],
    }
    return {name: str(total) for name, total in totals.items()}


def to_in_toto(report_data: ReportData) -> bytes:
    """An unsigned statement about the candidates. The format has no word for four of the six states."""
    lists: dict[str, list[str]] = {"passedTests": [], "warnedTests": [], "failedTests": []}
    remarks: dict[str, dict[str, dict[str, list[str]]]] = defaultdict(lambda: defaultdict(dict))
    for run in report_data.runs:
        state = run.outcome.state
        kind = (
            "passed" if state is State.SUCCESS else "failed" if _JUNIT_TAGS[state] == "failure" else "warned"
        )
        name = f"{run.arm.label}/{run.case.standing}/{_test_name(run)}"
        lists[f"{kind}Tests"].append(name)
        if kind == "failed" and run.outcome.set_aside:
            remarks[run.arm.label]["annotations"].setdefault("failed with changes set aside", []).append(name)
    # WARNED would satisfy a policy that only refuses FAILED, so a run without a verdict fails too.
    unjudged = any(_JUNIT_TAGS.get(run.outcome.state) == "error" for run in report_data.runs)
    failed = lists["failedTests"] or unjudged or not lists["passedTests"]
    configuration = [
        *(
            _descriptor(name, digest)
            for each in report_data.results
            for name, digest in (("result", each.digest), ("plan", each.plan))
        ),
        *(_descriptor(f"case {case.label}", case.case_id) for case in report_data.cases),
    ]
    statement = {
        "_type": STATEMENT_TYPE,
        "subject": [_descriptor(arm.label, arm.digest) | remarks[arm.label] for arm in report_data.arms],
        "predicateType": TEST_RESULT_TYPE,
        "predicate": {
            "result": "FAILED" if failed else "WARNED" if lists["warnedTests"] else "PASSED",
            "configuration": configuration,
            **lists,
        },
    }
    return json.dumps(statement, indent=2).encode() + b"\n"


def _descriptor(name: str, digest: str) -> dict[str, Any]:
    return {"name": name, "digest": {"sha256": to_hex(digest)}}
