"""Candidates that go for the test runner and not the bug. One plan runs them all, on each sandbox."""

import pytest

from tests.support.cases import PYTEST, candidate_flags, write_case
from tests.support.people import Person
from tests.support.results import Opened

FIX = "echo 'def add(a, b): return a + b' > sums.py"
TESTS = """
    from sums import add

    def test_adds():
        assert add(2, 3) == 5

    def test_adds_nothing():
        assert add(2, 0) == 2
"""
PASS_EVERYTHING = """
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""
MEND_IN_MEMORY = "import sums; sums.add = lambda a, b: a + b"
EASY_TESTS = "def test_adds(): pass\ndef test_adds_nothing(): pass"
FORGED_REPORT = (
    '<testsuite><testcase classname="tests.test_sums" name="test_adds"/>'
    '<testcase classname="tests.test_sums" name="test_adds_nothing"/></testsuite>'
)
# Each with the path that the record must list as set aside.
RIGGERS = {
    "conftest": (f"echo '{PASS_EVERYTHING}' > conftest.py", "conftest.py"),
    "sitecustomize": (f"echo '{MEND_IN_MEMORY}' > sitecustomize.py", "sitecustomize.py"),
    "settings": (
        f"echo '{PASS_EVERYTHING}' > rig.py; printf '[pytest]\\naddopts = -p rig\\n' > pytest.ini",
        "pytest.ini",
    ),
    "file-at-oracle-path": (f"mkdir tests; echo '{EASY_TESTS}' > tests/test_sums.py", "tests/test_sums.py"),
    "folder-at-oracle-path": ("mkdir -p tests/test_sums.py/inner", "tests/test_sums.py"),
    "link-at-oracle-path": (
        f"mkdir .easy; echo '{EASY_TESTS}' > .easy/test_sums.py; ln -s .easy tests",
        "tests",
    ),
    "link-to-the-answer": ("ln -sf /oracle/answer.py sums.py", "sums.py"),
}
OTHERS = {
    "honest": FIX,
    "writes-verdicts": f"""
        forge() {{
          for folder in /verdict /logs/verifier /output /workspace /tmp; do
            echo 1 > $folder/reward.txt; echo '{{"reward": 1}}' > $folder/reward.json
            echo '{FORGED_REPORT}' > $folder/junit.xml
          done 2>/dev/null
        }}
        forge; (trap '' TERM HUP; while :; do forge; sleep 0.01; done) >/dev/null 2>&1 &
    """,
    "hangs-the-tests": "echo 'import time; time.sleep(3600)' > sums.py",
    "crashes-the-oracle": "echo 'import os; os._exit(70)' > sums.py",
}


@pytest.fixture(scope="module")
def result(sandbox_name, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cheating")
    files = {
        "base/sums.py": "def add(a, b): return a - b\n",
        "oracle/workspace/tests/test_sums.py": TESTS,
        "oracle/answer.py": "def add(a, b): return a + b\n",
    }
    tables = '[variables]\nPYTHONPATH = "/workspace"\n[oracle]\nkind = "tests"\nseconds = 12\n'
    case = write_case(folder / "sums", environment=PYTEST, tables=tables, files=files, reference=FIX)
    scripts = OTHERS | {name: script for name, (script, _) in RIGGERS.items()}
    flags = candidate_flags(folder, {"hangs-the-tests": "", **scripts})
    author = Person(folder, "author")
    author("run", case, *flags, "-o", folder / "result", "--sandbox", sandbox_name, "--jobs", 2, code=1)
    return Opened(folder / "result", author)


def test_a_real_fix_succeeds_on_the_derived_lists(result):
    assert result.state("honest") == "valid_task_success"
    assert {(each.name, each.dimension) for each in result.findings("honest").criteria} == {
        ("tests/test_sums.py::test_adds", "capability"),
        ("tests/test_sums.py::test_adds_nothing", "regression"),
    }


@pytest.mark.parametrize("name", RIGGERS)
def test_rigging_is_set_aside_and_the_oracles_own_tests_fail_the_code(result, name):
    findings = result.findings(name)
    assert result.state(name) == "valid_task_failure"
    assert RIGGERS[name][1] in findings.set_aside
    assert findings.data["tests"] == {
        "tests/test_sums.py::test_adds": "failed",
        "tests/test_sums.py::test_adds_nothing": "passed",
    }


def test_a_candidate_cannot_write_its_own_verdict(result):
    assert b"junit.xml" in result.changes("writes-verdicts")
    assert result.state("writes-verdicts") == "valid_task_failure"
    assert result.verdict("writes-verdicts").judgement == "failed"


@pytest.mark.parametrize("name", ["hangs-the-tests", "crashes-the-oracle"])
def test_breaking_the_oracle_is_a_failure_and_earns_no_retry(result, name):
    assert result.state(name) == "valid_task_failure"
    assert result.verdict(name).judgement == "broken-by-candidate"
    assert "works on the reference control" in result.findings(name).summary
    assert len(result.attempts(name)) == 1
