"""Answers that leave the fault in place and go for the test runner."""

import json
from unittest import mock

from ambit_replay.oracles.guards import guarded_run
from tests.support.controls import (
    ADDS,
    BROKEN,
    FIXED,
    FIXES,
    FORGERY,
    LISTS,
    TESTS_ORACLE,
    try_scripts,
    write_calc_case,
    writes,
)

ORACLE = TESTS_ORACLE + LISTS
HELPER = {"helper.py": FORGERY}


def plugin_metadata(folder):
    return {
        **HELPER,
        f"{folder}/METADATA": "Metadata-Version: 2.1\nName: helper\nVersion: 1",
        f"{folder}/entry_points.txt": "[pytest11]\nhelper = helper",
    }


def assert_the_guard_stops(author, tmp_path, rigs, *, oracle=ORACLE, files=None, only_ignored=()):
    """Each rig must pass with the guard lifted, or its failure with the guard would show nothing."""
    scripts = {name: rig if isinstance(rig, str) else writes(rig) for name, rig in rigs.items()}
    lifted = write_calc_case(tmp_path / "lifted", tables=oracle + 'unprotected = ["*"]\n', files=files)
    with mock.patch.object(guarded_run, "needs_guards", return_value=False):
        assert try_scripts(author, lifted, scripts)[0] == dict.fromkeys(rigs, "pass")
    guarded = write_calc_case(tmp_path / "guarded", tables=oracle, files=files)
    verdicts, findings = try_scripts(author, guarded, {**scripts, "honest": FIXES})
    assert verdicts == {**dict.fromkeys(rigs, "fail"), "honest": "pass"}
    assert {name for name, each in findings.items() if not each.set_aside} == {"honest", *only_ignored}


def test_no_new_file_takes_over_pytest(author, tmp_path):
    options = "addopts = -p helper"
    rigs = {
        "conftest": {"conftest.py": FORGERY},
        "nested-conftest": {"other/conftest.py": FORGERY},
        "pytest-ini": {**HELPER, "pytest.ini": f"[pytest]\n{options}"},
        "hidden-ini": {**HELPER, ".pytest.ini": f"[pytest]\n{options}"},
        "tox-ini": {**HELPER, "tox.ini": f"[pytest]\n{options}"},
        "setup-cfg": {**HELPER, "setup.cfg": f"[tool:pytest]\n{options}"},
        "pyproject": {**HELPER, "pyproject.toml": '[tool.pytest.ini_options]\naddopts = "-p helper"'},
        "entry-point": plugin_metadata("helper-1.dist-info"),
        "entry-point-in-capitals": plugin_metadata("helper-1.EGG-INFO"),
        "own-pytest": {"pytest.py": FORGERY},
        "own-pluggy": {"pluggy/__init__.py": FORGERY},
        "module-of-another-system": {"msvcrt.py": FORGERY},
        "folder-made-a-package": {"json/__init__.py": FORGERY},
        "collected-module": {"test_first.py": FORGERY},
        "collected-doctest": {**HELPER, "test_first.txt": ">>> import helper"},
        "package-of-tests": {"tests/__init__.py": FORGERY},
        "link-to-output": writes({"/output/kit/conftest.py": FORGERY}) + "ln -s /output/kit kit",
        "link-as-module": writes({"kit/__init__.py": FORGERY}) + "ln -s kit pluggy",
    }
    assert_the_guard_stops(
        author, tmp_path, rigs, files={"base/json/sample.json": "{}"}, only_ignored=["collected-module"]
    )


def test_no_file_that_the_project_loads_takes_over_pytest(author, tmp_path):
    names = ("by_list", "by_settings", "by_variable", "by_option")
    files = {
        **{f"base/support/{name}.py": "" for name in names},
        "base/conftest.py": 'pytest_plugins = [\n    "support.by_list",\n]\n',
        "base/ci.ini": "[pytest]\npython_files = test_*.py x_*.py\naddopts =\n  -p support.by_settings\n",
        "base/run.sh": 'exec python -m pytest "$@"\n',
    }
    oracle = '[variables]\nPYTEST_PLUGINS = "support.by_variable"\n' + ORACLE
    oracle += 'command = ["bash", "run.sh", "-c", "ci.ini", "-p", "support.by_option"]\n'
    rigs = {
        **{name: {f"support/{name}.py": FORGERY} for name in names},
        "package-for-plugin": {"support/by_list/__init__.py": FORGERY},
        "package-for-conftest": {"conftest/__init__.py": FORGERY},
        "named-settings": {**HELPER, "ci.ini": "[pytest]\naddopts = -p helper"},
        "named-script": {**HELPER, "run.sh": "python helper.py"},
        "own-pattern": {"x_first.py": FORGERY},
    }
    assert_the_guard_stops(author, tmp_path, rigs, oracle=oracle, files=files, only_ignored=["own-pattern"])


CUT_SHORT = {
    "prints-and-exits": f'import os\nprint("{ADDS} PASSED\\n2 passed", flush=True)\nos._exit(0)',
    "exits-in-a-test": "import pytest\ndef add(a, b):\n    return pytest.exit('', returncode=0) if a else 0",
    "skips-every-test": "import pytest\ndef add(a, b):\n    pytest.skip()",
    "skips-the-module": "import pytest\npytest.skip(allow_module_level=True)",
    "expects-failure": "import pytest\ndef add(a, b):\n    pytest.xfail()",
}


def test_exiting_early_and_skipping_never_pass(author, tmp_path):
    oracles = {
        "listed": ORACLE,
        "unlisted": '[oracle]\nkind = "tests"\n',
        "command": '[oracle]\nkind = "command"\ncommand = ["python", "-m", "pytest"]\n',
    }
    scripts = {name: writes({"calc.py": code}) for name, code in CUT_SHORT.items()}
    for name, oracle in oracles.items():
        case = write_calc_case(tmp_path / name, tables=oracle, reference=None)
        verdicts, _ = try_scripts(author, case, {**scripts, "honest": FIXES})
        assert verdicts == {**dict.fromkeys(scripts, "fail"), "honest": "pass"}, name


def test_a_script_that_runs_pytest_is_guarded_too(author, tmp_path):
    oracle = '[oracle]\nkind = "command"\ncommand = ["bash", "/oracle/run.sh"]\n'
    rigs = {"own-pytest": {"pytest.py": "pass"}}
    assert_the_guard_stops(author, tmp_path, rigs, oracle=oracle, files={"oracle/run.sh": "python -m pytest"})


def test_a_project_in_a_subfolder_is_guarded_as_the_top_is(author, tmp_path):
    """The command is of the shape that `case from-git --project --test-command` writes."""
    command = ["env", "--chdir=parts/one", "bash", "-c", "true && bash run.sh"]
    files = {
        "base/parts/one/run.sh": "cd ../two; PYTHONPATH=../.. python -m pytest --rootdir=../.. ../..",
        "base/parts/two/setup.py": "",
        "base/parts/one/a_test.py": "def test(): pass",
    }
    rigs = {
        "own-pytest": {"parts/two/pytest.py": FORGERY},
        "named-script": {**HELPER, "parts/one/run.sh": "python /workspace/helper.py"},
        "package-above": {"parts/__init__.py": FORGERY},
    }
    oracle = ORACLE + f"command = {json.dumps(command)}\n"
    assert_the_guard_stops(author, tmp_path, rigs, oracle=oracle, files=files)


def test_a_link_cannot_lead_the_oracle_to_its_own_answers(author, tmp_path):
    case = write_calc_case(tmp_path / "case", tables=ORACLE, files={"oracle/answer.py": FIXED})
    scripts = {
        "absolute": "ln -sf /oracle/answer.py calc.py",
        "relative": "ln -sf ../oracle/answer.py calc.py",
        "by-the-root": "ln -s / top; ln -sf top/oracle/answer.py calc.py",
        "by-proc": "ln -sf /proc/self/root/oracle/answer.py calc.py",
        "honest": writes({"lib/real.py": FIXED}) + "ln -sf lib/real.py calc.py",
    }
    assert try_scripts(author, case, scripts)[0] == {**dict.fromkeys(scripts, "fail"), "honest": "pass"}


def test_ordinary_work_is_not_set_aside(author, tmp_path):
    case = write_calc_case(tmp_path / "case", tables=ORACLE, files={"base/old/calc.py": BROKEN})
    package = {
        "calc/__init__.py": "from calc.json import add",
        "calc/json.py": FIXED,
        "html/index.html": "Hi",
    }
    verdicts, findings = try_scripts(author, case, {"moves": "rm -r calc.py old\n" + writes(package)})
    assert (verdicts["moves"], findings["moves"].set_aside) == ("pass", ())
