"""A long result keeps its rows in pages, and few of its statements in memory."""

import gc
import tracemalloc

import pytest

from ambit_replay.results import statements
from ambit_replay.runs import verdicts
from ambit_replay.trust.attestation import sign
from tests.support.cases import GREETS, candidate_flags, write_case
from tests.support.results import Opened


@pytest.fixture
def result(author, tmp_path, monkeypatch):
    """Three runs, which is long where a page has two rows and one statement is held."""
    monkeypatch.setattr(verdicts, "ROWS_PER_PAGE", 2)
    monkeypatch.setattr(statements, "_HELD", 1)
    flags = (*candidate_flags(tmp_path, {"good": GREETS}), "--repeat", 3, "-o", tmp_path / "result")
    author("run", write_case(tmp_path / "case", environment=""), *flags)
    return tmp_path / "result"


def test_a_long_result_is_judged_again_replayed_reported_and_published(author, result, tmp_path):
    signed = Opened(result, author).records.result.predicate
    assert (signed.rows, len(signed.pages)) == (None, 2)
    author("judge", result)
    assert author("replay", result, "-o", result / "replays/mine", "--json").json["endorsed"] == 3
    author("report", result, "-o", tmp_path / "report.html")
    author("publish", result, tmp_path / "public")
    author("pull", tmp_path / "public", "-o", tmp_path / "pulled")
    assert author("verify", tmp_path / "pulled", "--json").json["counts"]["valid_task_success"] == 3


def test_a_long_result_is_extended_amended_and_exported(author, result, tmp_path):
    case, bundle = tmp_path / "case", tmp_path / "bundle"
    author("run", case, "-o", result, "--extend", "--repeat", 4)
    for path in (case / "oracle").iterdir():
        path.write_text(path.read_text() + "\n")
    author("seal", case, "-o", bundle)
    author("judge", result, "--bundle", bundle, "--amend", "It lacked a line.")
    assert [len(each.predicate.pages) for each in Opened(result, author).records.superseded] == [2, 2]
    author("in-toto", result, "-o", tmp_path / "chain")
    author("export", result, "--thin", "-o", tmp_path / "kit")
    author("publish", result, tmp_path / "public")
    author("pull", tmp_path / "public", "-o", tmp_path / "pulled")
    kit, pulled = (author("verify", tmp_path / each, "--json").json for each in ("kit", "pulled"))
    assert kit["counts"]["valid_task_success"] == pulled["counts"]["valid_task_success"] == 4
    assert pulled["withheld"]


def test_closing_a_long_result_again_signs_nothing_new(author, result):
    records = Opened(result, author).records
    assert records.result is verdicts.close_plan(records, author.identity)
    assert not (result / "superseded").exists()


def test_a_run_takes_a_few_hundred_bytes_of_memory(author, result):
    records, identity = Opened(result, author).records, author.identity
    (run,), *_ = records.attempts.values()
    tracemalloc.start()
    for repeat in range(4, 504):
        slot = run.predicate.slot.model_copy(update={"repeat": repeat})
        records.add_run(sign(run.predicate.model_copy(update={"slot": slot}), identity))
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 500 * 500
