"""What makes a result's pages whole, and a statement safe to read again."""

import dataclasses
import functools
import shutil

import pytest

from ambit_replay.formats.result import RowPage
from ambit_replay.formats.states import State
from ambit_replay.results import statements
from ambit_replay.results.verify import _named_in_pages, verify_result
from ambit_replay.store.blobs import Blobs
from ambit_replay.trust.attestation import sign
from ambit_replay.trust.time_evidence import date_statements
from ambit_replay.trust.timestamps import CheckedTimestamp
from tests.hardening.signed_world import (
    JUDGE,
    RUNNER,
    ResultMaker,
    day,
    refused,
    refuses,
    states,
    verifier,
)


def page(result, *numbers, **changes):
    return Blobs(result.path).put(RowPage(rows=[result.row(each, **changes) for each in numbers]).to_bytes())


def paged(result, *pages):
    """Close a result with these pages, in place of whatever closed it before."""
    result.result = None
    return result.close(rows=None, pages=pages)


@pytest.fixture
def result(tmp_path, monkeypatch):
    """Three runs in two pages, whose statements are all read again when they are needed."""
    monkeypatch.setattr(statements, "_HELD", 0)
    result = ResultMaker(tmp_path / "result", repeats=3).finish()
    return paged(result, page(result, 0, 1), page(result, 2))


@pytest.fixture
def records(result):
    return verify_result(result.path, verifier()).records


def test_a_page_cannot_be_changed_or_removed(result):
    assert states(result) == {State.SUCCESS: 3}
    path = result.blob_file(page(result, 2))
    path.write_bytes(path.read_bytes().replace(b"success", b"failure"))
    refuses(result, "rows has been changed")
    path.unlink()
    refuses(result, "rows is missing")


def test_pages_have_each_row_once_and_as_it_was_judged(result):
    first, last = page(result, 0, 1), page(result, 2)
    refuses(paged(result, first), "drops the planned")
    refuses(paged(result, last, first), "drops the planned")
    refuses(paged(result, first, last, last), "a row that its plan does not")
    refuses(paged(result, first, page(result, 2, state=State.FAILURE)), "disagrees")


def test_a_result_has_rows_or_pages_and_never_both(result):
    signed = result.result.predicate
    assert "rows" not in signed.to_json()
    for change in ({"rows": ()}, {"pages": None}):
        (result.path / "result.sigstore.json").write_bytes(sign(signed.model_copy(update=change), RUNNER).raw)
        refuses(result, "either rows or pages")


def test_a_statement_is_read_again_as_it_was_verified(result, records):
    assert dict(records.attempts) == result.runs
    assert dict(records.verdicts) == {run: [verdict] for run, verdict in result.verdicts.items()}
    assert (records.attempts.signers(), records.verdicts.signers()) == ({RUNNER.signer}, {JUDGE.signer})


def test_a_changed_copy_of_the_records_keeps_the_runs_and_verdicts(result, records):
    copy = dataclasses.replace(records, result=None)
    assert dict(copy.attempts) == result.runs
    assert [copy.state(slot) for slot in result.slots] == [State.SUCCESS] * 3


def test_a_statement_that_changes_after_it_was_verified_is_not_read(result, records):
    first, second, _ = (result.path / "runs").iterdir()
    shutil.copy(first, second)
    with refused("has been changed"):
        list(records.all_attempts())


def test_a_run_is_read_only_when_a_loop_reaches_it_and_never_for_its_digest(result, records):
    first, *others = digests = list(records.attempts.all_digests())
    assert sorted(digests) == sorted(result.verdicts)
    for digest in others:
        records.folder.path_in("runs", digest).unlink()
    assert next(records.all_attempts()).digest == first
    assert list(records.attempts.all_digests()) == digests


def test_a_run_that_appears_after_the_runs_were_verified_is_not_found(result, records):
    (run,), late = records.attempts[result.slots[0]], result.run()
    assert (records.attempts.find(run.digest), records.attempts.find(late.digest)) == (run.predicate, None)


def test_a_long_results_timestamp_reaches_its_runs_and_verdicts(result, records):
    stamp = CheckedTimestamp("timestamp", day(31), "an authority")
    dated = dataclasses.replace(records.result, timestamps=(stamp,))
    dates = date_statements([dated], functools.partial(_named_in_pages, records.folder))
    named = [digest for run, verdict in result.verdicts.items() for digest in (run, verdict.digest)]
    assert len(named) == 6
    assert set(named) <= dates.keys()
