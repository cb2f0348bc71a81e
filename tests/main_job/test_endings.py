"""A candidate that crashes or reaches a limit is judged on what it left, unless the case says otherwise."""

import json

import pytest

from tests.support.cases import GREETING_ORACLE, GREETS, candidate_flags, write_case
from tests.support.controls import try_scripts

PASS, FAIL = "valid_task_success", "valid_task_failure"
BUDGET = "[budget]\nseconds = 3\n"
SCRIPTS = {
    "exits-1": f"{GREETS}; exit 1",
    "is-killed": f"{GREETS}; kill -SEGV $$",
    "lingers": f"{GREETS}; sleep 60",
    "gives-up": "echo 'no luck' >&2; exit 1",
}


def run(author, folder, budget, names, *flags, code):
    case = write_case(folder / "case", tables=budget + GREETING_ORACLE)
    candidates = candidate_flags(folder, {name: SCRIPTS[name] for name in names})
    said = author("run", case, *candidates, "-o", folder / "result", *flags, "--json", code=code)
    author("verify", folder / "result")
    return {each["candidate"]: each for each in said.json["runs"]}


def test_the_work_is_judged_and_the_ending_counts_under_reliability(author, tmp_path):
    runs = run(author, tmp_path, BUDGET, SCRIPTS, code=1)
    assert {name: each["state"] for name, each in runs.items()} == {
        **dict.fromkeys(SCRIPTS, PASS),
        "gives-up": FAIL,
    }
    assert runs["lingers"]["reason"] == "1 of 1 criteria met; it ran out of its budget of seconds"
    assert runs["gives-up"]["reason"].startswith("it exited with 1: no luck; 0 of 1 criteria met")

    author("report", tmp_path / "result", "-o", tmp_path / "report.md")
    table = (tmp_path / "report.md").read_text().partition("### Reliability")[2].partition("###")[0]
    assert "| exits-1 | not repeated | 1 | 0 |" in table
    assert "| lingers | not repeated | 0 | 1 |" in table


@pytest.mark.parametrize(
    ("in_case", "flags", "state"),
    [
        ('on_limit = "fail"\n', (), FAIL),
        ("", ("--budget", "on_limit=fail"), FAIL),
        ('on_limit = "fail"\n', ("--budget", "on_limit=judge"), PASS),
    ],
)
def test_a_case_or_a_plan_can_choose_the_rule(author, tmp_path, in_case, flags, state):
    (found,) = run(author, tmp_path, BUDGET + in_case, ["exits-1"], *flags, code=int(state == FAIL)).values()
    assert found["state"] == state
    assert ('on_limit = "fail"' in found["reason"]) == (state == FAIL)


def test_a_lock_without_the_rule_keeps_the_stricter_one_until_the_case_chooses(author, tmp_path):
    case = write_case(tmp_path / "case", tables=GREETING_ORACLE + BUDGET)
    toml, lock = (case / "case.toml").read_text(), case / "case.lock"

    def case_id(name, choice=""):
        (case / "case.toml").write_text(toml + choice)
        return author("seal", case, "-o", tmp_path / name, "--json").json["cases"][0]["case_id"]

    judged, strict = case_id("new"), case_id("strict", 'on_limit = "fail"')
    lock.write_text(lock.read_text().replace('on_limit = "judge"\n', ""))
    assert case_id("old") == strict != judged
    assert case_id("upgraded", 'on_limit = "judge"') == judged


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [("", "fail"), ('source = "/output/a"\n', "pass"), ('source = "/output/a"\nexit_code = 0\n', "fail")],
)
def test_the_exit_status_belongs_to_a_printed_answer_and_not_to_a_file(author, tmp_path, settings, verdict):
    files = {"oracle/expect.json": json.dumps({"equals": {"n": 1}})}
    case = write_case(tmp_path / "case", tables='[oracle]\nkind = "expect"\n' + settings, files=files)
    answers = """echo '{"n": 1}' | tee /output/a"""
    verdicts, _ = try_scripts(author, case, {"ends-well": answers, "crashes": f"{answers}; exit 1"})
    assert verdicts == {"ends-well": "pass", "crashes": verdict}


def test_a_crash_is_no_way_to_skip_a_later_phase(author, tmp_path):
    phases = '[[phases]]\nname = "easy"\n[[phases]]\nname = "hard"\n'
    case = write_case(tmp_path / "case", tables=phases + GREETING_ORACLE)
    scripts = {"leaves-early": f"{GREETS}; exit 1", "crashes-last": f"[ ! -f greeting.txt ] && {GREETS}"}
    assert try_scripts(author, case, scripts)[0] == {"leaves-early": "fail", "crashes-last": "pass"}
