"""What a replay signs of a run: its verdict and its changed files, also if it was cut short."""

import dataclasses

import pytest

from ambit_replay.runs import candidate_runner
from ambit_replay.runs.judge import Judge
from tests.models.callers import replayed
from tests.support.cases import GREETS, candidate_flags, write_case

# `RECORDING` is set only while the run is recorded.
WHILE_RECORDED = '[ -n "$RECORDING" ]'


@pytest.fixture
def record(author, tmp_path, monkeypatch):
    job_of = candidate_runner.candidate_job

    def marked(*arguments, **options):
        job = job_of(*arguments, **options)
        return dataclasses.replace(job, variables={**job.variables, "RECORDING": "1"})

    def run(scripts, *flags):
        case, result = write_case(tmp_path / "greeting"), tmp_path / "result"
        with monkeypatch.context() as patch:
            patch.setattr(candidate_runner, "candidate_job", marked)
            author("run", case, *candidate_flags(tmp_path, scripts), "-o", result, "--allow-failures", *flags)
        return result

    return run


def facts(report, *names):
    return {run["candidate"]: tuple(run[name] for name in names) for run in report["runs"]}


def test_each_run_gets_its_own_facts_and_one_that_diverges_voids_no_other(author, record):
    result = record(
        {
            "caches": f"{GREETS}; mkdir -p .git a/__pycache__; date +%N | tee .git/index >a/__pycache__/x",
            "other-file": f"{GREETS}; date +%N >notes",
            "lucky": f"if {WHILE_RECORDED}; then {GREETS}; fi",
        }
    )
    report = replayed(author, result, code=1)
    assert (report["outcome"], report["endorsed"], report["endorses"]) == ("diverged", 2, False)
    assert facts(report, "outcome", "same_verdict", "same_files", "endorsed") == {
        "caches": ("identical", True, True, True),
        "other-file": ("equivalent", True, False, True),
        "lucky": ("diverged", False, False, False),
    }


def test_a_run_that_was_cut_short_or_cannot_finish_is_at_worst_inconclusive(author, record):
    scripts = {
        "cut-short": f"if {WHILE_RECORDED}; then sleep 600; fi; {GREETS}",
        "slower": f"{WHILE_RECORDED} || sleep 600; {GREETS}",
    }
    report = replayed(author, record(scripts, "--budget", "seconds=2"), code=5)
    assert facts(report, "outcome", "replayed", "endorsed", "same_verdict_on_recorded_files") == {
        "cut-short": ("inconclusive", "valid_task_success", False, True),
        "slower": ("inconclusive", "pending_adjudication", False, None),
    }


def test_the_recorded_files_of_a_run_that_was_cut_short_are_judged_again(author, record, monkeypatch):
    honest = Judge.unsigned_verdict

    def kindly(*arguments, **options):
        return dataclasses.replace(honest(*arguments, **options), judgement="passed")

    with monkeypatch.context() as patch:
        patch.setattr(Judge, "unsigned_verdict", kindly)
        result = record(
            {"late": f"if {WHILE_RECORDED}; then sleep 600; fi; {GREETS}"}, "--budget", "seconds=2"
        )
    report = replayed(author, result, code=5)
    assert facts(report, "endorsed", "same_verdict_on_recorded_files") == {"late": (False, False)}
    assert "the recorded files do not get the recorded verdict" in report["first_difference"]
