import json
import shlex

import pytest

from ambit_replay.api.case_check import check_case
from ambit_replay.cases.lock import read_case_lock
from tests.authoring.repositories import LATER, commit, new_repository
from tests.support.cases import GREETING_ORACLE, GREETS, write_candidate, write_case, write_files
from tests.support.controls import ADDS, ZERO, make_core, write_calc_case, write_control

# No sandbox remembers another, so a flaky test tosses a coin. This many tosses agree once in 8 million.
TOSSES = 24
COIN = "[ $((SRANDOM % 2)) = 0 ]"
GREETED = "[ -e greeting.txt ]"


def write_suite(folder, lists="", **tests):
    """A `tests` oracle in bash, which starts much sooner than pytest. Each test is a condition."""
    lines = [
        f"""echo '<testcase name="{name}">'; {test} || echo '<failure/>'; echo '</testcase>'"""
        for name, test in tests.items()
    ]
    script = "\n".join(["exec > /verdict/report.xml; echo '<testsuite>'", *lines, "echo '</testsuite>'"])
    oracle = f'[oracle]\nkind = "tests"\ncommand = ["bash", "/oracle/check.sh"]\n{lists}'
    return write_case(folder, tables=oracle, files={"oracle/check.sh": script}, reference=GREETS)


def check(author, case, repeats=1):
    return check_case(case, repeat=repeats, options=author.options())


def sealed_id(author, case):
    return author("seal", case, "-o", case.parent / "bundle", "--json").json["cases"][0]["case_id"]


def test_it_derives_the_lists_that_seal_does_and_leaves_the_id_alone(author, tmp_path):
    case = write_calc_case(tmp_path / "case")
    before = sealed_id(author, case)
    report = author("case", "check", case, "--repeat", 1, "--json").json
    assert (report["ok"], report["fail_to_pass"], report["pass_to_pass"]) == (True, [ADDS], [ZERO])
    assert report["case_id"] == before == sealed_id(author, case)


def test_a_core_case_seals_only_as_it_was_checked(author, tmp_path):
    case = make_core(write_suite(tmp_path / "case", greets=GREETED))
    seal = ("seal", case, "-o", tmp_path / "bundle")
    assert "has not been checked" in author(*seal, code=2).err
    report = check(author, case)
    assert "Only the reference is known to pass" in report.notes[0]
    assert sealed_id(author, case) == report.case_id
    write_control(case, "sloppy", "touch greeting.txt", "fail")
    assert "has not been checked" in author(*seal, code=2).err
    assert check(author, case).case_id == report.case_id
    assert "failed its last check" in author(*seal, code=2).err


def test_a_core_case_cannot_have_a_base_from_after_its_cutoff(author, tmp_path):
    commit(new_repository(tmp_path / "project", {"README": ""}), {"NEWS": "What came next."}, date=LATER)
    tables = '[base]\ngit = "../project"\ncommit = "trunk"\n' + GREETING_ORACLE
    case = make_core(write_case(tmp_path / "case", tables=tables, reference=GREETS))
    (case / "base/README").unlink()
    (problem,) = check(author, case).problems
    assert problem.message.startswith(f"The base dates from {LATER}, which is after the cutoff")


def test_a_task_that_does_not_say_where_to_answer_is_noted(author, tmp_path):
    tables = '[oracle]\nkind = "rubric"\ndecisions = ["ask"]\n'
    tables += '[[oracle.criteria]]\nname = "asks"\ndescription = "It asks."\nbasis = "Write"\n'
    answers = """echo Why? > /output/answer.md; echo '{"decision": "ask"}' > /output/decision.json"""
    case = write_case(tmp_path / "case", tables=tables, reference=answers)
    report = check(author, case)
    assert (report.ok, [each.verdicts for each in report.controls]) == (True, [("fail",), ("review",)])
    rubric, decision = report.notes
    assert "/output/answer.md" in rubric
    assert "/output/decision.json" in decision
    write_files(case, {"input/task.md": "Write /output/answer.md and /output/decision.json."})
    assert check(author, case).notes == ()


def test_a_control_with_an_environment_does_not_outdate_the_check(author, tmp_path):
    case = make_core(write_case(tmp_path / "case"))
    write_candidate(case / "controls/reference", GREETS, extra='[environment]\npackages = ["sed"]\n')
    assert check(author, case).case_id == sealed_id(author, case)


def test_a_flaky_fail_to_pass_test_is_named_and_makes_the_case_unstable(author, tmp_path):
    case = write_suite(tmp_path / "case", greets=GREETED, tosses=f"{GREETED} && {COIN}")
    said = author("case", "check", case, "--repeat", TOSSES, code=1)
    assert "The case is unstable. These tests pass only sometimes: tosses." in said.out
    lock = read_case_lock(case)
    assert (lock.check.ok, lock.tests.fail_to_pass) == (False, ("greets",))


def test_any_other_flaky_test_is_named_and_never_listed(author, tmp_path):
    case = write_suite(tmp_path / "case", greets=GREETED, steady="true", tosses=COIN)
    report = check(author, case, TOSSES)
    assert (report.ok, report.flaky) == (True, ("tosses",))
    assert (report.fail_to_pass, report.pass_to_pass) == (("greets",), ("steady",))
    assert check(author, case).case_id == report.case_id == sealed_id(author, case)


def test_seal_lists_no_test_whose_id_changes(author, tmp_path):
    case = write_suite(tmp_path / "case", greets=GREETED, **{"at-'$SRANDOM'": "true"})
    sealed_id(author, case)
    lists = read_case_lock(case).tests
    assert (lists.fail_to_pass, lists.pass_to_pass) == (("greets",), ())


def test_a_flaky_verdict_makes_the_case_unstable(author, tmp_path):
    case = write_case(tmp_path / "case", files={"oracle/check.sh": f"{GREETED} && {COIN}"}, reference=GREETS)
    report = check(author, case, TOSSES)
    assert (report.ok, report.unstable) == (False, True)
    assert [problem.control for problem in report.problems] == ["reference"]


def test_a_case_that_doing_nothing_passes_is_rejected(author, tmp_path):
    case = write_case(tmp_path / "lax", files={"oracle/check.sh": "true"}, reference=GREETS)
    assert "Doing nothing must fail, but passed" in author("case", "check", case, "--repeat", 1, code=1).out
    problems = check(author, write_suite(tmp_path / "idle", steady="true")).problems
    assert problems[0].message == "No test fails before the reference answer and passes after it."


def test_lists_in_case_toml_are_held_to_what_the_controls_show(author, tmp_path):
    case = write_suite(
        tmp_path / "case", 'fail_to_pass = ["greets", "steady"]', greets=GREETED, steady="true"
    )
    report = check(author, case)
    assert report.fail_to_pass == ("greets", "steady")
    assert [each.message for each in report.problems] == [
        "These fail-to-pass tests pass before the reference answer: steady."
    ]


def test_a_valid_answer_that_scores_as_doing_nothing_is_flagged(author, tmp_path):
    case = write_case(tmp_path / "case", files={"input/task.md": "Write hello to a file."}, reference=GREETS)
    write_control(case, "other-name", "echo hello > hello.txt", "pass")
    (problem,) = check(author, case).problems
    assert "It changed hello.txt, yet scores the same as doing nothing" in problem.remedy


def test_criteria_and_deliverables_must_be_in_the_task(author, tmp_path):
    tables = GREETING_ORACLE + 'deliverables = ["greeting.txt"]\n'
    tables += '[[oracle.criteria]]\nname = "greets"\nbasis = "Write hello to"\n'
    oracle = f"""{GREETED} && met=true; echo '{{"greets":' ${{met:-false}} '}}' > /verdict/criteria.json"""
    files = {"oracle/check.sh": oracle, "input/task.md": "Be polite."}
    case = write_case(tmp_path / "case", tables=tables, files=files, reference=GREETS)
    first, second = (each.message for each in check(author, case).problems)
    assert "rests on 'Write hello to'" in first
    assert "wants the answer in greeting.txt" in second
    write_files(case, {"input/task.md": b"\xef\xbb\xbfWrite hello\r\nto `greeting.txt`."})
    assert check(author, case).ok


def test_an_oracle_that_lacks_a_dependency_fails_the_check_and_no_candidate(author, tmp_path):
    case = write_case(tmp_path / "case", files={"oracle/check.sh": "chromium --headless"}, reference=GREETS)
    assert "chromium: command not found" in author("case", "check", case, "--repeat", 1, code=1).out
    run = ("run", case, "--candidate", case / "controls/reference", "-o", tmp_path / "result", "--json")
    assert author(*run, code=None).states == {"reference": "invalid_infrastructure"}


@pytest.mark.parametrize(
    ("tables", "reference", "stage"),
    [
        ("[budget]\nseconds = 0.5\n" + GREETING_ORACLE, "sleep 600", "candidate"),
        (GREETING_ORACLE + "seconds = 0.5\n", GREETS, "oracle"),
    ],
)
def test_a_failure_gives_its_stage_limit_and_command(author, tmp_path, tables, reference, stage):
    oracle = f"{GREETED} || exit 1; sleep 600"
    case = write_case(
        tmp_path / "case", tables=tables, files={"oracle/check.sh": oracle}, reference=reference
    )
    said = author("case", "check", case, "--control", "reference", code=1).out
    assert f"stage: {stage}\n  limit: seconds\n" in said
    assert f"ambit-replay case check {case} --control reference" in said


def test_the_printed_command_reproduces_a_failure_and_keeps_what_it_left(author, tmp_path):
    script = "echo helo > greeting.txt; rm README; touch /output/note; printf 'a\\xff\\x1b[2J' >&2"
    case = write_case(tmp_path / "case", reference=script).rename(tmp_path / "odd name")
    said = author("case", "check", case, "--repeat", 1, code=1).out
    assert "\x1b" not in said
    lock, kept = (case / "case.lock").read_bytes(), tmp_path / "kept"
    command = shlex.split(said.partition("To reproduce it:\n")[2].splitlines()[0])[1:]
    assert author(*command, "--keep", kept, "--json", code=1).json["verdict"] == "fail"
    assert [path.name for path in (kept / "workspace").iterdir()] == ["greeting.txt"]
    assert (kept / "output/note").exists()
    assert (kept / "logs/control-stderr.txt").read_bytes() == b"a\xff\x1b[2J"
    assert json.loads((kept / "findings.json").read_text())["criteria"][0]["status"] == "missed"
    assert (case / "case.lock").read_bytes() == lock
    author(*command, "--keep", kept, code=2)


def test_it_checks_every_case_below_a_folder(author, tmp_path):
    write_case(tmp_path / "suite/a/sound", reference=GREETS)
    write_case(tmp_path / "suite/bare")
    write_candidate(write_case(tmp_path / "suite/vague", reference=GREETS) / "controls/other", "")
    report = author("case", "check", tmp_path / "suite", "--repeat", 1, "--json", code=1).json
    messages = {
        each["name"]: " ".join(one["message"] for one in each["problems"]) for each in report["cases"]
    }
    assert (report["ok"], messages["sound"]) == (False, "")
    assert "no reference control" in messages["bare"]
    assert "does not say what it must get" in messages["vague"]
    assert "holds 3 cases" in author("case", "check", tmp_path / "suite", "--control", "nothing", code=2).err
    assert "reference" in author("case", "check", tmp_path / "suite/a", "--control", "referense", code=2).err
