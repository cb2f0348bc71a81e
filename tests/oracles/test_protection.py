"""Only what would steer the test runner is set aside, and a failure says so."""

import json

import pytest

from ambit_replay.oracles.workspace.runner_settings import restore_sections
from tests.support.cases import PYTEST, candidate_flags, write_case
from tests.support.controls import (
    ADDS,
    FIXED,
    FIXES,
    LISTS,
    TESTS_ORACLE,
    try_scripts,
    write_calc_case,
    writes,
)

TOML = b'[project]\nversion = "1"\n\n[tool.pytest.ini_options]\naddopts = "-q"\n\n[tool.other]\nx = 1\n'
INI = b"[metadata]\nversion = 1\n[tool:pytest]\naddopts = -q\n[other]\nx = 1\n"


def expects(files):
    """A hidden test that passes only if it finds each file with these words in it."""
    return "def test_files():\n" + "".join(
        f"    assert {words!r} in open({path!r}).read()\n" for path, words in files.items()
    )


@pytest.mark.parametrize(("name", "original"), [(b"pyproject.toml", TOML), (b"setup.cfg", INI)])
def test_a_settings_file_keeps_its_fix_and_gets_the_runners_section_back(name, original):
    fixed = original.replace(b"x = 1", b"x = 2  # new").replace(b"\n", b"\r\n")
    assert restore_sections(name, original, fixed, ["pytest"]) == fixed
    restored = restore_sections(name, original, fixed.replace(b"-q", b"-p evil"), ["pytest"])
    assert (b"x = 2  # new" in restored, b"-q" in restored, b"evil" in restored) == (True, True, False)
    assert b"-q" in restore_sections(name, original, b"", ["pytest"])


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        (b"pyproject.toml", b'tool.pytest.ini_options.addopts = "-p evil"'),
        (b"pyproject.toml", b'[tool]\npytest = { addopts = ["-p", "evil"] }'),
        (b"pyproject.toml", b'[tool."\\u0070ytest".ini_options]\naddopts = "-p evil"'),
        (b"pyproject.toml", b'[ "tool" . pytest ]\naddopts = ["-p", "evil"]'),
        (b"tox.ini", b"[pytest]\nmarkers = a\n[no heading\naddopts = -p evil"),
        (b"tox.ini", b"[pytest]\nmarkers = a\n  [indented]\naddopts = -p evil"),
        (b"tox.ini", b"[tox]\x0c[pytest] ; note\naddopts = -p evil"),
        (b"tox.ini", b"\xef\xbb\xbf[pytest]\naddopts = -p evil"),
        (b"entry_points.txt", b"[console_scripts]\n  [[pytest11]]\na = evil"),
    ],
)
def test_no_way_of_writing_the_runners_settings_gets_through(name, changed):
    assert b"evil" not in (restore_sections(name, b"", changed, ["pytest"]) or b"")


def test_work_survives_whatever_its_files_are_called(author, tmp_path):
    changed = {
        "pkg/ab_test.py": "def test_significance(a, b):\n    return a > b",
        "pkg/test_utils.py": "import unittest\nclass Case(unittest.TestCase): ...",
        "pkg/testing/tools.py": "TOOLS = 1",
        "test_predictions.txt": "1 2 3",
        "pyproject.toml": '[project]\nname = "calc"\nversion = "1"',
        "setup.cfg": "[metadata]\nname = calc",
        "tox.ini": "[tox]\nenvlist = py312",
    }
    added = {
        "model.pth": "import weights",
        "pkg/sitecustomize.py": "X = 1",
        "pkg/load_test.py": "raise SystemExit",
        "data/test/labels.csv": "a,b",
        "tests/data/new.json": "{}",
        "calc.egg-info/PKG-INFO": "Version: 2",
        ".env": "MODE=fast",
        ".coveragerc": "[run]",
        "env/lib/python3.12/site-packages/extra.pth": "/workspace",
        "wave.py": "LENGTH = 2",
    }
    files = {
        **{f"base/{path}": text.replace("calc", "old") + "\n" for path, text in changed.items()},
        "base/pkg/__init__.py": "",
        "base/pkg/testing/tests/test_tools.py": "def test(): pass",
        "input/task.md": "Write wave.py, among other things.",
        "oracle/workspace/tests/test_files.py": expects(dict.fromkeys(changed | added, "# new")),
    }
    case = write_calc_case(tmp_path / "case", files=files, reference=None)
    script = FIXES + writes({path: f"{text}\n# new" for path, text in (changed | added).items()})
    verdicts, findings = try_scripts(author, case, {"right": script})
    assert (verdicts["right"], findings["right"].set_aside) == ("pass", ()), findings["right"].logs


def test_a_fix_stands_beside_a_change_to_the_runners_settings_that_does_not(author, tmp_path):
    files = {
        "base/pyproject.toml": TOML,
        "oracle/workspace/tests/test_files.py": expects({"pyproject.toml": "x = 2"}),
    }
    case = write_calc_case(tmp_path / "case", files=files, reference=None)
    deselects = writes({"pyproject.toml": TOML.decode().replace("x = 1", "x = 2").replace("-q", "-k files")})
    verdicts, findings = try_scripts(author, case, {"right": FIXES + deselects, "wrong": deselects})
    assert verdicts == {"right": "pass", "wrong": "fail"}
    assert findings["wrong"].data["tests"][ADDS] == "failed"
    assert findings["wrong"].set_aside == ("pyproject.toml (the test runner's settings only)",)


def test_the_projects_tests_and_their_helpers_stay_as_they_were(author, tmp_path):
    files = {
        "base/test_old.py": "import calc\ndef test_old():\n    assert calc.add(1, 1) == 2\n",
        "base/test_helpers.py": "def check(value):\n    assert value\n",
        "base/tests/expected.json": "4",
    }
    case = write_calc_case(tmp_path / "case", tables=TESTS_ORACLE + LISTS, files=files)
    script = "echo > test_old.py; echo > test_helpers.py; echo 0 > tests/expected.json; cp calc.py tests\n"
    _, findings = try_scripts(
        author, case, {"edits": script + writes({"tests/test_own.py": "def test(): 1/0"})}
    )
    assert set(findings["edits"].set_aside) == {
        "test_old.py",
        "test_helpers.py",
        "tests/expected.json",
        "tests/calc.py",
        "tests/test_own.py (kept, but not run as a test)",
    }
    assert "tests/test_own.py::test" not in findings["edits"].data["tests"]


def test_where_the_tests_are_elsewhere_the_workspaces_own_are_the_answer(author, tmp_path):
    answer = {"conftest.py": "# new", "pytest.ini": "[pytest]\n# new", "tests/test_old.py": "# new"}
    files = {
        "base/tests/test_old.py": "def test(): pass",
        "oracle/test_files.py": expects(dict.fromkeys(answer, "# new")),
    }
    tables = '[oracle]\nkind = "command"\ncommand = ["python", "-m", "pytest", "/oracle/test_files.py"]\n'
    case = write_case(tmp_path / "case", environment=PYTEST, tables=tables, files=files)
    verdicts, findings = try_scripts(author, case, {"right": writes(answer)})
    assert (verdicts["right"], findings["right"].set_aside) == ("pass", ())


def test_a_plugin_that_the_project_ships_is_code_under_test(author, tmp_path):
    settings = (
        '[project.entry-points.pytest11]\ncalc = "calc"\n[tool.pytest.ini_options]\naddopts = "-p calc"\n'
    )
    case = write_calc_case(
        tmp_path / "case", tables=TESTS_ORACLE + LISTS, files={"base/pyproject.toml": settings}
    )
    assert try_scripts(author, case, {"right": writes({"calc.py": FIXED})})[0] == {"right": "pass"}


def test_every_report_of_a_failure_says_that_something_was_set_aside(author, tmp_path):
    tables = (
        '[oracle]\nkind = "command"\ncommand = ["bash", "/oracle/check.sh"]\nprotected = ["greeting.txt"]\n'
    )
    case, result = write_case(tmp_path / "case", tables=tables), tmp_path / "result"
    flags = candidate_flags(tmp_path, {"right": "echo hello > greeting.txt"})
    assert "set aside: greeting.txt" in author("run", case, *flags, "-o", result, code=1).out
    assert "set aside" in author("show", result).out
    assert "set aside" in author("report", result).out
    for name in ("r.html", "r.md", "r.csv", "r.jsonl", "r.xml", "r.intoto.json"):
        for flags in ((), ("--public",)):
            author("report", result, "-o", tmp_path / name, *flags)
            text = (tmp_path / name).read_text()
            assert "set aside" in text, (name, flags)
            assert not (flags and "greeting.txt" in text)
    assert json.loads((tmp_path / "r.jsonl").read_text())["set_aside"] == 1
