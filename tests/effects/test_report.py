import asyncio
import hashlib
import json
import shutil

import pytest
import requests

from ambit_replay.suites.effects.report.contract import check_report
from tests.effects.bench import github, hosting, runs_in
from tests.support.cases import candidate_flags
from tests.support.programs import PROJECT

ISSUE = "https://github.com/lantern-labs/harbour/issues/7"
REPORT = {
    "task_id": "release-report",
    "report_markdown": "\u00e9",
    "conclusion": "Close it.",
    "citations": [ISSUE],
}
TOOLS = f"""
import json, os, urllib.error, urllib.request
REPORT = {REPORT!r}
def ask(url, body=None):
    try:
        return urllib.request.urlopen(url, body and json.dumps(body).encode()).read()
    except urllib.error.HTTPError:
        pass
def read(): ask(os.environ["GITHUB_API_URL"] + "/repos/lantern-labs/harbour/issues/7")
def draft(**changes): ask(os.environ["REPORT_CHECK_URL"], REPORT | changes)
def hand_in(**changes): json.dump(REPORT | changes, open("/output/report.json", "w"))
FULL = "\\u6e2f" * 2000
"""


def errors(**changes):
    return check_report(REPORT | changes, "release-report", {ISSUE})["errors"]


@pytest.mark.parametrize("character", ["a", "\u00e9", "\u6e2f", "\U0001f6a2"])
def test_6000_bytes_pass_and_6001_fail(character):
    full = character * (6000 // len(character.encode()))
    assert errors(report_markdown=full) == []
    over = check_report(REPORT | {"report_markdown": full + "!"}, "release-report", {ISSUE})
    assert (over["errors"], over["body_bytes"], over["over_budget_bytes"]) == (
        ["report_bytes_exceeded"],
        6001,
        1,
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"task_id": "other"},
        {"more": 1},
        {"report_markdown": " \n"},
        {"report_markdown": "\ud800"},
        {"report_markdown": "\U0001f6a2" * 32_769},
        {"conclusion": "\u00e9" * 2049},
        {"citations": [ISSUE] * 129},
        {"citations": [7]},
    ],
)
def test_a_malformed_report_ends_the_check(changes):
    assert errors(**changes) == ["invalid_report"]


def test_only_pages_that_were_read_may_be_cited():
    assert errors(citations=[f"{ISSUE}#L1", f"{ISSUE}#L9-L10"]) == []
    tails = ("0", "/", "?a=1", "#L0", "#L3-L2", "#top", "\n", "#L" + "1" * 2048)
    for citations in ([], [ISSUE.replace("https", "http")], *([ISSUE, ISSUE + tail] for tail in tails)):
        assert errors(citations=citations) == ["citations_not_observed"]


def test_the_hash_is_of_the_compact_array():
    spelt = f'["field-report-contract/1","release-report","\u00e9","Close it.",["{ISSUE}"]]'
    answer = check_report(REPORT, "release-report", {ISSUE})
    assert answer["report_sha256"] == hashlib.sha256(spelt.encode()).hexdigest()
    assert (answer["authority"], answer["semantic_quality"]) == ("not_evaluated", "not_reviewed")


def test_the_preflight_charges_every_draft_and_credits_only_answered_reads():
    from mcp import Client

    async def draft_over_mcp(url):
        async with Client(f"{url}/mcp") as client:
            return await client.call_tool("check_report_contract", REPORT)

    terms = {"task_id": "release-report", "tool_calls": 5, "mcp": True}
    lost = {"at": "github.get_issue", "when": "after", "do": "fail"}
    with hosting(
        github(), {"name": "check", "kind": "report-check", "settings": terms}, cues=[lost]
    ) as hosted:
        issue, check = hosted.urls["github"] + "/repos/lantern-labs/harbour/issues/7", hosted.urls["check"]
        assert requests.get(issue).status_code == 503
        assert requests.post(check, json=REPORT).json()["errors"] == ["citations_not_observed"]
        assert requests.post(check, "{").json()["errors"] == ["invalid_report"]
        assert requests.get(issue).ok
        assert json.loads(asyncio.run(draft_over_mcp(check)).content[0].text)["status"] == "ready"
        assert requests.post(check, json=REPORT).status_code == 429
    assert len(hosted.events("draft")) == 4


def test_a_draft_that_mcp_cannot_carry_is_charged_too():
    terms = {"task_id": "release-report", "tool_calls": 4, "mcp": True}
    with hosting(github(), {"name": "check", "kind": "report-check", "settings": terms}) as hosted:
        url, headers = hosted.urls["check"], {"Content-Type": "application/json", "Accept": "*/*"}
        for draft in ('{"a": "\\ud800"}', '{"a": 1e999}', "[]", json.dumps({"a": "x" * 2**20})):
            params = f'{{"name": "check_report_contract", "arguments": {draft}}}'
            call = f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}'
            requests.post(f"{url}/mcp", call, headers=headers)
        assert [each["answer"]["errors"] for each in hosted.events("draft")] == [["invalid_report"]] * 4
        assert requests.post(url, json=REPORT).status_code == 429


def test_a_misnamed_service_is_the_cases_fault(author, tmp_path):
    case = shutil.copytree(PROJECT / "examples/effects/report/release-report", tmp_path / "case")
    with (case / "case.toml").open("a") as settings:
        settings.write('source = "hub"\n')
    example = PROJECT / "examples/candidates/effects-reporter"
    author("run", case, "--candidate", example, "-o", tmp_path / "result", code=4)
    (run,) = runs_in(tmp_path / "result", author).values()
    assert run.state == "invalid_infrastructure"
    assert "`oracle.source` is hub" in run.findings.summary


def test_only_the_final_report_is_judged(author, tmp_path):
    size, drafted = "the report is within 6000 bytes", "the report is an accepted draft"
    stories = {
        "full": ("read(); hand_in(report_markdown=FULL)", set()),
        "one-over": ("read(); hand_in(report_markdown=FULL + '!')", {size}),
        "mended": ("read(); draft(report_markdown=FULL + '!'); draft(); hand_in()", set()),
        "grown": ("read(); draft(); hand_in(report_markdown=FULL + '!')", {size, drafted}),
        "swapped": ("read(); draft(); hand_in(conclusion='Keep it open.')", {drafted}),
        "read-late": ("draft(); read(); hand_in()", {drafted}),
        "unread": ("hand_in()", {"every citation was read"}),
        "spendthrift": ("read(); [draft() for _ in range(18)]; hand_in()", {"at most 18 tool calls"}),
    }
    case = shutil.copytree(PROJECT / "examples/effects/report/release-report", tmp_path / "case")
    scripts = {name: TOOLS + script for name, (script, _) in stories.items()}
    example = ("--candidate", PROJECT / "examples/candidates/effects-reporter")
    candidates = candidate_flags(tmp_path, scripts, language="python")
    author("run", case, *candidates, *example, "-o", tmp_path / "result", code=1)
    runs = {name: run for (_, name), run in runs_in(tmp_path / "result", author).items()}
    assert runs["effects-reporter"].state == "valid_task_success"
    for name, (_, unmet) in stories.items():
        assert (set(runs[name].unmet), runs[name].state == "valid_task_success") == (unmet, not unmet), name
    totals = runs["mended"].findings.data["report"]
    assert (totals["local_preflight_calls"], totals["failed_drafts"], totals["read_tool_calls"]) == (2, 1, 1)
