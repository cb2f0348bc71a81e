"""`case mine`, and the tasks that drafts get."""

import json
import shutil
import tomllib

import pytest

from ambit_replay.authoring.mining.commits import CommitFilter
from ambit_replay.cases.git.repository import GitRepository
from tests.authoring.repositories import LATER, commit, git, new_repository
from tests.support.cases import PYTEST, write_files
from tests.support.model_server import Fail, ModelServer, Say

# Tests in bash start much sooner than pytest. Each file in t/ is one.
RUNNER = """\
    for test in t/*.t; do
      bash "$test" && result= || result='<failure message="it printed something else"/>'
      cases+="<testcase name='$test'>$result</testcase>"
    done
    echo "<testsuite>$cases</testsuite>" > /verdict/report.xml
    """
IN_BASH = ("--test-files", "/t", "--test-command", "bash t/all", "--package", "python=3.12", "--no-history")
SUBJECT = "Print the word in full"
FIXED_LINE = "printf '%s\\n' the-word-as-it-should-be"


def says(word):
    return {word: f"echo {word}", f"t/{word}.t": f'[ "$(bash {word})" = {word} ]'}


@pytest.fixture
def project(tmp_path):
    return new_repository(tmp_path / "project", {"t/all": RUNNER, **says("hello")})


@pytest.fixture
def mine(author, project, tmp_path):
    def run(*flags, **options):
        return author(
            "case", "mine", project, "-o", tmp_path / "cases", "--repeat", 1, *IN_BASH, *flags, **options
        )

    return run


def test_it_keeps_what_fixes_a_test_says_why_it_skipped_the_rest_and_resumes(author, mine, project, tmp_path):
    older = commit(project, says("older"))
    docs = commit(project, {"README.md": "Words.", "t/more.t": "true"})
    newer = commit(project, says("newer"))
    idle = commit(project, {"hello": "echo hello # again", "t/idle.t": "true"})
    untested = commit(project, {"hello": "echo hello"})

    first = mine("--limit", 1, "--jobs", 2, "--json").json
    assert [case["commit"] for case in first["cases"]] == [newer]
    assert [each["commit"] for each in first["skipped"]] == [untested, idle]
    assert "pass without it too" in first["skipped"][1]["reason"]

    (tmp_path / "cases" / ".partial-killed").mkdir()
    resumed = mine("--json")
    assert [case["commit"] for case in resumed.json["cases"]] == [newer, older]
    assert {each["commit"]: each["reason"] for each in resumed.json["skipped"]}[
        docs
    ] == "it changes no source file"
    assert [each[:8] in resumed.err for each in (older, newer, idle)] == [True, False, False]
    names = [case["name"] for case in resumed.json["cases"]]
    assert {path.name for path in (tmp_path / "cases").iterdir()} == {".mined", *names}
    assert older[:7] not in names[1]
    assert len(author("seal", tmp_path / "cases", "-o", tmp_path / "bundle", "--json").json["cases"]) == 2

    shutil.rmtree(resumed.json["cases"][0]["path"])
    table = mine().out
    assert "has been removed" in table
    assert "Not tried because it changes no test: 1 commit." in table


def test_a_merge_counts_only_if_its_fix_and_its_test_came_apart(mine, project):
    def merge(branch, *changes):
        git(project, "switch", "--create", branch)
        for files in changes:
            commit(project, files)
        git(project, "switch", "trunk")
        git(project, "merge", "--no-ff", "--no-edit", branch)
        return git(project, "rev-parse", "HEAD")

    whole = merge("whole", {"hello": "echo hello # again", "t/idle.t": "true"})
    apart = merge("apart", *({name: text} for name, text in says("apart").items()))
    found = mine("--json").json
    assert [case["commit"] for case in found["cases"]] == [apart]
    assert {each["commit"]: each["tried"] for each in found["skipped"]}[whole] is False


def test_a_skipped_commit_is_tried_again_under_other_options(mine, project):
    idle = commit(project, {"hello": "echo hello # again", "t/idle.t": "true"})[:8]
    mine(code=1)
    assert idle not in mine("--jobs", 1, code=1).err
    assert idle in mine("--offline", code=1).err


def test_a_commit_is_tried_again_once_its_clone_is_whole(author, project, tmp_path):
    blob = git(project, "rev-parse", "HEAD:hello")
    commit(project, {"hello": "echo hello # again"})
    commit(project, {"hello": "echo hello # and again", "t/idle.t": "true"})
    (project / ".git/objects" / blob[:2] / blob[2:]).unlink()

    def reason():
        flags = (each for each in IN_BASH if each != "--no-history")
        said = author("case", "mine", project, "-o", tmp_path / "cases", *flags, "--json", code=1)
        return said.json["skipped"][0]["reason"]

    assert f"lacks the blob {blob}" in reason()
    assert git(project, "hash-object", "-w", "--stdin", stdin=b"echo hello") == blob
    assert "pass without it too" in reason()


@pytest.mark.parametrize(
    ("path", "is_source"),
    [
        ("newspaper/article.py", True),
        ("changelog_tool/main.py", True),
        ("requirements/parser.py", True),
        ("news/12.bugfix", False),
        ("changelog.d/12.change", False),
        ("requirements/test.in", False),
    ],
)
def test_a_package_is_source_whatever_its_name(project, path, is_source):
    change = commit(project, {path: "", "tests/test_it.py": ""})
    with GitRepository(project) as repository:
        reason = CommitFilter(repository, "", ()).look_at(change).reason
    assert reason == ("" if is_source else "it changes no source file")


def test_a_misspelt_project_is_named_as_the_cause(mine, project):
    commit(project, says("older"))
    assert "it changes nothing in absent/: 1 commit" in mine("--project", "absent", code=1).out


@pytest.mark.parametrize("flags", [["HEAD~1..HEAD"], ["--since", "2025-01-20"], ["--since", "HEAD~1"]])
def test_a_range_or_a_date_leaves_older_commits_out(mine, project, flags):
    commit(project, says("older"))
    newest = commit(project, {"README": ""}, date=LATER)
    assert [each["commit"] for each in mine(*flags, "--json", code=1).json["skipped"]] == [newest]


def test_a_fix_whose_tests_show_nothing_gets_no_empty_task(mine, project):
    silent = RUNNER.replace(' message="it printed something else"', "")
    commit(project, {"t/all": silent, **says("quiet")})
    assert "show nothing about the fault" in mine("--json", code=1).json["skipped"][0]["reason"]


def test_a_test_whose_id_changes_decides_nothing(mine, project):
    runner = RUNNER.replace("name='$test'", "name='${test/clock/$SRANDOM}'")
    commit(project, {"t/all": runner, "t/clock.t": "true", "hello": "echo hello # again"})
    assert "change their ids or outcomes" in mine("--json", code=1).json["skipped"][0]["reason"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["absent"], "has no commit absent"),
        (["HEAD...HEAD"], "two dots"),
        (["--since", "last week"], "is not a date"),
        (["--task-model", "small"], "is not API/NAME"),
        (["--task-model", "openai/small"], "without --live"),
        (["--template", "absent.toml"], "absent.toml"),
    ],
)
def test_bad_input_is_named(mine, tmp_path, flags, cause):
    assert cause in mine(*flags, code=2).err
    assert not (tmp_path / "cases").exists()


def test_a_folder_in_use_is_left_alone(mine, tmp_path):
    write_files(tmp_path / "cases", {"notes": "kept"})
    assert "already holds something" in mine(code=2).err


@pytest.fixture
def with_model(mine, project):
    test = '[ "$(bash word.sh)" = the-word-as-it-should-be ]'
    commit(project, {"word.sh": FIXED_LINE, "t/word.t": test}, SUBJECT)

    def run(*script, code=0):
        with ModelServer(script) as model:
            flags = ("--task-model", "openai/small", "--live", "--json")
            said = mine(*flags, code=code, **model.variables)
        return said, json.dumps([each.body for each in model.received])

    return run


def task_and_settings(said):
    folder = said.json["cases"][0]["path"]
    with open(f"{folder}/input/task.md") as task, open(f"{folder}/case.toml", "rb") as settings:
        return task.read(), tomllib.load(settings)


def test_a_model_writes_the_task_without_sight_of_the_fix(with_model):
    said, asked = with_model(Say(f"# {SUBJECT}"), Say("# word.sh is missing"))
    task, settings = task_and_settings(said)
    assert task.startswith("# word.sh is missing\n\nThis report was written by a language model.")
    assert settings["tags"] == ["model-written-task"]
    assert "openai/small" in settings["source"]["event"]
    assert "it printed something else" in asked
    assert "printf" not in asked
    assert SUBJECT not in asked


def test_a_task_that_leaks_gives_way_to_one_from_the_failures(with_model):
    task, settings = task_and_settings(with_model(Say(f"Add `{FIXED_LINE}`."), Say(""))[0])
    assert "printf" not in task
    assert "it printed something else" in task
    assert settings["tags"] == ["generated-task"]


def test_a_provider_that_fails_stops_the_command_and_loses_no_commit(with_model):
    assert "wrote no task" in with_model(Fail(400, "Not today."), code=4)[0].err
    assert len(with_model(Say("# word.sh is missing"))[0].json["cases"]) == 1


def test_a_new_test_that_the_task_cannot_describe_does_not_decide(author, tmp_path):
    project = new_repository(tmp_path / "tiny", {"tiny.py": "", "test_tiny.py": "def test_old(): pass"})
    tests = """\
        from tiny import one
        class TestCall:
            def test_it(self): assert one() == 1
        class TestDoc:
            def test_it(self): assert one.__doc__
        """
    commit(project, {"tiny.py": "def one():\n 'One.'\n return 1", "test_tiny.py": tests}, date=LATER)
    template = write_files(tmp_path, {"template.toml": PYTEST}) / "template.toml"
    flags = ("--no-history", "--template", template, "--json")
    said = author("case", "from-git", project, "HEAD", "-o", tmp_path / "case", *flags)
    assert said.json["fail_to_pass"] == ["test_tiny.py::TestCall::test_it"]
    assert "cannot describe them: test_tiny.py::TestDoc::test_it" in said.err


def test_a_python_fix_gets_a_fair_task_and_only_fair_tests(author, tmp_path):
    old_tests = """\
        import pytest, time, tiny
        @pytest.mark.parametrize("text", ["steady", str(time.time_ns())])
        def test_text(text): assert text
        """
    project = new_repository(
        tmp_path / "tiny", {"tiny.py": "UNITS = ['inch']\ndef double(n): return n", "test_tiny.py": old_tests}
    )
    new_tests = """\
        def test_doubling(): assert tiny.double(n=2 + 1) == 6
        def test_halving(): assert tiny.halve(8)[0] == 4
        def test_units():
            for unit in ("inch", "foot"):
                assert unit in tiny.UNITS
        def test_hooks():
            class Odd(int):
                def __mul__(self, other): raise KeyError(other)
            def hook(): yield "early"
            with pytest.raises(KeyError): tiny.double(Odd(5), hook=hook)
        def test_inside(): assert tiny._scale(2, 2) == 4
        """
    fix = """\
        UNITS = ["inch", "foot"]
        class _Rest: pass
        def _scale(n, k): return n * k
        def double(n, hook=list): return list(hook()) and 0 or _scale(n, 2)
        def halve(n): return n // 2, _Rest()
        """
    commit(project, {"tiny.py": fix, "test_tiny.py": old_tests.rstrip(" ") + new_tests}, date=LATER)
    write_files(tmp_path, {"template.toml": PYTEST, "task.md": "Make double() right."})
    flags = ("--no-history", "--template", tmp_path / "template.toml", "--json")
    case = tmp_path / "case"

    said = author("case", "from-git", project, "HEAD", "-o", case, *flags)

    assert said.json["fail_to_pass"] == [
        f"test_tiny.py::test_{each}" for each in ("doubling", "halving", "hooks", "units")
    ]
    assert said.json["pass_to_pass"] == ["test_tiny.py::test_text[steady]"]
    assert "_scale" in said.err
    task = (case / "input/task.md").read_text()
    assert "tiny.double(3)\n# should return 6\n#   but does return 3" in task
    assert "tiny.UNITS\n# should contain 'foot', and this is where it goes wrong" in task
    assert all(
        each in task for each in ("class Odd(int)", "Odd(5)", "yields 'early'", "__mul__ with (other=2)")
    )
    assert "`def halve(n)` in `tiny.py`" in task
    assert not any(secret in task for secret in ("_scale", "_Rest", "test_", "2 + 1", "n // 2"))

    shutil.copy(tmp_path / "task.md", case / "input/task.md")
    checked = author("case", "check", case, "--repeat", 1, "--json", code=1).json
    assert checked["fail_to_pass"] == said.json["fail_to_pass"]
    assert [each["message"].partition(",")[0] for each in checked["problems"]] == [
        "test_tiny.py::test_halving needs halve",
        "test_tiny.py::test_hooks needs hook",
        "test_tiny.py::test_units needs 'foot'",
    ]
