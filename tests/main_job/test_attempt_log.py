"""A run that was made cannot be made again unseen, whatever is deleted from the result."""

import shutil
import time

import pytest

from tests.support.cases import GREETS, candidate_flags, write_case


@pytest.fixture
def run(author, tmp_path):
    """The command that makes two runs, of which one fails."""
    author("seal", write_case(tmp_path / "case"), "-o", tmp_path / "bundle")
    flags = candidate_flags(tmp_path, {"good": GREETS, "idle": "true"})
    return ["run", tmp_path / "bundle", *flags, "--allow-failures", "-o", tmp_path / "result"]


@pytest.mark.parametrize("deleted", [("runs", "verdicts"), ("verdicts",)])
def test_a_resume_refuses_a_folder_that_lost_something_until_it_is_put_back(author, run, tmp_path, deleted):
    result = tmp_path / "result"
    author(*run)
    (result / "result.sigstore.json").unlink()
    for name in deleted:
        (result / name).rename(tmp_path / name)
    assert "that is no longer there" in author(*run, code=3).err
    assert not (result / "result.sigstore.json").exists()
    for name in deleted:
        (tmp_path / name).rename(result / name)
    author(*run)
    assert "accounted for: 1 valid_task_success, 1 valid_task_failure" in author("verify", result).out


def test_starting_again_is_allowed_and_the_new_plan_says_so(author, run, tmp_path):
    result = tmp_path / "result"
    author(*run)
    assert author("verify", result, "--json").json["earlier_plans"] == []
    shutil.rmtree(result)
    author(*run)
    (earlier,) = author("verify", result, "--json").json["earlier_plans"]
    assert (earlier["runs"], earlier["failures"]) == (2, 1)
    said = author("verify", result).out
    assert "not a first try" in said
    assert "only a witness stops that" in said
    other = ["run", write_case(tmp_path / "other"), *run[2:-1], tmp_path / "other-result"]
    author(*other)
    assert author("verify", other[-1], "--json").json["earlier_plans"] == []


def test_a_home_with_no_log_takes_over_what_the_folder_holds(author, run, tmp_path):
    author(*run)
    shutil.rmtree(author.home / "attempts")
    author(*run)
    shutil.rmtree(tmp_path / "result/verdicts")
    (tmp_path / "result/result.sigstore.json").unlink()
    assert "that is no longer there" in author(*run, code=3).err


def test_a_run_that_was_killed_is_signed_as_started_again_and_uses_no_retry(author, tmp_path):
    result = tmp_path / "result"
    flags = candidate_flags(tmp_path, {"slow": f"sleep 1; {GREETS}"})
    run = ["run", write_case(tmp_path / "case"), *flags, "--retries", 0, "-o", result]
    process = author.start(*run)
    while not any(log.read_text() for log in author.home.glob("attempts/*/*")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    process.kill()
    process.communicate()
    # As a full disk would leave it.
    with next(author.home.glob("attempts/*/*")).open("a") as log:
        log.write("run sha256:12")
    assert author(*run, "--json").states == {"slow": "valid_task_success"}
    assert author("verify", result, "--json").json["restarts"] == 1
    assert "not a first try" in author("verify", result).out
