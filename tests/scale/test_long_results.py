"""A long result keeps its rows in pages, and few of its statements in memory."""

import dataclasses
import functools
import gc
import shutil
import tracemalloc

import pytest

from ambit_replay.errors import VerificationError
from ambit_replay.formats.result import RowPage
from ambit_replay.results import statements, verify
from ambit_replay.runs import verdicts
from ambit_replay.store.blobs import Blobs
from ambit_replay.trust.attestation import sign
from ambit_replay.trust.time_evidence import date_statements
from ambit_replay.trust.timestamps import CheckedTimestamp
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
    assert (signed.rows, len(signed.pages)) == ((), 2)
    author("judge", result)
    assert author("replay", result, "-o", result / "replays/mine", "--json").json["endorsed"] == 3
    author("report", result, "-o", tmp_path / "report.html")
    author("publish", result, tmp_path / "public")
    author("pull", tmp_path / "public", "-o", tmp_path / "pulled")
    assert author("verify", tmp_path / "pulled", "--json").json["counts"]["valid_task_success"] == 3


def test_closing_a_long_result_again_signs_nothing_new(author, result):
    records = Opened(result, author).records
    assert records.result is verdicts.close_plan(records, author.identity)
    assert not (result / "superseded").exists()


def test_a_page_cannot_be_changed_removed_or_left_out(author, result):
    records = Opened(result, author).records
    signed = records.result.predicate
    page = Blobs(result).path(signed.pages[1].digest)
    page.write_bytes(page.read_bytes().replace(b"success", b"failure"))
    assert "rows has been changed" in author("verify", result, code=3).err
    forged = Blobs(result).put(RowPage.from_bytes(page.read_bytes(), "It").to_bytes())
    page.unlink()
    assert "rows is missing" in author("verify", result, code=3).err
    for pages, words in {
        signed.pages[:1]: "drops the planned",
        (signed.pages[0], forged): "disagrees",
    }.items():
        records.folder.write("result", sign(signed.model_copy(update={"pages": pages}), author.identity))
        assert words in author("verify", result, code=3).err


def test_a_statement_that_changes_after_it_was_verified_is_not_read(author, result):
    records = Opened(result, author).records
    first, *others = sorted((result / "runs").iterdir())
    for path in others:
        shutil.copy(first, path)
    with pytest.raises(VerificationError, match="has been changed"):
        list(records.attempts.values())


def test_a_run_that_appears_after_the_runs_were_verified_is_not_found(author, result):
    records = Opened(result, author).records
    (run,), *_ = records.attempts.values()
    late = sign(run.predicate.model_copy(update={"milliseconds": 10**6}), author.identity)
    records.folder.add("runs", late)
    assert (records.attempts.find(run.digest), records.attempts.find(late.digest)) == (run.predicate, None)


def test_a_long_results_timestamp_reaches_its_runs_and_verdicts(author, result):
    records = Opened(result, author).records
    stamp = CheckedTimestamp("timestamp", records.result.predicate.signed_at, "an authority")
    dated = dataclasses.replace(records.result, timestamps=(stamp,))
    dates = date_statements([dated], functools.partial(verify._named_in_pages, records.folder))
    named = [digest for run in records.verdicts for digest in (run, *records.verdicts.digests(run))]
    assert len(named) == 6
    assert set(named) <= dates.keys()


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
