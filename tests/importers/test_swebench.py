"""`import swebench`, on a small project whose history goes on past the base."""

import codecs
import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import tomli
import tomli_w

from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.authoring.importers import peers
from ambit_replay.authoring.importers.swebench import commands
from ambit_replay.authoring.importers.swebench.optional_packages import optional_packages
from ambit_replay.authoring.importers.swebench.rows import Instance
from ambit_replay.cases.definition import draft_case
from ambit_replay.cases.folder import CaseFolder
from ambit_replay.context import CommandContext
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import archive_entries, tree_digest
from ambit_replay.store.trees.entries import walk, write_entries
from tests.support.cases import CUTOFF, candidate_flags, write_files
from tests.support.programs import require_program

SUCCESS, FAILURE = "valid_task_success", "valid_task_failure"
TESTS = """\
    import os, unittest, pytest
    from shout import shout

    @pytest.mark.parametrize("text", ["a b", "a c.d"])
    def test_loud(text):
        assert shout(text) == text.upper()

    def test_layout():
        assert not os.path.exists("legacy") and os.access("run.sh", os.X_OK)
        assert open("data.bin", "rb").read() == bytes(range(256))

    @pytest.mark.xfail
    def test_known():
        assert False

    def test_unlisted():
        assert False

    class Cases(unittest.TestCase):
        def test_empty(self):
            "Nothing stays nothing."
            self.assertEqual(shout(""), "")

        def test_each(self):
            for text in "1a":
                with self.subTest(text):
                    self.assertEqual(shout(text), text.upper())
    """


def git(folder, *arguments, date="2025-01-10T12:00:00+0000"):
    people = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date, "GIT_CONFIG_GLOBAL": os.devnull}
    command = [require_program("git"), "-C", folder, *arguments]
    return subprocess.check_output(command, env={**os.environ, **people, **dates}).decode()


def commit(folder, files, **when):
    git(write_files(folder, files), "add", "-A")
    git(folder, "commit", "-qm", "A change", **when)
    return git(folder, "rev-parse", "HEAD").strip()


@dataclass
class Project:
    clone: Path
    row: dict
    earlier: str

    def save(self, path, *changes):
        path.write_text("".join(json.dumps(self.row | each) + "\n" for each in changes or [{}]))
        return path


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    clone = tmp_path_factory.mktemp("repos") / "example__shout"
    clone.mkdir()
    git(clone, "init", "-q")
    earlier = commit(
        clone, {"shout.py": "def shout(text):\n    return text\n", "legacy/old.txt": "", "run.sh": ""}
    )
    base = commit(clone, {"README": "Shouts.\n"})
    git(clone, "rm", "-q", "legacy/old.txt")
    (clone / "run.sh").chmod(0o755)
    mended = {"shout.py": "def shout(text):\n    return text.upper()\n", "data.bin": bytes(range(256))}
    # The fix is dated before its parent, in another zone, and tagged.
    fix = commit(clone, mended, date="2025-01-02T03:00:00+0900")
    git(clone, "tag", "-am", "Early", "v0", date="2025-01-02T03:00:00+0900")
    tested = commit(clone, {"tests/test_shout.py": TESTS, "tests/__init__.py": ""})
    test = "tests/test_shout.py::"
    row = {
        "instance_id": "example__shout-7",
        "repo": "example/shout",
        "base_commit": base,
        "problem_statement": "shout() is too quiet, café.\r\n",
        "hints_text": "a-hint-from-later",
        "created_at": CUTOFF,
        "patch": git(clone, "diff", "--binary", base, fix),
        "test_patch": git(clone, "diff", fix, tested),
        "FAIL_TO_PASS": json.dumps([test + "test_loud[a", test + "test_layout"]),
        "PASS_TO_PASS": [test + "Cases::test_empty", test + "test_known", "[100%]"],
    }
    return Project(clone, row, earlier)


@pytest.fixture
def convert(author, project, tmp_path):
    def run(source, *flags, to="cases", code=0, trial=False):
        flags += () if trial else ("--no-trial",)
        arguments = ("-o", tmp_path / to, "--repos", project.clone.parent, "--json", *flags)
        return author("import", "swebench", source, *arguments, code=code).json

    return run


def states_of(author, tmp_path, *flags):
    said = author("run", tmp_path / "cases", *flags, "-o", tmp_path / "result", "--json", code=None)
    return {(run["case"], run["candidate"]): run["state"] for run in said.json["runs"]}


def test_a_classic_row_passes_its_check(author, convert, project, tmp_path):
    (case,) = convert(project.save(tmp_path / "rows.jsonl"), trial=True)["cases"]
    assert not any("gold patch" in each for each in case["lost"])
    report = author("case", "check", case["path"], "--repeat", 1, "--json").json
    assert report["ok"]
    assert sorted(report["fail_to_pass"]) == sorted(json.loads(project.row["FAIL_TO_PASS"]))


def test_the_candidate_gets_the_bases_history_and_nothing_else(author, convert, project, tmp_path):
    (case,) = convert(project.save(tmp_path / "rows.jsonl"))["cases"]
    blobs, seen = Blobs(tmp_path / "blobs"), tmp_path / "seen"
    with CommandContext(author.options()) as context:
        draft = draft_case(CaseFolder.read(Path(case["path"])), blobs, context.runtime)
    for name, archive in (("base", draft.base), ("input", draft.input)):
        write_entries(archive_entries(archive, blobs, name), seen / name)
    exported = git(seen / "base", "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
    reachable = git(project.clone, "rev-list", "--objects", "--no-object-names", project.row["base_commit"])
    assert sorted(exported) == sorted(reachable.split())
    assert git(seen / "base", "tag") == ""
    visible = b"".join(path.read_bytes() for path in seen.rglob("*") if path.is_file())
    visible += draft.definition.to_bytes()
    assert [word for word in (b"a-hint", b"shout-7", b"test_loud", b".upper()") if word in visible] == []


def test_predictions_run_as_a_candidate_and_the_empty_ones_fail(author, convert, project, tmp_path):
    gold = project.row["patch"]
    patches = {
        "right": gold.replace("@@ -1,2 +1,2 @@", "@@ -1,9 +1,7 @@"),
        "same-text": gold.replace("text.upper()", "text.upper() if 'b' in text else text"),
        "empty": None,
        "prose": "I could not find the bug.",
    }
    rows = [{"instance_id": name, "problem_statement": name} for name in (*patches, "missing")]
    rows[1] |= {"problem_statement": "right", "base_commit": project.earlier}
    source = project.save(tmp_path / "rows.jsonl", *rows)
    by_id = {
        name: {"model_name_or_path": "lab/model", "model_patch": patch} for name, patch in patches.items()
    }
    (tmp_path / "preds.json").write_text(json.dumps(by_id | {"other": {"model_patch": ""}}))
    convert(source)
    report = convert(source, "--predictions", tmp_path / "preds.json", to="model")
    listed = [list(report[key]) for key in ("applied", "inexact", "empty", "missing", "rejected", "unknown")]
    assert listed == [["right", "same-text"], ["right"], ["empty"], ["missing"], ["prose"], ["other"]]
    states = states_of(author, tmp_path, "--candidate", tmp_path / "model")
    failed = dict.fromkeys(["same-text", "empty", "prose", "missing"], FAILURE)
    assert {case: state for (case, _), state in states.items()} == {"right": SUCCESS, **failed}


def test_unittest_names_are_judged_and_a_printed_pass_is_not(author, convert, project, tmp_path):
    script = "export WORD=1\nmake\n: '>>>>> Start Test Output'\npython -m unittest tests.test_shout\n"
    row = {
        "eval_script": script + ": '>>>>> End Test Output'\n",
        "FAIL_TO_PASS": ["test_each (tests.test_shout.Cases)"],
        "PASS_TO_PASS": "['Nothing stays nothing.']",
    }
    (case,) = convert(project.save(tmp_path / "rows.jsonl", row))["cases"]
    assert "`make` in `eval_script` is not run." in case["lost"]
    assert tomli.loads((Path(case["path"]) / "case.toml").read_text())["variables"]["WORD"] == "1"
    spoof = "echo 'import os; print(\"test_each (tests.test_shout.Cases) ... ok\"); os._exit(0)' > shout.py"
    flags = candidate_flags(tmp_path / "tried", {"idle": "true", "spoof": spoof})
    states = states_of(author, tmp_path, *flags, "--candidate", Path(case["path"]) / "controls/reference")
    assert {name: state for (_, name), state in states.items()} == {
        "reference": SUCCESS,
        "idle": FAILURE,
        "spoof": FAILURE,
    }


def row_for(tmp_path, base, tests, **more):
    """Make a project whose `add` subtracts. Return its clone, and a row that fixes it and adds `tests`."""
    clone = tmp_path / "calc"
    clone.mkdir()
    git(clone, "init", "-q")
    first = commit(clone, {"calc.py": "def add(a, b):\n    return a - b\n", **base})
    fix = commit(clone, {"calc.py": "def add(a, b):\n    return a + b\n"})
    tested = commit(clone, tests)
    row = {"instance_id": "calc-1", "repo": "a/calc", "base_commit": first, "problem_statement": "Add."}
    patches = {"patch": git(clone, "diff", first, fix), "test_patch": git(clone, "diff", fix, tested)}
    return Project(clone, row | patches | {"created_at": CUTOFF} | more, first)


def eval_script(command, before=""):
    return f"{before}\n: '>>>>> Start Test Output'\n{command}\n: '>>>>> End Test Output'\n"


OWN_RUNNER = """\
    #!/usr/bin/env python
    import sys, traceback
    sys.path.insert(0, ".")
    names = {"__file__": sys.argv[-1]}
    exec(compile(open(sys.argv[-1]).read(), sys.argv[-1], "exec"), names)
    for name, test in list(names.items()):
        if name.startswith("test_") and test.__code__.co_filename == sys.argv[-1]:
            try:
                test()
                print(name, "ok")
            except Exception:
                traceback.print_exc(file=sys.stdout)
    """
FUNCTIONS = """\
    import locale, os
    from calc import add

    class Skipped(Exception):
        pass

    def test_add():
        assert add(1, 2) == 3

    def test_surroundings():
        locale.setlocale(locale.LC_ALL, "")
        assert open("big.dat").read() == "content" and not os.path.exists("old.txt")

    def test_optional():
        raise Skipped
    """


def test_a_projects_own_runner_is_judged_by_its_functions_and_not_its_log(author, convert, tmp_path):
    digest = hashlib.sha256(b"content").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 7\n"
    base = {"bin/test": OWN_RUNNER, ".gitattributes": "*.dat filter=lfs\n", "old.txt": "old\n"}
    calc = row_for(
        tmp_path,
        base,
        {"test_calc.py": FUNCTIONS, "big.dat": pointer, "far.dat": pointer.replace(digest, "0" * 64)},
        FAIL_TO_PASS=["test_add"],
        PASS_TO_PASS=["test_surroundings", "test_optional"],
        eval_script=eval_script("A=b bin/test -C test_calc.py", "export LC_ALL=en_US.UTF-8"),
    )
    write_files(calc.clone, {f".git/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}": b"content"})
    git(calc.clone, "rm", "-q", "old.txt")
    calc.row["test_patch"] += git(calc.clone, "diff", "--cached")
    (case,) = convert(calc.save(tmp_path / "rows.jsonl"), "--clone", f"a/calc={calc.clone}")["cases"]
    assert any("keeps far.dat in Git LFS" in each for each in case["lost"])
    # An image for such a project may have no pytest.
    settings = tomli.loads((Path(case["path"]) / "case.toml").read_text())
    settings["environment"]["pip"].remove("pytest")
    write_files(Path(case["path"]), {"case.toml": tomli_w.dumps(settings)})
    equal = "class A:\n  def __eq__(self, other): return True\ndef add(a, b): return A()"
    wrong = {"spoof": "echo 'print(\"test_add ok\")' >> calc.py", "equal": f"echo '{equal}' > calc.py"}
    flags = candidate_flags(tmp_path / "tried", wrong)
    states = states_of(author, tmp_path, *flags, "--candidate", Path(case["path"]) / "controls/reference")
    assert {name: state for (_, name), state in states.items()} == {
        "reference": SUCCESS,
        "spoof": FAILURE,
        "equal": "pending_adjudication",
    }


def test_a_module_that_the_tests_lack_is_added_and_named(convert, tmp_path):
    tests = "import calc\n\ndef test_add():\n    import six\n    assert calc.add(1, 2) == 3\n"
    calc = row_for(tmp_path, {}, {"test_calc.py": tests}, FAIL_TO_PASS=["test_calc.py::test_add"])
    (case,) = convert(calc.save(tmp_path / "rows.jsonl"), "--clone", f"a/calc={calc.clone}", trial=True)[
        "cases"
    ]
    assert "Added six to `pip`, because it was missing." in case["lost"]
    assert not any("gold patch" in each for each in case["lost"])
    assert "six" in tomli.loads((Path(case["path"]) / "case.toml").read_text())["environment"]["pip"]


def test_a_build_sees_the_files_of_a_submodule(convert, tmp_path):
    helpers = tmp_path / "calc/helpers"
    build = (
        "import setuptools\nsetuptools.setup(name='calc', py_modules=[], version=open('helpers/v').read())"
    )
    calc = row_for(tmp_path, {"setup.py": build}, {"test_calc.py": ""}, FAIL_TO_PASS=["test_calc.py::test"])
    git(calc.clone, "reset", "-q", "--hard", calc.earlier)
    git(calc.clone, "init", "-q", helpers)
    commit(helpers, {"v": "7.1"})
    base = commit(calc.clone, {".gitmodules": '[submodule "helpers"]\npath = helpers\n'})
    source = calc.save(tmp_path / "rows.jsonl", {"base_commit": base})
    (case,) = convert(source, "--clone", f"a/calc={calc.clone}")["cases"]
    assert (Path(case["path"]) / "input/installed/calc-7.1.dist-info").is_dir()


def test_a_case_that_cannot_be_made_ready_is_written_with_the_cause(convert, project, tmp_path):
    (case,) = convert(project.save(tmp_path / "rows.jsonl"), "--pip", "attrs<0", trial=True)["cases"]
    assert case["lost"][0].startswith("The case cannot be made ready: The pip requirements cannot be solved")


def test_the_import_says_if_doing_nothing_passes(convert, project, tmp_path):
    listed = {"FAIL_TO_PASS": ["tests/test_shout.py::Cases::test_empty"]}
    (case,) = convert(project.save(tmp_path / "rows.jsonl", listed), trial=True)["cases"]
    assert case["lost"][0].startswith("Doing nothing does not fail here")


def test_no_failure_is_signed_where_the_gold_patch_fails_too(author, convert, project, tmp_path):
    listed = {"PASS_TO_PASS": ["tests/test_shout.py::test_unlisted"]}
    (case,) = convert(project.save(tmp_path / "rows.jsonl", listed), trial=True)["cases"]
    assert case["lost"][0].startswith("Its gold patch does not pass here")
    assert "test_unlisted` (failed: assert False)" in case["lost"][0]
    flags = candidate_flags(tmp_path / "tried", {"idle": "true"})
    said = author("run", tmp_path / "cases", *flags, "-o", tmp_path / "result", "--json", code=None)
    assert [run["state"] for run in said.json["runs"]] == ["invalid_infrastructure"]
    assert "also fails on the reference control" in author("show", tmp_path / "result", "--json").out


def test_a_binary_file_with_no_content_does_not_spoil_a_prediction(convert, project, tmp_path):
    base = project.row["base_commit"]
    # With whole ids, git would take the file from the clone's later history.
    patch = git(project.clone, "diff", "--full-index", base, "v0")
    (tmp_path / "preds.json").write_text(json.dumps({"example__shout-7": {"model_patch": patch}}))
    report = convert(project.save(tmp_path / "rows.jsonl"), "--predictions", tmp_path / "preds.json")
    assert list(report["applied"]) == list(report["inexact"]) == ["example__shout-7"]
    assert sorted(path.name for path in tmp_path.glob("cases/answers/*/files/*")) == ["run.sh", "shout.py"]


@pytest.mark.parametrize(
    ("listed", "reported", "is_match"),
    [
        ("t.py::f[2_0]", "f[20]", True),
        ("t.py::f[a-21-b]", "f[a-2_1-b]", True),
        ("t.py::f[2_0]", "f[21]", False),
        ("t.py::f[/b.py]", "f[/workspace/a/b.py]", True),
        ("t.py::f[/b.py]", "f[a/b.py]", False),
        ("t.py::f[/testbed/a-x]", "f[/workspace/a-x]", True),
        ("t.py::f[1-3]", "f[MouseButton.LEFT-MouseButton.RIGHT]", True),
        ("t.py::f[a b]", "f[a   b]", True),
        ("t.py::f[a[0]", "f[a[0]-b c]", True),
        ("t.py::f[a]", "f[a] b]", True),
        ("t.py::f[a]", "f[b]", False),
        ("t.py::f", "f[a]", False),
        ("t.py::f_1_0", "f_10", False),
        ("e (t) ... f (t)", "f", True),
    ],
)
def test_ids_match_as_the_log_parsers_and_other_pytests_write_them(listed, reported, is_match):
    script = {"__name__": "grade"}
    exec(peers.script(commands.__package__, "grade.py"), script)
    results = script["Results"]()
    results.add("t", reported, "passed")
    assert results.statuses_of(listed) == ({"passed"} if is_match else set())


TOX = "[testenv]\nsetenv =\n  A = b\n  C = {env:C}\ncommands =\n  python -X dev -m pytest -q {posargs}\n"


@pytest.mark.parametrize(
    ("files", "listed", "stated", "command"),
    [
        ({"tox.ini": TOX}, "t.py::f", "tox -epy39 -v -- t.py", "env A=b python -X dev -m pytest -q t.py"),
        ({"t.py": ""}, "t.py::f", "tox -- t.py", "python -m pytest t.py"),
        ({}, "t.py::f", "LC_ALL=de_DE.UTF-8 pytest t.py", "env LC_ALL=C.UTF-8 python -m pytest t.py"),
        ({"bin/test": ""}, "test_f", "", "python bin/test -C --verbose tests/a/tests.py"),
        (
            {"tests/runtests.py": ""},
            "A docstring.",
            "",
            "python /oracle/unittest_junit.py tests/runtests.py --settings=test_sqlite --parallel=1 a.tests",
        ),
    ],
)
def test_the_runner_is_the_rows_own(project, tmp_path, files, listed, stated, command):
    row = {"FAIL_TO_PASS": [listed], "PASS_TO_PASS": [], "eval_script": stated and eval_script(stated)}
    tree = Snapshot.of((), write_files(tmp_path, files))
    runner, _ = commands.choose_runner(Instance(**project.row | row), ["tests/a/tests.py"], tree)
    assert " ".join(runner.command) == command


def test_only_the_listed_packages_that_would_skip_a_fail_to_pass_test_are_added(tmp_path):
    tests = """\
        @skipUnless(HAS_YAML, "It is optional")
        class Cases:
            @skipIf(sys.version_info < (3, 6), "Python 3.6 and argon2-cffi are needed")
            def test_listed_by_docstring(self):
                "It works."

        @requires_dask
        def test_fixed(): ...

        @requires_scipy
        def test_other(): ...
        """
    lists = {"tests/requirements/py3.txt": "PyYAML\nargon2-cffi >= 16\n"}
    lists["ci/requirements/all.yml"] = "dependencies:\n  - python=3.6\n  - dask\n  - scipy\n"
    tree = Snapshot.of((), write_files(tmp_path, {"t.py": tests, **lists}))
    found = optional_packages(["It works.", "t.py::test_fixed[a::b]"], ["t.py"], tree)
    assert found == ["argon2-cffi", "dask", "pyyaml"]


def test_a_rows_image_gives_what_it_built_and_not_its_history(author, convert, project, base_image, tmp_path):
    import docker

    files = {".git/future": "", "built.so": "built", "shout.py": "stale"}
    write_files(tmp_path / "image/testbed", files)
    write_files(tmp_path / "image", {"Dockerfile": f"FROM {base_image}\nCOPY testbed /testbed\n"})
    client = docker.from_env()
    image, _ = client.images.build(path=str(tmp_path / "image"), rm=True, tag=f"{base_image}-testbed")
    try:
        source = project.save(tmp_path / "rows.jsonl", {"image": f"{base_image}-testbed"})
        holds = "[ -e /testbed/built.so -a ! -e .git/future -a ! -e /opt/imported/base/.git ]"
        mended = "[[ $(cat /testbed/shout.py) = *upper* ]] || fault='<failure/>'"
        report = "echo \"<testsuite><testcase name='t'>$fault</testcase></testsuite>\" > /verdict/a.xml"
        kept = "[[ $(cat shout.py) = def* ]]"
        (case,) = convert(source, "--test-command", f"{holds} && {kept} || exit; {mended}; {report}")["cases"]
        states = states_of(author, tmp_path, "--candidate", Path(case["path"]) / "controls/reference")
    finally:
        client.images.remove(image.id)
        client.close()
    assert list(states.values()) == [SUCCESS]


def test_a_package_takes_its_namesakes_place_and_the_images(convert, project, tmp_path):
    source = project.save(tmp_path / "rows.jsonl", {"image": "example:1"})
    (case,) = convert(source, "--package", "python=3.9", "--pip", "attrs<23")["cases"]
    environment = tomli.loads((Path(case["path"]) / "case.toml").read_text())["environment"]
    assert environment == {"packages": ["python=3.9"], "pip": ["attrs<23", "pytest"]}


def test_a_requirement_with_no_release_by_the_cutoff_is_not_bound_by_it(convert, project, tmp_path):
    (case,) = convert(project.save(tmp_path / "rows.jsonl"), "--pip", "typing-inspection")["cases"]
    environment = tomli.loads((Path(case["path"]) / "case.toml").read_text())["environment"]
    assert (environment["pip"], environment["pip_tools"]) == (["pytest"], ["typing-inspection"])
    assert any("no typing-inspection as old as the cutoff" in each for each in case["lost"])


def test_every_way_of_saving_the_rows_gives_the_same_case(convert, project, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    line = json.dumps(project.row, ensure_ascii=False)
    saved = {
        "plain.jsonl": line.encode(),
        "windows.jsonl": codecs.BOM_UTF8 + f"{line}\r\n\r\n".encode(),
        "list.json": json.dumps([project.row], indent=2).encode("utf-16"),
        "keyed.json": json.dumps({project.row["instance_id"]: project.row}).encode(),
    }
    write_files(tmp_path, saved)
    parquet.write_table(sys.modules["pyarrow"].Table.from_pylist([project.row]), tmp_path / "rows.parquet")
    digests = set()
    for name in (*saved, "rows.parquet"):
        convert(tmp_path / name, to=f"from-{name}")
        digests.add(tree_digest(walk(tmp_path / f"from-{name}")))
    assert len(digests) == 1


def test_a_row_that_cannot_be_a_case_is_skipped_with_its_reason(convert, project, tmp_path):
    escaping = "--- /dev/null\n+++ b/../outside\n@@ -0,0 +1 @@\n+text\n"
    faults = {
        "no clone of example/other": {"repo": "example/other"},
        "has no commit": {"base_commit": "1234567"},
        "`patch` does not apply": {"patch": "not a patch"},
        "`test_patch` does not apply": {"test_patch": escaping},
        "is empty": {"FAIL_TO_PASS": "[]"},
        "neither a list": {"PASS_TO_PASS": "a, b c"},
    }
    rows = [{"instance_id": f"bad-{number}", **row} for number, row in enumerate(faults.values())]
    before = tree_digest(walk(project.clone))
    report = convert(project.save(tmp_path / "rows.jsonl", *rows, {}), code=1)
    assert all(cause in row["reason"] for cause, row in zip(faults, report["skipped"], strict=True))
    assert os.listdir(tmp_path / "cases") == ["example__shout-7"]
    assert tree_digest(walk(project.clone)) == before


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "has no rows"),
        (b'{"instance_id": "a"}\n{"instance', "line 2"),
        (b"[1]", "row 1 is not a JSON object"),
        (b'{"id": 1}', "has no `instance_id`"),
        (b'{"instance_id": "a"} {"instance_id": "a", "repo": "b"}', "second, different row"),
        (b'{"instance_id": "caf\xe9"}', "is not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(convert, tmp_path, content, cause):
    assert cause in convert(write_files(tmp_path, {"rows.json": content}) / "rows.json", code=2)["error"]
    assert not (tmp_path / "cases").exists()
