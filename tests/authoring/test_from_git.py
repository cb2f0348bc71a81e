"""`case from-git`, as an author uses it."""

import os
import tomllib

import pytest

from tests.authoring.repositories import LATER, all_bytes, commit, git, new_repository, packed_base
from tests.support.cases import PYTEST, write_files
from tests.support.controls import write_control

MESSAGE = "Stop double() from adding two"
PROJECT = {
    "pyproject.toml": """\
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "sums"
        version = "1.0"
        optional-dependencies.dev = ["pytest", "pytest-cov", "ruff"]
        scripts.sums = "sums:main"
        entry-points."sums.operations".double = "sums:double"
        [tool.pytest.ini_options]
        addopts = "-x --cov sums --strict-markers"
        """,
    "src/sums/__init__.py": "def double(n): return n + 2\ndef main(): print(double(2))\n",
    "tests/conftest.py": "import pytest\n@pytest.fixture\ndef two(): return 2\n",
    "tests/test_installed.py": """\
        import importlib.metadata, subprocess
        def test_version(): assert importlib.metadata.version("sums") == "1.0"
        def test_entry_point():
            assert importlib.metadata.entry_points(group="sums.operations")["double"].load()
        def test_script(): assert subprocess.check_output(["sums"]) == b"4\\n"
        """,
    "tests/test_sums.py": "from sums import double\ndef test_two(two): assert double(two) == 4\n",
}
FIX = {
    "src/sums/__init__.py": "def double(n): return n * 2\ndef main(): print(double(2))\n",
    "tests/test_sums.py": PROJECT["tests/test_sums.py"] + "def test_three(): assert double(3) == 6\n",
    "CHANGELOG": MESSAGE,
}


@pytest.fixture
def project(tmp_path):
    folder = new_repository(tmp_path / "project", PROJECT)
    commit(folder, FIX, MESSAGE, LATER)
    return folder


@pytest.fixture
def draft(author, tmp_path):
    """With no history, the draft's environment is the one that all the tests share."""

    def run(repository, fix, *flags, code=0):
        return author(
            "case", "from-git", repository, fix, "-o", tmp_path / "case", "--no-history", *flags, code=code
        )

    return run


def settings_of(case):
    return tomllib.loads((case / "case.toml").read_text())


def test_a_draft_passes_its_check_unedited_and_holds_no_trace_of_the_fix(author, project, tmp_path):
    case = tmp_path / "case"
    said = author("case", "from-git", project, "HEAD", "-o", case)
    assert "placeholder" not in said.err
    assert "should return 6" in (case / "input/task.md").read_text()
    assert settings_of(case)["source"]["evidence_class"] == "commit-date"
    write_control(case, "other", "echo 'def double(n): return n + n' >> src/sums/__init__.py", "pass")

    checked = author("case", "check", case, "--repeat", 1, "--json").json

    assert checked["ok"]
    assert checked["notes"] == []
    assert checked["fail_to_pass"] == ["tests/test_sums.py::test_three"]
    assert len(checked["pass_to_pass"]) == 4
    seen = all_bytes(packed_base(author, case, tmp_path / "base")) + all_bytes(case / "input")
    for secret in (MESSAGE, git(project, "rev-parse", "--short", "HEAD"), "test_three", "n * 2"):
        assert secret.encode() not in seen


def test_a_core_case_cannot_be_sealed_with_a_placeholder(author, draft, project, tmp_path):
    assert "is a placeholder" in draft(project, "HEAD", "--no-trial").err
    assert "still a placeholder" in author("seal", tmp_path / "case", "-o", tmp_path / "bundle", code=2).err


def test_a_given_task_gains_the_public_names_and_a_private_one_refuses_the_fix(draft, project, tmp_path):
    def add(name):
        code = FIX["src/sums/__init__.py"] + f"def {name}(n, k): return n * k\n"
        test = f"import sums\ndef test(): assert sums.{name}(2, 3) == 6\n"
        commit(project, {"src/sums/__init__.py": code, "tests/test_new.py": test}, date=LATER)

    task = write_files(tmp_path, {"task.md": "Multiply.\n"}) / "task.md"
    add("_times")
    assert (
        "a private name that only the fix has: _times" in draft(project, "HEAD", "--task", task, code=2).err
    )
    add("times")
    draft(project, "HEAD", "--task", task)
    written = (tmp_path / "case/input/task.md").read_text()
    assert written.startswith("Multiply.\n")
    assert "`def times(n, k)`" in written


def test_a_candidate_can_use_git_and_pytest(author, project, tmp_path, sandbox_name):
    case = tmp_path / "case"
    author("case", "from-git", project, "HEAD", "-o", case, "--no-trial")
    script = """\
        set -e
        [ "$(git log --all --format=%s)" = Start ]
        [ -z "$(git status --short)" ]
        git commit --allow-empty --message mine
        echo | $(git var GIT_PAGER)
        pytest
        """
    author.in_new_process("case", "shell", case, "--sandbox", sandbox_name, "--", "bash", "-c", script)


def test_the_reference_makes_every_kind_of_change(draft, tmp_path):
    odd = os.fsdecode(b"-odd \n\xe9")
    before = {
        "gone/a": "",
        odd: "",
        "file": "",
        "folder/a": "",
        "run": "",
        "tests/test_old.py": "def test(): pass",
    }
    project = new_repository(tmp_path / "project", PROJECT | before)
    git(project, "rm", "-r", "--", "gone", odd, "file", "folder", "tests/test_old.py")
    (project / "run").chmod(0o755)
    (project / "link").symlink_to("file")
    test = """\
        import os, pytest
        @pytest.mark.later
        def test_files():
            assert not os.path.exists("gone") and not os.path.exists(b"-odd \\n\\xe9")
            assert os.path.isfile("file/a") and os.path.isfile("folder") and os.readlink("link") == "file"
            assert os.access("run", os.X_OK) and open(b"\\xff", "rb").read() == b"\\0\\r\\n"
        """
    marked = PROJECT["pyproject.toml"] + 'markers = ["later"]\n'
    after = {"file/a": "", "folder": "", os.fsdecode(b"\xff"): b"\0\r\n", "pyproject.toml": marked}
    commit(project, {**after, "tests/test_files.py": test}, date=LATER)

    drafted = draft(project, "HEAD", "--json").json

    assert drafted["fail_to_pass"] == ["tests/test_files.py::test_files"]
    assert "tests/test_old.py::test" not in drafted["pass_to_pass"]


def test_one_project_of_a_monorepo_over_a_range_of_commits(draft, tmp_path):
    def inside(files):
        return {f"packages/sums/{name}": content for name, content in files.items()}

    needing = PROJECT["pyproject.toml"].replace(
        'version = "1.0"', 'version = "1.0"\n        dependencies = ["two"]'
    )
    sibling = {"packages/two/pyproject.toml": '[project]\nname = "two"', "packages/two/two.py": "TWO = 2"}
    uses_it = {"tests/test_sibling.py": "import os, two\ndef test(): assert os.path.isdir('src')"}
    project = new_repository(
        tmp_path / "all", inside(PROJECT | uses_it | {"pyproject.toml": needing}) | sibling
    )
    commit(project, inside({"tests/test_sums.py": FIX["tests/test_sums.py"]}), date=LATER)
    commit(project, inside(FIX) | {"packages/two/two.py": "TWO = 2  # the-siblings-future"}, date=LATER)

    said = draft(project, "HEAD~2..HEAD", "--project", "packages/sums/", "--json")

    assert said.json["fail_to_pass"] == ["packages/sums/tests/test_sums.py::test_three"]
    assert "packages/sums/tests/test_sibling.py::test" in said.json["pass_to_pass"]
    assert "packages/two/two.py" in said.err
    assert b"the-siblings-future" not in all_bytes(tmp_path / "case")


def test_another_language_with_a_command_of_its_own(draft, tmp_path):
    runner = """\
        for test in t/*.t; do
          bash "$test" && result= || result='<failure/>'
          cases+="<testcase name='$test'>$result</testcase>"
        done
        echo "<testsuite>$cases</testsuite>" > /verdict/report.xml
        """
    project = new_repository(
        tmp_path / "project", {"greet": "echo helo", "t/all": runner, "t/a.t": "bash greet"}
    )
    commit(project, {"greet": "echo hello", "t/b.t": '[ "$(bash greet)" = hello ]'}, date=LATER)
    assert "it has no tests" in draft(project, "HEAD", code=2).err
    assert "--test-command" in draft(project, "HEAD", "--test-files", "/t", code=2).err

    flags = ("--test-files", "/t", "--test-command", "bash t/all", "--package", "python=3.12", "--json")
    drafted = draft(project, "HEAD", *flags).json

    assert (drafted["fail_to_pass"], drafted["pass_to_pass"]) == (["t/b.t"], ["t/a.t"])
    assert "/t" in settings_of(tmp_path / "case")["oracle"]["protected"]


def test_a_template_a_task_and_a_choice_of_tests(draft, project, tmp_path):
    template = f'name = "old"\nexposure = "public"\n{PYTEST}[variables]\nMINE = "1"\n[oracle]\nseconds = 77\n'
    task = f"Doubling is wrong.\r\n{MESSAGE}\r\n"
    write_files(tmp_path, {"template.toml": template, "task.md": task.encode("utf-16")})
    flags = ("--template", tmp_path / "template.toml", "--task", tmp_path / "task.md")

    said = draft(project, "HEAD", *flags, "--test", "tests/test_sums.py", "--json")

    settings = settings_of(tmp_path / "case")
    assert (settings["name"], settings["exposure"], settings["oracle"]["seconds"]) == ("case", "public", 77)
    assert {"MINE", "PYTHONPATH"} <= settings["variables"].keys()
    assert said.json["pass_to_pass"] == ["tests/test_sums.py::test_two"]
    assert (tmp_path / "case/input/task.md").read_bytes() == task.replace("\r", "").encode()
    assert "comes from the fix" in said.err
    assert "placeholder" not in said.err


def test_the_base_of_a_merge_is_its_first_parent(draft, project, tmp_path):
    git(project, "switch", "--create", "release", "HEAD~1")
    base = commit(project, {"README": "meanwhile"})
    git(project, "merge", "--no-edit", "trunk", date=LATER)
    git(project, "tag", "--annotate", "--message=released", "v2")
    assert "first parent" in draft(project, "v2", "--no-trial").err
    assert settings_of(tmp_path / "case")["base"] == {"git": "../project", "commit": base, "history": False}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"README": "words"}, "The 5 that pass with it pass without it too"),
        ({"tests/test_more.py": "def test(): pass"}, "it changes nothing but tests"),
        ({"README": "", "tests/conftest.py": "import _absent"}, "No module named '_absent'"),
    ],
)
def test_an_unusable_commit_is_refused_and_leaves_nothing(draft, project, tmp_path, change, reason):
    commit(project, change)
    assert reason in draft(project, "HEAD", code=2).err
    assert not (tmp_path / "case").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["project", "HEAD~1"], "root commit"),
        (["project", "absent"], "has no commit absent"),
        (["project", "HEAD:CHANGELOG"], "has no commit"),
        (["project", "HEAD..HEAD~1"], "does not descend from"),
        (["project", "HEAD~1...HEAD"], "two dots"),
        (["project", "HEAD", "--project", "../project"], "has no folder"),
        (["project", "HEAD", "--cutoff", LATER], "is not between the base"),
        (["project", "HEAD", "--cutoff", "2025-01-20"], "with a zone"),
        (["project", "HEAD", "--task", "absent.md"], "absent.md cannot be read"),
        (["project", "HEAD", "--template", "typo.toml"], "Did you mean `exposure`"),
        (["project", "HEAD", "--pip=-e ."], "cannot be locked"),
        (["project/src", "HEAD"], "--project"),
        (["absent", "HEAD"], "There is no repository"),
        (["typo.toml", "HEAD"], "cannot be cloned"),
        (["shallow", "HEAD"], "--deepen"),
        (["https://me:hunter2@localhost/project", "HEAD", "--offline"], "holds a credential"),
    ],
)
def test_bad_input_is_named(draft, project, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(write_files(tmp_path, {"typo.toml": 'exposur = "public"'}))
    git(tmp_path, "clone", "--depth=1", project.as_uri(), "shallow")
    said = draft(*arguments, code=2)
    assert cause in said.err
    assert "hunter2" not in said.err
    assert not (tmp_path / "case").exists()


def test_a_folder_in_use_is_left_alone(draft, project, tmp_path):
    write_files(tmp_path / "case", {"mine": "kept"})
    draft(project, "HEAD", code=2)
    assert os.listdir(tmp_path / "case") == ["mine"]
