import contextlib
import functools
import random
import signal
import time
from pathlib import Path

import pytest

from tests.support.cases import GREETS, candidate_flags, write_case
from tests.support.results import snapshot


@pytest.fixture
def suite(author, tmp_path):
    for name, tags in {"alpha": '["easy"]', "beta-1": '["easy", "io"]', "beta-2": '["hard"]'}.items():
        write_case(tmp_path / "cases" / name, top=f"tags = {tags}")
    author("seal", tmp_path / "cases", "-o", tmp_path / "bundle")
    return tmp_path / "bundle"


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        (["--case", "beta-*"], ["beta-1", "beta-2"]),
        (["--tag", "io", "--tag", "hard"], ["beta-1", "beta-2"]),
        (["--case", "beta-*", "--tag", "easy", "--class", "synthetic_supplement"], ["beta-1"]),
    ],
)
@pytest.mark.parametrize("source", ["bundle", "cases"])
def test_cases_are_chosen_by_name_tag_or_class(author, suite, tmp_path, source, flags, chosen):
    run = ["run", tmp_path / source, *candidate_flags(tmp_path, {"good": GREETS}), "-o", tmp_path / "result"]
    assert [each["case"] for each in author(*run, *flags, "--json").json["runs"]] == chosen


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--case", "alpha", "--case", "beta1"], "Did you mean `beta-1`?"),
        (["--tag", "hrad"], "Did you mean `hard`?"),
        (["--class", "core"], "No case matches all of the filters"),
    ],
)
def test_a_choice_that_matches_nothing_is_refused(author, suite, tmp_path, flags, message):
    run = ["run", suite, *candidate_flags(tmp_path, {"good": GREETS}), "-o", tmp_path / "result"]
    assert message in author(*run, *flags, code=2).err


def signed_files(result):
    return {path: path.read_bytes() for path in result.glob("[rv]*s/[!.]*")}


def has_signed(result, enough):
    return (result / "plan.sigstore.json").exists() and len(list(result.glob("[rv]*s/[!.]*"))) >= enough


def wait_until(condition, process, pause=0.05):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(pause)


def test_a_plan_killed_at_random_moments_resumes_with_every_run_exactly_once(author, suite, tmp_path):
    result, moments = tmp_path / "result", random.Random(8)
    run = [
        "run",
        suite,
        *candidate_flags(tmp_path, {"good": GREETS, "idle": "true"}),
        "--repeat",
        10,
        "-o",
        result,
    ]
    for kill in range(6):
        before, process = signed_files(result), author.start(*run, "--jobs", 2)
        # The first kill falls while the plan is being laid down, and the others among its runs.
        enough = len(before) + moments.randint(1, 8) if kill else 0
        wait_until(functools.partial(has_signed, result, enough), process, pause=0.005)
        time.sleep(moments.random() * 0.02 * bool(kill))
        process.kill()
        process.communicate()
        assert before.items() <= signed_files(result).items()
    before = signed_files(result)
    runs = author(*run, "--json", code=1).json["runs"]
    assert before.items() < signed_files(result).items()
    assert [each["attempts"] for each in runs] == [1] * 60
    assert [len(list(result.glob(f"{shelf}/[!.]*"))) for shelf in ("runs", "verdicts")] == [60, 60]
    counts = author("verify", result, "--json").json["counts"]
    assert (counts["valid_task_success"], counts["valid_task_failure"]) == (30, 30)
    assert not list(author.home.rglob("check.sh"))


def sleepers(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if path.read_bytes() == f"sleep\0{marker}\0".encode():
                found.append(path)
    return found


def start_sleeper(who, tmp_path, name, *flags):
    """A running plan, and the argument by which its candidate's process is known."""
    marker = f"3600.{random.SystemRandom().randrange(10**12)}"
    candidate = candidate_flags(tmp_path, {name: f"sleep {marker}"})
    run = ["run", write_case(tmp_path / "case"), *candidate, "-o", tmp_path / f"result-{name}", *flags]
    process = who.start(*run)
    wait_until(lambda: sleepers(marker), process)
    return process, marker, run


def test_a_second_command_leaves_a_busy_folder_and_store_alone(author, tmp_path):
    process, _, run = start_sleeper(author, tmp_path, "first")
    try:
        before = snapshot(tmp_path / "result-first")
        assert "Another command is writing" in author(*run, code=2).err
        assert "Another command is writing" in author("judge", tmp_path / "result-first", code=2).err
        assert "Another command is using" in author("store", "clean", code=2).err
        assert snapshot(tmp_path / "result-first") == before
    finally:
        process.terminate()
        process.communicate()


def test_signals_leave_nothing_and_the_next_start_spares_only_the_living(sandbox_name, author, tmp_path):
    on = ("--sandbox", sandbox_name)
    living, living_marker, _ = start_sleeper(author, tmp_path, "living", *on)
    try:
        for number in (signal.SIGINT, signal.SIGKILL):
            process, marker, _ = start_sleeper(author, tmp_path, number.name, *on)
            process.send_signal(number)
            process.communicate()
            if number == signal.SIGKILL:
                good = candidate_flags(tmp_path, {"good": GREETS})
                author("run", tmp_path / "case", *good, "-o", tmp_path / "next", *on)
            assert not sleepers(marker)
            assert sleepers(living_marker)
    finally:
        living.terminate()
        living.communicate()
    assert not sleepers(living_marker)
    assert not [path for path in (author.home / "scratch").iterdir() if path.is_dir()]
