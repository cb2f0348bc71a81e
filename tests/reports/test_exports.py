"""Each export, read by something other than its writer."""

import csv
import io
import json
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from ambit_replay.reports.exports import text as exports
from tests.reports.studies import report_data_of
from tests.reports.world import MARKUP
from tests.support.programs import TOOLS

INSPECT = TOOLS.parents[1] / "inspect" / "bin" / "python"
_READS_LOGS = """
import json, sys
from inspect_ai.log import read_eval_log, read_eval_log_sample_summaries

def read(path):
    log = read_eval_log(path)
    assert read_eval_log(path, header_only=True).status == "success"
    assert len(read_eval_log_sample_summaries(path)) == log.results.total_samples
    return {
        each.id: [
            each.scores["oracle"].value if each.scores else each.error.message,
            [message.text for message in each.messages],
        ]
        for each in log.samples
    }

print(json.dumps([read(path) for path in sys.argv[1:]]))
"""


def test_inspect_reads_both_forms_of_its_log(world, tmp_path):
    if not INSPECT.exists():
        pytest.skip(f"inspect-ai is not installed in {INSPECT.parents[1]}")
    paths = [tmp_path / "log.eval", tmp_path / "log.json"]
    for path in paths:
        world.author("report", world.result, world.hurried, "--format", "inspect", "-o", path)
    done = subprocess.run([INSPECT, "-c", _READS_LOGS, *paths], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    archive, document = json.loads(done.stdout)
    assert archive == document
    assert len(archive) == 14
    assert archive["kiwi-case by caller"] == ["C", ["kiwi-prompt", "hello"]]
    assert archive["kiwi-case by sloth"] == ["I", []]
    assert archive["broken by agent (seconds=500)"][0].startswith("invalid_infrastructure")


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-2", "@SUM(A1)", "\t=1", " \n=1", "a;=1", "\uff1d1", "\x1b[2J"]
)
def test_a_csv_holds_no_formula_and_no_escape(text):
    written = exports.to_csv(report_data_of({"agent": ["PF"]}, text)).decode()
    rows = list(csv.DictReader(io.StringIO(written)))
    assert [row["state"] for row in rows] == ["valid_task_success", "valid_task_failure"]
    assert text[-1] in rows[0]["reason"]
    assert "\x1b" not in written
    pieces = [piece.strip() for row in rows for cell in row.values() for piece in cell.split(";")]
    assert not any(piece.startswith(tuple("=+-@\uff1d")) for piece in pieces)


def test_markdown_keeps_text_as_text():
    text = f"{MARKUP} | [link](https://example.invalid) *b*\n# c \x1b[2J"
    written = exports.to_markdown(report_data_of({"agent": ["PF"]}, text)).decode()
    html = MarkdownIt("commonmark").enable("table").render(written)
    assert not any(mark in html for mark in ("<img", "<a ", "<em>", "\x1b"))
    assert "<td>1 passed, 1 failed</td>" in html
    assert html.count("<h1>") == 1


def test_junit_has_every_run_and_no_unjudged_one_passes():
    root = ElementTree.fromstring(
        exports.to_junit(report_data_of({"agent": "PFVI?U"}, MARKUP + "\0\x1b\ud800\uffff"))
    )
    kinds = [[child.tag for child in test] for test in root.iter("testcase")]
    assert kinds == [[], ["failure"], ["failure"], ["error"], ["error"], ["skipped"]]
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["6", "2", "2", "1"]
    assert MARKUP in root.find(".//failure").get("message")


@pytest.mark.parametrize(
    ("states", "result"),
    [
        ("PP", "PASSED"),
        ("PU", "WARNED"),
        ("PF", "FAILED"),
        ("PV", "FAILED"),
        ("P?", "FAILED"),
        ("U", "FAILED"),
    ],
)
def test_the_in_toto_test_result(states, result):
    report_data = report_data_of({"agent": states})
    statement = json.loads(exports.to_in_toto(report_data))
    assert statement["predicateType"] == "https://in-toto.io/attestation/test-result/v0.1"
    assert f"sha256:{statement['subject'][0]['digest']['sha256']}" == report_data.arms[0].digest
    said = statement["predicate"]
    assert said["result"] == result
    assert sum(len(said[f"{kind}Tests"]) for kind in ("passed", "warned", "failed")) == len(states)
