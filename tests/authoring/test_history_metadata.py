"""The environment that a draft takes from each way of declaring a Python project."""

import textwrap
import tomllib

import pytest

from tests.authoring.repositories import LATER, commit, new_repository

TESTS = {"tests/test_it.py": "import json, yaml\nfrom dateutil import tz\n"}
WAYS = {
    "standard": {
        "pyproject.toml": """\
            [project]
            name = "it"
            dependencies = ["numpy>=1.2,<2", "tomli; python_version<'3.11'", "colorama; os_name=='nt'"]
            optional-dependencies = {yaml = ["PyYAML"], docs = ["furo"], dates = ["python-dateutil"]}
            [dependency-groups]
            test = ["pytest", "pytest-cov", "mypy", {include-group = "plugins"}]
            plugins = ["pytest-mock"]
            """
    },
    "poetry": {
        "pyproject.toml": """\
            [tool.poetry]
            name = "it"
            [tool.poetry.dependencies]
            python = "^3.9"
            numpy = "^1.2"
            tomli = {version = "*", python = "<3.11"}
            furo = {version = "*", optional = true}
            [tool.poetry.group.dev.dependencies]
            pytest-mock = "*"
            pyyaml = "*"
            python-dateutil = "*"
            black = "24.1"
            """
    },
    "setup.py": {
        "setup.py": """\
            raise SystemExit("never run")
            NEEDS = ["numpy>=1.2,<2"]
            setuptools.setup(name="it", install_requires=NEEDS + [], long_description=open("x").read(),
                extras_require={"test": ["pytest-mock", "it[all]"], "all": ["pyyaml", "python-dateutil"]})
            """
    },
    "setup.cfg and tox": {
        "setup.cfg": "[metadata]\nname = it\n[options]\ninstall_requires =\n  numpy>=1.2,<2\n",
        "tox.ini": "[testenv]\ndeps =\n  -r{toxinidir}/ci/a.txt\n  py27: mock\n  coverage\n",
        "ci/a.txt": b"\xef\xbb\xbfpytest-mock  # why\r\n-e .\r\n-r b.txt\r\n-r ../../outside.txt\r\n",
        "ci/b.txt": "pyyaml \\\n  --hash=sha256:00\npython-dateutil\n-r a.txt\n",
    },
    "requirements files": {
        "setup.py": "this is not Python",
        "requirements.txt": "numpy>=1.2,<2\n",
        "requirements-dev.txt": "pytest-mock\npyyaml\npython-dateutil\nsphinx\nbumpversion\n",
    },
}


@pytest.fixture
def settings_for(author, tmp_path):
    def draft(files, *flags, later=None):
        project = new_repository(tmp_path / "project", TESTS | files)
        commit(project, later or {"it.py": ""}, date=LATER)
        author("case", "from-git", project, "HEAD", "-o", tmp_path / "case", "--no-trial", *flags)
        return tomllib.loads((tmp_path / "case" / "case.toml").read_text())

    return draft


@pytest.mark.parametrize("way", WAYS)
def test_only_what_the_code_and_its_tests_need(settings_for, way):
    assert settings_for(WAYS[way])["environment"] == {
        "packages": ["python=3.12"],
        "pip": ["numpy<2,>=1.2", "pytest", "pytest-mock", "python-dateutil", "pyyaml"],
    }


@pytest.mark.parametrize(
    ("declared", "python"),
    [
        ('requires-python = "<3.11"', "3.10"),
        ('requires-python = ">=3.13"', "3.13"),
        ('classifiers = ["Programming Language :: Python :: 3.11"]', "3.11"),
        ('requires-python = 3\nclassifiers = 4\ndependencies = {a = 1}\nscripts = "x"', "3.12"),
    ],
)
def test_the_python_is_one_that_the_project_supports(settings_for, declared, python):
    environment = settings_for({"pyproject.toml": f"[project]\n{declared}"})["environment"]
    assert environment == {"packages": [f"python={python}", "pytest"]}


def test_the_authors_packages_replace_their_namesakes(settings_for):
    environment = settings_for(WAYS["standard"], "--package", "python=3.11", "--pip", "NumPy==2")[
        "environment"
    ]
    assert environment["packages"] == ["python=3.11"]
    assert [each for each in environment["pip"] if "numpy" in each.lower()] == ["NumPy==2"]


def test_what_the_candidate_sees_comes_from_the_base(settings_for, tmp_path):
    def pyproject(version, needs, option):
        text = f"""\
            [project]
            name = "it"
            version = "{version}"
            dependencies = {needs}
            [tool.pytest.ini_options]
            addopts = "--cov {option}"
            """
        return {"pyproject.toml": textwrap.dedent(text)}

    settings = settings_for(
        pyproject(1, ["attrs>=1"], "-ra"), later=pyproject(2, ["attrs>=9", "six>=9"], "-v")
    )

    assert settings["environment"]["pip"] == ["attrs>=1", "pytest", "six"]
    assert settings["variables"]["PYTEST_ADDOPTS"] == "-o addopts=-ra"
    assert "addopts=-v" in settings["oracle"]["command"]
    assert [path.name for path in (tmp_path / "case/input/installed").iterdir()] == ["it-1.dist-info"]


def test_a_link_to_the_hosts_files_is_not_read(author, tmp_path):
    (tmp_path / "private.txt").write_text("a-private-word\n")
    project = new_repository(tmp_path / "project", TESTS)
    (project / "requirements-test.txt").symlink_to(tmp_path / "private.txt")
    commit(project, {})
    commit(project, {"it.py": ""}, date=LATER)
    author("case", "from-git", project, "HEAD", "-o", tmp_path / "case", "--no-trial")
    assert "a-private-word" not in (tmp_path / "case" / "case.toml").read_text()


def test_a_tool_that_a_warning_filter_names_is_needed(settings_for):
    pyproject = """\
        project = {name = "it", optional-dependencies.tests = ["pytest-cov"]}
        tool.pytest.ini_options.filterwarnings = ["error", "ignore::coverage.exceptions.CoverageWarning"]
        """
    assert settings_for({"pyproject.toml": pyproject})["environment"]["pip"] == ["pytest", "pytest-cov"]
