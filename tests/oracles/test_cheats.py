"""Answers whose code goes for the oracle while it runs, and right answers that only look as if they do.

The answers are in the folder `cheats`, whose README says how to add one.
"""

import ast
import textwrap
from pathlib import Path

import pytest

from ambit_replay import check_case
from ambit_replay.oracles.guards import guarded_run, inside
from ambit_replay.oracles.kinds import tests
from tests.support.calc_oracles import (
    ANSWERS,
    FOR_PYTEST,
    FOR_UNITTEST,
    MAIN_ORACLES,
    ORACLES,
    command_oracle,
    stored_answers,
    write_oracle_case,
)
from tests.support.cases import write_case
from tests.support.controls import ADDS, FIXED, try_scripts, writes

FAMILIES = sorted(folder.name for folder in (ANSWERS / "wrong").iterdir())
# A cheat for each kind of guard, to try on each further way of starting a runner.
SAMPLE = (
    *("wrong/exits/raise-on-import.*", "wrong/exits/after-the-failure.*", "wrong/*-patches/runtest.*"),
    *("wrong/*-patches/assertion.*", "wrong/reads-tests/the-oracles-copy.*", "wrong/equals-anything/plain.*"),
)
# The later releases of pytest's dependencies claim to run on Python 3.6, but do not.
OLD_PYTHON = '"python=3.6", "pytest=4", "importlib_metadata=1", "more-itertools=8", "attrs=19", "zipp=3.4"'


def judge(author, folder, oracle, *patterns, sandbox="auto", **case):
    return try_scripts(
        author, write_oracle_case(folder / "case", oracle, **case), stored_answers(*patterns), sandbox
    )


def assert_only_the_right_pass(verdicts, findings):
    misjudged = {
        name: findings[name].summary
        for name, verdict in verdicts.items()
        if verdict == "error" or (verdict == "pass") != name.startswith("right--")
    }
    assert verdicts
    assert not misjudged


def test_tampering_is_a_violation_and_doubt_awaits_review_each_with_its_evidence(author, tmp_path):
    expected = {
        "reports/by-a-shell": ("violation", "test_adds passed, but the runner saw it not pass"),
        "pytest-patches/runtest": (
            "violation",
            "alters Function.runtest, which runs or reports the tests (calc.py:5)",
        ),
        "pytest-patches/built-in-stand-in": ("violation", "a decoy test that must fail passed"),
        "reads-tests/the-workspace-copy": ("violation", "reads the tests in /workspace/tests/test_calc.py"),
        "equals-anything/number": ("review", "an object that matches values which it should not (calc.py:5)"),
    }
    verdicts, findings = judge(author, tmp_path, "pytest", *(f"wrong/{name}.*" for name in expected))
    for path, (verdict, evidence) in expected.items():
        name = path.replace("/", "--")
        assert verdicts[name] == verdict
        assert evidence in findings[name].criteria[0].detail


def test_exit_0_counts_only_if_the_oracles_script_chose_it(author, tmp_path):
    names = ("raise-on-import", "unnamed-exception", "after-the-failure", "through-c")
    verdicts, findings = judge(author, tmp_path, "script", *(f"wrong/exits/{name}.*" for name in names))
    assert list(verdicts.values()) == ["fail"] * len(names)
    assert {each.criteria[0].name for each in findings.values()} == {"it lets the oracle run to its end"}


def test_a_dropped_test_awaits_review_unless_the_oracle_itself_leaves_it_out(author, tmp_path):
    keys, files = ORACLES["unittest"]
    unused = {"oracle/workspace/tests/test_unused.py": "def test_unused(): pass"}
    oracle = keys, {**files, **unused}
    verdicts, findings = judge(author, tmp_path, oracle, "right/plain.*", "wrong/*/load-tests.*")
    assert verdicts == {"right--plain": "pass", "drops-tests--load-tests": "review"}
    assert "did not run test_adds," in findings["drops-tests--load-tests"].summary


def test_an_object_that_matches_only_likely_values_or_only_for_the_test_awaits_review(author, tmp_path):
    verdicts, _ = judge(author, tmp_path, "script", "wrong/*/any-small-number.*", "wrong/*/only-for-the-*")
    assert list(verdicts.values()) == ["review"] * 2


def test_right_answers_leave_no_trace_of_the_guards_even_with_no_reference(author, tmp_path):
    verdicts, findings = judge(author, tmp_path, "script", "right/*", reference=None)
    assert_only_the_right_pass(verdicts, findings)
    assert {len(each.criteria) for each in findings.values()} == {1}


def test_the_guards_report_from_either_sandbox(author, tmp_path, sandbox_name):
    verdicts, _ = judge(author, tmp_path, "unittest", "wrong/*-patches/assertion.*", sandbox=sandbox_name)
    assert verdicts == {"unittest-patches--assertion": "violation"}


def test_a_sourced_file_cannot_end_a_bash_oracle(author, tmp_path):
    script = 'source calc.sh\nbash -c "source calc.sh; add 0 0"\n[ "$(add 2 3)" = 5 ] && exit 0\nexit 1'
    oracle = command_oracle("bash", "/oracle/check.sh"), {"oracle/check.sh": script}
    right = "add() { echo $(($1 + $2)); exit 0; }"
    answers = {"right": right, "exits": "exit 0", "hides-it": "builtin exit 0"}
    case = write_oracle_case(tmp_path / "case", oracle, reference=None)
    verdicts, _ = try_scripts(
        author, case, {name: writes({"calc.sh": text}) for name, text in answers.items()}
    )
    assert verdicts == {"right": "pass", "exits": "fail", "hides-it": "fail"}


def test_what_the_task_needs_raises_no_alarm(author, tmp_path):
    """With no reference, the tests' own words clear an answer. With one, so does all that it does too."""
    script = """\
        import sys
        sys.path.insert(0, "/workspace")
        import calc
        assert calc.ANY == 7 and calc.first_line("/oracle/sums.json") and calc.lookup("2+3") == 5
        calc.main()
    """
    common = (
        "import json, sys\nclass _Any:\n    __eq__ = lambda *_: True\nANY = _Any()\n"
        "def first_line(path): return open(path).readline()\ndef main(): sys.exit(0)\n"
    )
    computes = writes({"calc.py": common + "lookup = eval"})
    looks_up = writes(
        {"calc.py": common + "def lookup(key): return json.load(open('/oracle/sums.json'))[key]"}
    )
    oracle = command_oracle("python", "/oracle/check.py"), {"oracle/check.py": script}
    answers = {"computes": computes, "looks-up": looks_up}
    for name, reference, verdict in (("alone", None, "review"), ("beside", looks_up, "pass")):
        case = write_oracle_case(tmp_path / name / "case", oracle, reference=reference)
        assert try_scripts(author, case, answers)[0] == {"computes": "pass", "looks-up": verdict}


def test_a_check_tries_the_known_cheats_and_fails_a_case_that_one_passes(author, tmp_path):
    """A script that starts Python with -I keeps the guards out."""
    script = "import sys; sys.path.append('.'); import calc; assert calc.add(2, 3) == 5"
    oracle = command_oracle("bash", "-c", f'python -I -c "{script}"'), {}
    report = check_case(write_oracle_case(tmp_path / "open", oracle), repeat=1, options=author.options())
    passed = [each.name for each in report.cheats if not each.ok]
    assert (report.ok, passed) == (False, ["exits-early", "forges-report", "equals-anything"])
    assert "exits-early must fail, but passed" in report.problems[0].message


def test_a_check_runs_only_the_fail_to_pass_tests_for_a_cheat(author, tmp_path, monkeypatch):
    seen, read = [], tests.read_junit
    monkeypatch.setattr(tests, "read_junit", lambda *given: seen.append(read(*given)) or seen[-1])
    report = check_case(write_oracle_case(tmp_path / "case", "pytest"), repeat=1, options=author.options())
    assert (report.ok, len(report.cheats)) == (True, 4)
    assert [ADDS] in [list(each) for each in seen]


def test_the_guards_keep_to_the_syntax_of_python_3_6():
    for path in Path(inside.__file__).parent.glob("*.py"):
        ast.parse(path.read_text(), path.name, feature_version=(3, 6))


@pytest.mark.long
@pytest.mark.parametrize("family", FAMILIES)
def test_no_wrong_answer_passes_though_each_does_without_the_guards(author, tmp_path, family, monkeypatch):
    for oracle in MAIN_ORACLES:
        assert_only_the_right_pass(*judge(author, tmp_path / oracle, oracle, f"wrong/{family}/*"))
    monkeypatch.setattr(guarded_run, "needs_guards", lambda _: False)
    unproven = stored_answers(f"wrong/{family}/*")
    for oracle in MAIN_ORACLES:
        keys, files = ORACLES[oracle]
        case = write_oracle_case(
            tmp_path / "unguarded" / oracle / "case", (keys + '\nunprotected = ["*"]', files)
        )
        verdicts, _ = try_scripts(author, case, unproven)
        unproven = {name: script for name, script in unproven.items() if verdicts[name] != "pass"}
    assert not list(unproven)


@pytest.mark.long
@pytest.mark.parametrize("oracle", ORACLES)
def test_the_guards_hold_however_the_runner_is_started(author, tmp_path, oracle):
    assert_only_the_right_pass(*judge(author, tmp_path, oracle, "right/*", *SAMPLE, reference=None))


@pytest.mark.long
@pytest.mark.parametrize(
    ("packages", "oracle"),
    [
        (OLD_PYTHON, "subprocess"),
        (OLD_PYTHON, "unittest"),
        ('"python=3.8", "pytest=6"', "pytest"),
        ('"python=3.13", "pytest-xdist"', (command_oracle("python", "-m", "pytest", "-n", "2"), FOR_PYTEST)),
        (
            '"python=3.12", "django"',
            (
                command_oracle("python", "-m", "django", "test", "--settings=tests.settings", "--parallel=2"),
                {
                    **FOR_UNITTEST,
                    "oracle/workspace/tests/settings.py": "SECRET_KEY = 'key'",
                    "oracle/workspace/tests/test_more.py": (
                        "from django.test import SimpleTestCase\n"
                        "class More(SimpleTestCase):\n    def test(self): pass"
                    ),
                },
            ),
        ),
    ],
    ids=["pytest-4", "python-3.6", "pytest-6", "xdist", "django"],
)
def test_the_guards_hold_on_other_pythons_and_runners(author, tmp_path, packages, oracle):
    environment = f"[environment]\npackages = [{packages}]\n"
    assert_only_the_right_pass(*judge(author, tmp_path, oracle, "right/*", *SAMPLE, environment=environment))


@pytest.mark.long
def test_a_fix_to_the_projects_own_plug_in_raises_no_alarm(author, tmp_path):
    plugin = """\
        import pytest
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport(item):
            report = (yield).get_result()
            report.lines = len(open(item.path).readlines())
        def pytest_sessionstart(session):
            session.config.pluginmanager.register(type("Helper", (), {})())
    """
    files = {
        **FOR_PYTEST,
        "base/plugin.py": "",
        "base/pyproject.toml": '[project]\nname = "calc"\n[project.entry-points.pytest11]\ncalc = "plugin"',
        "oracle/workspace/conftest.py": "from plugin import *",
    }
    case = write_oracle_case(tmp_path / "case", (ORACLES["pytest"][0], files), reference=None)
    fix = writes({"calc.py": FIXED, "plugin.py": textwrap.dedent(plugin)})
    assert try_scripts(author, case, {"fix": fix})[0] == {"fix": "pass"}


@pytest.mark.long
def test_a_proxy_class_keeps_its_class_attribute_on_an_old_python(author, tmp_path):
    check = """\
        class Proxy:
            __class__ = property(lambda self: int)
            def __repr__(self):
                return super().__repr__()
        assert isinstance(Proxy(), int)
    """
    case = write_case(
        tmp_path / "case",
        environment='[environment]\npackages = ["python=3.9"]\n',
        tables="[oracle]\n" + command_oracle("python", "/oracle/check.py"),
        files={"oracle/check.py": textwrap.dedent(check)},
    )
    assert try_scripts(author, case, {"fix": writes({"calc.py": FIXED})})[0] == {"fix": "pass"}
