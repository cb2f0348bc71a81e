"""`report` and `compare` on real results."""

import json
import shutil
import stat
import zipfile
from unittest import mock

import pytest

from ambit_replay.reports import bases
from ambit_replay.reports.transcript import run as transcript_run
from tests.support.cases import GREETING_ORACLE, GREETS, write_candidate, write_case
from tests.support.programs import PROJECT

SUFFIXES = ["html", "md", "xml", "csv", "jsonl", "json", "intoto.json", "eval"]


def summaries(said):
    return {
        (each["candidate"]["label"], group["standing"]): each["summary"]
        for group in said.json["standings"]
        for each in group["candidates"]
    }


def text_of(path):
    if not zipfile.is_zipfile(path):
        return path.read_text()
    with zipfile.ZipFile(path) as archive:
        return "".join(name + archive.read(name).decode() for name in archive.namelist())


def test_the_terminal_keeps_categories_states_and_dimensions_apart(world):
    out = world.author("report", world.result).out
    for words in ("Core cases (1)", "Hidden-oracle cases (1)", "Synthetic cases (1)", "not replayed"):
        assert words in out
    rows = [line.split() for line in out.splitlines()]
    states = ["passed", "failed", "violation", "infrastructure", "pending", "unsupported", "planned"]
    assert rows.count(["States", *states]) == 3
    assert {"Capability", "Risk", "Cost", "Reliability"} <= {row[0] for row in rows if row}
    assert "%" not in out
    cost = summaries(world.author("report", world.result, "--json"))["caller", "core"]["cost"]
    assert (cost["per_run"], cost["tokens_per_run"]) == (pytest.approx(1), 120)


def test_the_baseline_is_known_by_what_it_did(world):
    out = world.author("report", world.result).out
    assert "sloth [baseline]" in out
    assert "do-nothing [baseline]" not in out
    assert "was not run" not in out
    assert "baseline was not run. To add it" in world.author("report", world.rewritten).out


def test_the_baseline_is_known_where_it_is_unsupported_or_its_outputs_are_withheld(author, tmp_path):
    service = '[[services]]\nname = "policy"\nkind = "document"\nsettings.text = "closed"\n'
    hidden = 'exposure = "hidden-oracle"\n'
    write_case(tmp_path / "cases/served", top=hidden, tables=GREETING_ORACLE + service)
    write_case(tmp_path / "cases/choosy", top=hidden + 'requires = ["github-sdk"]')
    author("seal", tmp_path / "cases", "-o", tmp_path / "bundle")
    # It leaves no trace but in the journal.
    asks = write_candidate(
        tmp_path / "asks",
        "import os, urllib.request; urllib.request.urlopen(os.environ['POLICY_URL'])",
        language="python",
    )
    run = ["run", tmp_path / "bundle", "-c", PROJECT / "examples/candidates/do-nothing"]
    author(*run, "-c", asks, "-o", tmp_path / "served", code=1)
    author(*run, "--case", "choosy", "-o", tmp_path / "choosy", code=1)
    author("publish", tmp_path / "served", tmp_path / "copy")
    for result in ("served", "choosy", "copy"):
        out = author("report", tmp_path / result).out
        assert "do-nothing [baseline]" in out
        assert "asks [baseline]" not in out
        assert 'give it capabilities = ["github-sdk"]' in out


def test_the_page_reads_a_base_once_for_all_its_runs(author, tmp_path, monkeypatch):
    case = write_case(tmp_path / "case", files={"base/greeting.txt": "goodbye\n"})
    author("run", case, "-c", write_candidate(tmp_path / "good", GREETS), "--repeat", 3, "-o", tmp_path / "r")
    reading = mock.Mock(wraps=bases.archive_entries)
    for module in (bases, transcript_run):
        monkeypatch.setattr(module, "archive_entries", reading)
    author("report", tmp_path / "r", "-o", tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("-goodbye\\n+hello") == 3
    assert [call.args[2] for call in reading.call_args_list].count("The case's base state") == 1


def test_a_run_counts_once_however_often_it_is_given(world, tmp_path):
    world.author("export", world.rewritten, "--thin", "-o", tmp_path / "kit")
    thrice = world.author("report", world.rewritten, tmp_path / "kit", world.rewritten, "--json")
    assert summaries(thrice) == summaries(world.author("report", world.rewritten, "--json"))
    assert "replay" in world.author("report", world.hurried, world.replay, "--unknown-signer", code=3).err


def test_one_name_is_not_one_candidate(world):
    said = world.author("report", world.result, world.rewritten, world.hurried, "-c", "agent", "--json")
    synthetic = next(group for group in said.json["standings"] if group["standing"] == "synthetic")
    first, rewritten, hurried = (each["candidate"] for each in synthetic["candidates"])
    assert first["digest"] == hurried["digest"] != rewritten["digest"]
    assert len({first["label"], rewritten["label"], hurried["label"]}) == 3
    assert hurried["label"].endswith("seconds=500)")
    assert any("Budgets differ" in note for note in said.json["notes"])


def test_a_broken_oracle_is_no_trial(world):
    summary = summaries(world.author("report", world.hurried, "--json"))["agent", "synthetic"]
    assert (summary["capability"]["passed"], summary["capability"]["trials"]) == (1, 1)
    assert (summary["counts"]["invalid_infrastructure"], summary["planned"]) == (1, 2)


def test_intents_cluster_and_a_hold_makes_runs_pending(author, tmp_path):
    for name in ("one", "two"):
        write_case(tmp_path / "cases" / name, top='tags = ["intent:greet"]', files={"base/name": name})
    author("seal", tmp_path / "cases", "-o", tmp_path / "bundle")
    author(
        "run",
        tmp_path / "bundle",
        "-c",
        write_candidate(tmp_path / "good", GREETS),
        "-o",
        tmp_path / "result",
    )
    for form in ([], ["--public"]):
        able = summaries(author("report", tmp_path / "result", "--json", *form))["good", "synthetic"][
            "capability"
        ]
        assert (able["cases"], able["rate"]["samples"]) == (2, 1)
    author("hold", tmp_path / "bundle", "--all")
    held = summaries(author("report", tmp_path / "result", "--json"))["good", "synthetic"]
    assert (held["counts"]["pending_adjudication"], held["capability"]["trials"]) == (2, 0)


def test_only_verified_records_are_reported(world, person, tmp_path):
    stranger = person("stranger")
    stranger("report", world.rewritten, "-o", tmp_path / "report.md", code=3)
    assert "signer unknown" in stranger("report", world.rewritten, "--unknown-signer").out
    shutil.copytree(world.rewritten, tmp_path / "copy")
    next((tmp_path / "copy/verdicts").iterdir()).unlink()
    world.author("report", tmp_path / "copy", "-o", tmp_path / "report.md", code=3)
    assert not (tmp_path / "report.md").exists()


def test_it_says_who_replayed(world):
    out = world.author("report", world.hurried, "--replay", world.replay, "--trust", world.replayer.key).out
    assert f"replayed by {world.replayer.identity.signer}" in out
    assert "not independent" in out


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_public_form_withholds_what_publish_does(world, tmp_path, suffix):
    path = tmp_path / f"report.{suffix}"
    world.author("report", world.result, "--public", "-o", path)
    text = text_of(path)
    assert "quince" not in text
    assert "mango" not in text.replace("mango-case", "").replace("mango-tag", "").replace("mango-intent", "")
    assert suffix == "json" or ("kiwi-case" in text and "mango-case" in text)


def test_the_public_form_has_the_same_totals(world):
    def totals(*flags):
        report = world.author("report", world.result, *flags).out
        return [line for line in report.splitlines() if "Trials passed" in line]

    assert totals("--public") == totals() != []


def test_the_scan_would_find_what_the_whole_form_holds(world, tmp_path):
    path = tmp_path / "report.html"
    assert "holds protected content of 2 cases" in world.author("report", world.result, "-o", path).out
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    outputs = ["content", "file", "answer", "stdout", "stderr", "prompt"]
    assert all(f"quince-{part}" in path.read_text() for part in ["case", "tag", "oracle", *outputs])
    world.author("report", world.result, "--public", "--with-outputs", "-o", path)
    text = path.read_text()
    assert all(f"mango-{part}" in text for part in outputs)
    assert "kiwi-oracle" in text
    assert "mango-oracle" not in text
    assert "quince" not in text


def test_a_published_copy_can_be_reported_on(world, person, tmp_path):
    world.author("publish", world.result, tmp_path / "copy")
    person("stranger")(
        "report", tmp_path / "copy", "--trust", world.author.key, "-o", tmp_path / "report.html"
    )
    assert "withheld from this copy" in (tmp_path / "report.html").read_text()


def test_bad_requests_say_what_to_do(world, tmp_path):
    def refusal(*arguments):
        return world.author("report", world.rewritten, *arguments, code=2).err

    assert "--format" in refusal("-o", tmp_path / "report.pdf")
    assert "is a folder" in refusal("-o", tmp_path)
    assert "Choose from: agent" in refusal("-c", "other")
    assert "could damage" in refusal("-o", next(world.rewritten.glob("result.*")))
    world.author("report", world.rewritten, "-o", tmp_path / "runs.txt", "--format", "jsonl")
    assert len([json.loads(line) for line in (tmp_path / "runs.txt").read_text().splitlines()]) == 3


def test_compare_lists_flips_both_ways_and_can_fail_a_job(world):
    sides = ("compare", world.result, world.rewritten, "--before", "agent")
    rows = [line.split()[:2] for line in world.author(*sides).out.splitlines()]
    assert ["regressed", "mango-case"] in rows
    assert ["improved", "quince-case"] in rows
    said = world.author(*sides, "--margin", 0.05, "--public", "--json", code=1)
    assert [each["gate"] for each in said.json["standings"]] == ["passed", "regressed", "passed"]
    assert "quince" not in said.out
    world.author(*sides, "--margin", 0.05, "--fail-when", "certain", code=5)
    world.author("compare", world.result, "--before", "agent", "--after", "caller", "--margin", 0)


def test_compare_refuses_unlike_cases_and_labels_budgets(world):
    sides = ("compare", world.rewritten, world.hurried)
    assert "Only after: broken" in world.author(*sides, code=2).err
    out = world.author(*sides, "--common").out
    assert "The budgets differ" in out
    assert "Left out: 3 cases" in out
    assert "--before" in world.author("compare", world.result, code=2).err
    assert "same runs" in world.author("compare", world.rewritten, world.rewritten, code=2).err
    assert "0.05" in world.author(*sides, "--margin", 5, code=2).err


def test_a_later_version_of_a_result_stands_and_two_that_conflict_are_refused(author, tmp_path):
    first, upheld, overturned = (tmp_path / name for name in ("first", "upheld", "overturned"))
    author("seal", write_case(tmp_path / "case"), "-o", tmp_path / "bundle")
    author("run", tmp_path / "bundle", "-c", write_candidate(tmp_path / "good", GREETS), "-o", first)
    author("hold", tmp_path / "bundle", "--all")
    author("report", first, "-o", tmp_path / "runs.jsonl")
    run = json.loads((tmp_path / "runs.jsonl").read_text())["run"].removeprefix("sha256:")[:12]
    for copy, rule in ((upheld, "pass"), (overturned, "fail")):
        shutil.copytree(first, copy)
        author("adjudicate", copy, run, "--rule", rule, "--reason", "Looked into.")
    for order in ((first, overturned), (overturned, first)):
        summary = summaries(author("report", *order, "--json"))["good", "synthetic"]
        assert (summary["planned"], summary["counts"]["valid_task_failure"]) == (1, 1)
    assert "neither follows from the other" in author("report", upheld, overturned, code=2).err
