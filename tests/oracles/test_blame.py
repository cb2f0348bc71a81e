"""Whose fault it is when an oracle crashes, dies of an exception or lacks a module."""

import itertools

import pytest

from ambit_replay.oracles.base import Assessment
from ambit_replay.oracles.kinds import tests as tests_oracle
from ambit_replay.oracles.kinds.command import CommandOracle
from tests.support.cases import GREETS, candidate_flags, write_case
from tests.support.controls import FIXED, TESTS_ORACLE, try_scripts, write_calc_case, writes

PASS, FAIL, BROKEN = "valid_task_success", "valid_task_failure", "invalid_infrastructure"
SCRIPT_ORACLE = '[oracle]\nkind = "command"\ncommand = ["python", "/oracle/check.py"]\n'
READS = 'assert open("greeting.txt").read() == "hello\\n"\n'
ELSEWHERE = "echo hello > other.txt"


def judged(author, folder, case, script):
    flags = candidate_flags(folder, {"answer": script})
    (run,) = author("run", case, *flags, "-o", folder / "result", "--json", code=None).json["runs"]
    return run


@pytest.mark.parametrize(
    ("crashes", "state", "words"),
    [
        ("xxxx", PASS, "crashed before it worked on try 5"),
        ("xxxxx" + "." * 9 + "x", BROKEN, "the oracle is at fault, since it also fails on the reference"),
        ("xxxxx" + "." * 10, FAIL, "the candidate broke it"),
    ],
)
def test_a_crash_is_the_candidates_only_if_it_repeats_and_the_control_never_has_one(
    author, tmp_path, monkeypatch, crashes, state, words
):
    marks, assess = itertools.chain(crashes, itertools.repeat(".")), CommandOracle.assess

    def unsteady(oracle, context):
        return Assessment("crashed", "it fell over") if next(marks) == "x" else assess(oracle, context)

    monkeypatch.setattr(CommandOracle, "assess", unsteady)
    run = judged(author, tmp_path, write_case(tmp_path / "case", reference=GREETS), GREETS)
    assert run["state"] == state
    assert words in run["reason"]


def test_an_exception_that_comes_and_goes_fails_no_right_answer(author, tmp_path):
    check = 'import os\nif os.urandom(1)[0] < 64:\n    raise OSError("the disk is busy")\n' + READS
    case = write_case(
        tmp_path / "case", tables=SCRIPT_ORACLE, files={"oracle/check.py": check}, reference=GREETS
    )
    flags = ("-c", case / "controls/reference", "--repeat", 12, "--json")
    counts = author("run", case, *flags, "-o", tmp_path / "result", code=None).json["counts"]
    assert counts[PASS] + counts[BROKEN] == 12


@pytest.mark.parametrize("reference", [GREETS, None], ids=["reference", "no-reference"])
@pytest.mark.parametrize(
    ("check", "script", "verdict"),
    [
        ("import not_installed\n" + READS, GREETS, "error"),
        (READS.replace("open", "opne"), GREETS, "error"),
        ("def broken(:\n", GREETS, "error"),
        (READS, ELSEWHERE, "fail"),
        (READS, "echo bye > greeting.txt", "fail"),
    ],
    ids=["missing-module", "misspelt-name", "bad-syntax", "missing-answer", "wrong-answer"],
)
def test_a_script_that_dies_is_at_fault_unless_the_answer_killed_it(
    author, tmp_path, reference, check, script, verdict
):
    files = {"oracle/check.py": check}
    case = write_case(tmp_path / "case", tables=SCRIPT_ORACLE, files=files, reference=reference)
    assert try_scripts(author, case, {"answer": script})[0] == {"answer": verdict}


@pytest.mark.parametrize(
    ("set_up", "state"),
    [
        ("raise OSError('the disk is busy')", PASS),
        ("import pytest\n@pytest.fixture(autouse=True)\ndef port(): raise OSError('it is in use')", PASS),
        ("import calc\ncalc.subtract", FAIL),
    ],
    ids=["loading", "fixture", "unfinished-answer"],
)
def test_tests_whose_own_set_up_breaks_once_are_run_again(author, tmp_path, monkeypatch, set_up, state):
    tests = f"import os\ndef test_more(): pass\nif 'BREAKS' in os.environ:\n    exec({set_up!r})\n"
    oracle = '[oracle]\nkind = "tests"\nfail_to_pass = ["tests/test_more.py::test_more"]\npass_to_pass = []\n'
    files = {"oracle/workspace/tests/test_more.py": tests}
    once, usual = iter([{"BREAKS": "1"}]), tests_oracle.pytest_variables
    monkeypatch.setattr(tests_oracle, "pytest_variables", lambda given: usual(given) | next(once, {}))
    case = write_calc_case(tmp_path / "case", tables=oracle, files=files, reference=None)
    assert judged(author, tmp_path, case, writes({"calc.py": FIXED}))["state"] == state


def test_a_module_that_the_task_asks_for_is_the_candidates_to_write(author, tmp_path):
    files = {
        "input/task.md": "Write greeter.py.",
        "oracle/check.py": "import sys\nsys.path.append('.')\nimport greeter\n",
    }
    case = write_case(tmp_path / "case", tables=SCRIPT_ORACLE, files=files)
    scripts = {"misnamed": "touch greet.py", "needs-more": "echo 'import not_installed' > greeter.py"}
    assert try_scripts(author, case, scripts)[0] == dict.fromkeys(scripts, "fail")


def test_a_missing_program_is_the_oracles_fault(author, tmp_path):
    files = {"oracle/check.sh": '[ "$(not-installed greeting.txt)" = hello ]'}
    verdicts, findings = try_scripts(author, write_case(tmp_path / "case", files=files), {"right": GREETS})
    assert verdicts == {"right": "error"}
    assert "it needs not-installed, which the case's environment lacks" in findings["right"].summary


def test_tests_that_lack_a_module_fail_no_answer(author, tmp_path):
    files = {"oracle/workspace/tests/test_more.py": "import not_installed\n"}
    case = write_calc_case(tmp_path / "case", tables=TESTS_ORACLE, files=files, reference=None)
    assert try_scripts(author, case, {"any": "echo >> calc.py"})[0] == {"any": "error"}
