"""The environment that a draft gives each kind of project."""

import tomllib
from datetime import datetime

import pytest

from ambit_replay import DraftChoices, case_from_git
from ambit_replay.authoring.history.projects.missing import with_missing
from ambit_replay.authoring.history.projects.requirements import choose_python
from ambit_replay.authoring.history.projects.setup import Setup
from ambit_replay.context import CommandContext
from tests.authoring.repositories import LATER, commit, git, new_repository
from tests.support.cases import CUTOFF
from tests.support.controls import write_control

SETUP = "from setuptools import Extension, setup\nsetup(name='it', {})\n"
HATCHLING = 'build-system = {requires = ["hatchling"], build-backend = "hatchling.build"}\n'
CODE = {"it.py": "LEGS = 3\n", "tests/test_it.py": "def test_nothing(): pass\n"}
FIX = {"it.py": "LEGS = 4\n", "tests/test_legs.py": "import it\ndef test_legs(): assert it.LEGS == 4\n"}


@pytest.fixture
def case(tmp_path):
    return tmp_path / "case"


@pytest.fixture
def draft(author, tmp_path, case):
    """Draft the second of two commits. Return what was said, and the case.toml."""

    def run(files, fix, *flags, date=CUTOFF, tag=None):
        project = new_repository(tmp_path / "project", {})
        if tag:
            git(project, "tag", tag)
        commit(project, files, date=date)
        commit(project, fix, date=LATER)
        said = author("case", "from-git", project, "HEAD", "-o", case, "--no-history", "--json", *flags)
        return said, tomllib.loads((case / "case.toml").read_text())

    return run


def test_the_back_end_gives_what_setup_py_computes_and_other_lists_give_only_names(draft, case):
    arguments = """version="1.%d" % 4, py_modules=["it"], package_dir={"": "code"},
        install_requires=["six>=1.%d" % 10, "colorama; os_name=='nt'"],
        extras_require={"test": ["pytest-mock", "mypy", "it[dates]"], "dates": ["pytz"], "docs": ["furo"]}"""
    files = {
        "setup.py": SETUP.format(arguments),
        "code/it.py": "",
        "requirements/tests-oldest.txt": b"\xef\xbb\xbfsix==1.0\r\nPyYAML==3.1\r\nbumpversion\r\n",
        "tests/test_it.py": "import json, it, yaml\n",
    }
    _, settings = draft(files, {"code/it.py": "1"}, "--no-trial")
    assert settings["environment"] == {
        "packages": ["python=3.12"],
        "packages_as_of": "2025-01-01T00:00:00Z",
        "pip": ["pytest", "pytest-mock", "pytz", "pyyaml", "six>=1.10"],
    }
    assert settings["variables"]["PYTHONPATH"] == "/workspace/code:/input/installed"
    assert (case / "input/installed/it-1.4.dist-info/METADATA").exists()


def test_a_commit_does_not_get_the_version_of_a_later_one(author, tmp_path):
    arguments = 'version=open("code/it.py").read().split()[-1], py_modules=["it"], package_dir={"": "code"}'
    files = {"setup.py": SETUP.format(arguments), "tests/test_it.py": ""}
    project = new_repository(tmp_path / "project", files | {"code/it.py": "__version__ = 1.0"})
    commit(project, {"code/it.py": "__version__ = 2.0"})
    commit(project, {"code/it.py": "__version__ = 3.0"})
    for fix, version in (("HEAD", "2.0"), ("HEAD~1", "1.0")):
        case = tmp_path / version
        case_from_git(project, fix, case, choices=DraftChoices(trial=False), options=author.options())
        assert [path.name for path in (case / "input/installed").iterdir()] == [f"it-{version}.dist-info"]


def test_what_the_candidate_sees_comes_from_the_base(draft, case):
    def pyproject(version, needs, option):
        return {
            "pyproject.toml": HATCHLING
            + f"project = {{name='it', version='{version}', dependencies={needs}}}\n"
            "dependency-groups = {test = [{include-group = 'more'}], more = ['pytest-mock', 'pytest-cov']}\n"
            f"tool.pytest.ini_options.addopts = '--cov {option}'\n"
        }

    fix = pyproject(2, ["attrs>=9", "six>=9"], "-v") | {"it.py": "import six\n"}
    said, settings = draft(CODE | pyproject(1, ["attrs>=1"], "-ra"), fix, "--no-trial", "--pip", "Pytest==8")

    assert settings["environment"]["pip"] == ["attrs>=1", "pytest-mock", "six", "Pytest==8"]
    assert "Only the fix declares six" in said.err
    assert settings["variables"]["PYTEST_ADDOPTS"] == "-o addopts=-ra"
    assert "addopts=-v" in settings["oracle"]["command"]
    assert [path.name for path in (case / "input/installed").iterdir()] == ["it-1.dist-info"]


def test_a_back_end_that_fails_is_quoted_and_runs_nothing_on_the_host(draft, tmp_path):
    (tmp_path / "private").write_text("")
    setup = f"import os\nraise SystemExit('sees the host: %s' % os.path.exists('{tmp_path}/private'))"
    said, settings = draft(CODE | {"setup.py": setup, "requirements.txt": "six>=1\n"}, FIX, "--no-trial")
    assert "build back end failed" in said.err
    assert "sees the host: False" in said.err
    assert settings["environment"]["pip"] == ["pytest", "six>=1"]


def test_an_old_setup_py_is_the_main_script_and_gets_a_module_that_it_names_in_its_own_words(draft, case):
    asks = "from importlib.util import find_spec\nassert find_spec('six'), 'Please install Six first'\n"
    asks += "import __main__\nassert __main__.__file__.endswith('setup.py')\n"
    draft(CODE | {"setup.py": asks + SETUP.format('version="7", py_modules=["it"]')}, FIX, "--no-trial")
    assert (case / "input/installed/it-7.dist-info").is_dir()


def test_a_back_end_gets_a_requirement_that_setuptools_could_not_fetch(draft, case):
    said = "Could not find suitable distribution for Requirement.parse('attrs>=17')"
    asks = f"import glob, sys\nif not glob.glob(sys.prefix + '/lib/*/*/attrs-*'): sys.exit({said!r})\n"
    draft(CODE | {"setup.py": asks + SETUP.format('version="7", py_modules=["it"]')}, FIX, "--no-trial")
    assert (case / "input/installed/it-7.dist-info").is_dir()


def test_a_link_to_the_hosts_files_is_not_read(author, tmp_path, case):
    (tmp_path / "private.txt").write_text("a-private-word\n")
    project = new_repository(tmp_path / "project", CODE)
    (project / "requirements.txt").symlink_to(tmp_path / "private.txt")
    commit(project, {})
    commit(project, FIX, date=LATER)
    author("case", "from-git", project, "HEAD", "-o", case, "--no-trial")
    assert "a-private-word" not in (case / "case.toml").read_text()


def test_a_tool_that_a_warning_filter_names_is_needed(draft):
    files = {
        "tox.ini": "[testenv]\ndeps = coverage\n[pytest]\nfilterwarnings = ignore::coverage.exceptions.A\n"
    }
    assert draft(CODE | files, FIX, "--no-trial")[1]["environment"]["pip"] == ["coverage", "pytest"]


@pytest.mark.parametrize(
    ("requires", "classifiers", "python"),
    [
        ("<3.11", [], "3.10"),
        (">=3.13", [], "3.13"),
        ("", ["Programming Language :: Python :: 3.11"], "3.11"),
        ("3", [], "3.12"),
    ],
)
def test_the_python_is_one_that_the_project_supports(requires, classifiers, python):
    assert choose_python(requires, classifiers, datetime.fromisoformat(CUTOFF)) == python


@pytest.mark.parametrize(
    ("output", "added"),
    [
        ("ModuleNotFoundError: No module named 'yaml.loader'", {"pip": ["pyyaml"]}),
        ("E   fixture 'mocker' not found", {"pip": ["pytest-mock"]}),
        ("run.sh: line 1: jq: command not found", {"tools": ["jq"]}),
        ("No module named 'it.new'; No module named 'winreg'; No module named 'cPickle'", None),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'jq'", None),
    ],
)
def test_only_what_is_someone_elses_and_missing_is_added(author, output, added):
    python = {"packages": ["python=3.12"]}
    setup = Setup(dict(python), cutoff=datetime.fromisoformat(CUTOFF), own_modules=frozenset(["it"]))
    with CommandContext(author.options()) as context:
        fuller = with_missing(setup, output, context.runtime)
        assert (fuller and fuller.environment) == (added and python | added)
        assert fuller is None or with_missing(fuller, output, context.runtime) is None


def test_tests_that_miss_a_translation_run_after_it_is_compiled(author):
    setup = Setup(command=["pytest"], cutoff=datetime.fromisoformat(CUTOFF))
    with CommandContext(author.options()) as context:
        fuller = with_missing(setup, "Generate the .mo files first", context.runtime)
        assert with_missing(fuller, "No translation file found", context.runtime) is None
    assert (fuller.environment, fuller.command) == ({"tools": ["gettext"]}, [*fuller.wrapper, "pytest"])
    assert "msgfmt" in fuller.wrapper[2]


@pytest.mark.long
def test_a_missing_module_and_a_missing_program_are_added_and_named(draft):
    test = "import it, six, subprocess\ndef test(): assert it.LEGS == 4 and subprocess.run(['jq', '-V'])\n"
    said, settings = draft(CODE, FIX | {"tests/test_legs.py": test})
    assert said.json["fail_to_pass"] == ["tests/test_legs.py::test"]
    assert (settings["environment"]["pip"], settings["environment"]["tools"]) == (["pytest", "six"], ["jq"])
    assert "Added six" in said.err
    assert "Added jq" in said.err


@pytest.mark.long
def test_the_version_follows_the_tag_that_the_base_reaches(draft):
    files = {
        "pyproject.toml": 'project = {name = "it", dynamic = ["version"]}\n'
        'tool.setuptools_scm.version_file = "it/_version.py"',
        "it/__init__.py": "from it._version import version_tuple\nassert version_tuple[:3] == (2, 5, 1)",
    }
    fix = {"it/new.py": "", "tests/test_new.py": "def test(): import it.new"}
    assert draft(files, fix, tag="v2.5.0")[0].json["fail_to_pass"] == ["tests/test_new.py::test"]


@pytest.mark.long
@pytest.mark.parametrize("date", [CUTOFF, "2018-03-01T00:00:00Z"])
def test_an_extension_is_built_again_after_a_change_to_its_header(author, draft, case, date):
    files = {
        "setup.py": SETUP.format(
            'version="1", ext_modules=[Extension("it", ["it.c"], optional=True)], '
            'libraries=[("static", {"sources": ["static.c"]})]'
        ),
        "static.c": "int unused;\n",
        "legs.h": "#define LEGS 3\n",
        "it.c": """\
            #include <Python.h>
            #include "legs.h"
            static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "it"};
            PyMODINIT_FUNC PyInit_it(void) {
                PyObject *module = PyModule_Create(&definition);
                PyModule_AddIntMacro(module, LEGS);
                return module;
            }
            """,
        "tests/test_it.py": "def test_loads(): import it\n",
    }
    fix = {"legs.h": "#define LEGS 4\n", "tests/test_legs.py": FIX["tests/test_legs.py"]}
    said, _ = draft(files, fix, date=date)
    assert said.json["fail_to_pass"] == ["tests/test_legs.py::test_legs"]
    assert said.json["pass_to_pass"] == ["tests/test_it.py::test_loads"]
    write_control(case, "other", "echo '#define LEGS (2 + 2)' > legs.h; rebuild-extensions", "pass")
    write_control(case, "broken", "echo '#error no' > legs.h", "fail")
    assert author("case", "check", case, "--repeat", 1, "--json").json["ok"]


@pytest.mark.long
@pytest.mark.parametrize("date", ["2015-03-01T00:00:00Z", "2017-10-01T00:00:00Z"])
def test_an_old_commit_gets_a_dependency_of_its_time_that_has_no_wheel(draft, date):
    files = {"setup.py": SETUP.format('py_modules=["it"], install_requires=["docopt"]')}
    said, _ = draft(CODE | files, FIX | {"it.py": "import docopt\nLEGS = 4\n"}, date=date)
    assert said.json["fail_to_pass"] == ["tests/test_legs.py::test_legs"]


@pytest.mark.long
def test_a_rust_project_runs_offline_with_crates_of_its_time(draft):
    manifest = '[package]\nname = "it"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\nitoa = "1"\n'
    old = """\
        #[test] fn itoa_is_old() { assert!(std::path::Path::new(CRATE).exists()) }
        const CRATE: &str = concat!(env!("CARGO_HOME"), "/vendor/itoa-1.0.14");
        #[test] #[ignore] fn ignored() {}
        """
    files = {"Cargo.toml": manifest, "src/lib.rs": "", "tests/old.rs": old}
    fix = {
        "src/lib.rs": "pub fn legs() -> String { itoa::Buffer::new().format(4).into() }",
        "tests/new.rs": '#[test] fn legs() { assert_eq!(it::legs(), "4") }',
    }
    said, _ = draft(files, fix)
    assert said.json["fail_to_pass"] == ["tests/new.rs::legs"]
    assert said.json["pass_to_pass"] == ["tests/old.rs::itoa_is_old"]


@pytest.mark.long
def test_a_node_project_runs_with_its_built_in_runner(draft):
    def test(name, check):
        return f"require('node:test')('{name}', () => require('assert')(require('..').legs {check}));"

    files = {
        "package.json": '{"devDependencies": {"eslint": "9"}}',
        "index.js": "exports.legs = 3;",
        "test/old.js": test("has legs", "> 0") + "setInterval(() => 'never ends', 1000);",
    }
    said, _ = draft(files, {"index.js": "exports.legs = 4;", "test/new.js": test("has four", "== 4")})
    assert (said.json["fail_to_pass"], said.json["pass_to_pass"]) == (["test::has four"], ["test::has legs"])
