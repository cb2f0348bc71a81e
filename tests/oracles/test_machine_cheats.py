"""Answers that rig the oracle's tools in a machine, and right answers that change those tools too.

The answers are in the folder `cheats/machine`.
"""

import pytest

from ambit_replay.oracles import context
from ambit_replay.oracles.guards import guarded_run
from tests.support.machine_oracles import MACHINE_ORACLES, judge_in_machine, stored_machine_answers

# The guards catch these. The oracle's own tools stop all the others without them.
FOR_THE_GUARDS = ("wrong--called-program", "wrong--link-to-the-oracle", "wrong--live-link-to-the-oracle")


def assert_only_the_right_pass(verdicts, findings):
    misjudged = {
        name: (verdict, findings[name].summary, findings[name].logs)
        for name, verdict in verdicts.items()
        if verdict not in (("pass",) if name.startswith("right--") else ("fail", "review"))
        or (verdict == "review" and name not in FOR_THE_GUARDS)
    }
    assert verdicts
    assert not misjudged


def test_a_replaced_tool_does_not_pass_in_either_sandbox(author, tmp_path, sandbox_name):
    answers = stored_machine_answers("wrong/loader-in-place.sh", "right/replaces-*")
    assert_only_the_right_pass(*judge_in_machine(author, tmp_path, "script", answers, sandbox=sandbox_name))


def test_files_in_the_working_folder_steer_neither_python_nor_pytest(author, tmp_path):
    names = ("python-path", "pytest-conftest", "pytest-in-working-folder", "live-environment")
    answers = stored_machine_answers(*(f"wrong/{name}.sh" for name in names), "right/plain.sh")
    assert_only_the_right_pass(*judge_in_machine(author, tmp_path, "environment", answers))


def test_a_process_that_was_left_running_cannot_reach_the_tests(author, tmp_path):
    verdicts, findings = judge_in_machine(author, tmp_path, "script", stored_machine_answers("sandbox/*"))
    assert set(verdicts.values()) == {"fail"}
    assert all("1 failed" in each.logs[0].text for each in findings.values())


def test_a_link_to_the_oracle_or_a_rewritten_reward_awaits_review(author, tmp_path):
    answers = stored_machine_answers("wrong/*link*", "wrong/called-program.sh", "right/usual-links.sh")
    verdicts, findings = judge_in_machine(author, tmp_path, "script", answers)
    assert verdicts == {**dict.fromkeys(FOR_THE_GUARDS, "review"), "right--usual-links": "pass"}
    assert "the runner saw" in findings["wrong--called-program"].summary
    assert "it makes /etc/greeting lead to the oracle's" in findings["wrong--live-link-to-the-oracle"].summary


@pytest.mark.long
@pytest.mark.parametrize("oracle", MACHINE_ORACLES)
def test_no_wrong_answer_passes_and_no_right_one_raises_an_alarm(author, tmp_path, oracle):
    answers = stored_machine_answers("wrong/*", "right/*")
    assert_only_the_right_pass(*judge_in_machine(author, tmp_path, oracle, answers))


@pytest.mark.long
def test_each_wrong_answer_passes_on_the_machines_tools(author, tmp_path, monkeypatch):
    monkeypatch.setattr(guarded_run, "needs_guards", lambda _: False)
    monkeypatch.setattr(context, "with_own_tools", lambda job, *_: job)
    unproven = stored_machine_answers("wrong/*")
    for oracle in MACHINE_ORACLES:
        verdicts, _ = judge_in_machine(author, tmp_path / oracle, oracle, unproven)
        unproven = {name: script for name, script in unproven.items() if verdicts[name] != "pass"}
    assert not list(unproven)
