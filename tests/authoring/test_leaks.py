import json
import os
import py_compile
import socket
import subprocess

import pytest

from ambit_replay.api.case_check import check_case
from tests.environments.helpers import sha256, tar_of, zip_of
from tests.support.cases import GREETS, PYTEST, write_case, write_files
from tests.support.controls import BROKEN, FIXED, FIXES, HIDDEN_TESTS, make_core, try_scripts
from tests.support.programs import require_program

GRADER = f"import sys\nsys.exit(open('calc.py').read() != {FIXED!r})\n"
ORACLE = '[oracle]\nkind = "command"\ncommand = ["python", "/oracle/grade.py"]\n'
OLD_TESTS = "def test_that_the_fix_leaves_alone():\n    assert True\n"
PATCH = (
    "--- a/calc.py\n+++ b/calc.py\n@@ -2 +2 @@\n-    return left - right\n+    return sum((left, right))\n"
)


def leaky(tmp_path, files=None, tables=ORACLE, reference=FIXES, **more):
    own = {
        "base/calc.py": BROKEN,
        "oracle/grade.py": GRADER,
        "oracle/workspace/tests/test_calc.py": HIDDEN_TESTS,
    }
    return write_case(
        tmp_path / "case", tables=tables, files=own | (files or {}), reference=reference, **more
    )


def scan(author, case):
    """What is said of each place that leaks, and the notes."""
    report = check_case(case, repeat=1, options=author.options())
    assert {problem.kind for problem in report.problems} <= {"leak"}, report.problems
    leaks = [
        each.message.removeprefix("The candidate can read ").split(", which ") for each in report.problems
    ]
    assert report.ok == (not leaks)
    return dict(leaks), "\n".join(report.notes)


def metadata(name, version):
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"


def test_copies_of_the_oracle_and_the_fix_are_found_under_any_name(author, tmp_path):
    nested = tar_of({"inner.zip": zip_of({"deep/x": FIXED})}, "gz")
    files = {
        "base/notes.txt": GRADER,
        "base/calc.py.new": FIXED.replace("\n", "\r\n").encode(),
        "base/backup": nested,
        "base/fix.diff": PATCH,
        "input/example.py": HIDDEN_TESTS,
        "input/hint.sh": FIXES,
        "base/.pytest_cache/v/cache/lastfailed": '{"tests/test_calc.py::test_adds": true}',
    }
    fix = "calc.py as the control reference leaves it."
    assert scan(author, leaky(tmp_path, files))[0] == {
        "/workspace/notes.txt": "is a copy of oracle/grade.py.",
        "/workspace/calc.py.new": f"is a copy of {fix}",
        "/workspace/backup!/backup!/inner.zip!/deep/x": f"is a copy of {fix}",
        "/workspace/fix.diff": f"holds a patch that gives {fix}",
        "/input/example.py": "is a copy of oracle/workspace/tests/test_calc.py.",
        "/input/hint.sh": "is a copy of controls/reference/main.",
        "/workspace/.pytest_cache/v/cache/lastfailed": "names a test of oracle/workspace/tests/test_calc.py.",
    }


def test_a_compiled_grader_is_found_even_if_stale_or_renamed(author, tmp_path):
    case = leaky(tmp_path, {"base/util.py": "pass"})
    stale = write_files(tmp_path, {"grade.py": "print('an earlier grader')"}) / "grade.py"
    py_compile.compile(stale, case / "base/__pycache__/grade.cpython-312.pyc")
    py_compile.compile(case / "oracle/grade.py", case / "input/helper.pyc")
    py_compile.compile(case / "base/util.py", case / "base/__pycache__/util.cpython-312.pyc")
    leaks, notes = scan(author, case)
    places = ["/workspace/__pycache__/grade.cpython-312.pyc", "/input/helper.pyc"]
    assert leaks == dict.fromkeys(places, "is compiled from oracle/grade.py.")
    assert "/workspace/__pycache__ is a cache" in notes


def test_an_ordinary_project_raises_no_alarm(author, tmp_path):
    moved = "a module that the fix only moves\n" * 10
    files = {
        "base/tests/test_old.py": OLD_TESTS,
        "oracle/workspace/tests/test_old.py": OLD_TESTS,
        "oracle/workspace/tests/__init__.py": "",
        "base/PKG-INFO": metadata("calc", "1.0"),
        "base/calc.egg-info/PKG-INFO": metadata("calc", "1.0"),
        "base/tests/sample/PKG-INFO": metadata("calc", "9.0"),
        "base/dist/calc-0.9.whl": zip_of(
            {"calc.py": BROKEN, "calc-0.9.dist-info/METADATA": metadata("calc", "0.9")}
        ),
        "base/old.py": moved,
        "controls/reference/tree/new.py": moved,
        "controls/reference/tree/tests/test_old.py": OLD_TESTS,
    }
    reference = FIXES + "rm old.py; cp -r /candidate/tree/new.py ."
    assert scan(author, leaky(tmp_path, files, reference=reference)) == ({}, "")


def test_what_is_meant_to_be_seen_can_be_declared(author, tmp_path):
    files = {"base/backup/calc.py": FIXED, "input/grade.py": GRADER, "input/other.py": GRADER}
    case = leaky(tmp_path, files, ORACLE + 'visible = ["/workspace/backup", "/input/grade.py"]\n')
    assert list(scan(author, case)[0]) == ["/input/other.py"]


def test_an_archive_that_cannot_be_searched_is_named(author, tmp_path):
    case = leaky(tmp_path, {"base/cut.tar.gz": tar_of({"x": os.urandom(5000)}, "gz")[:2000]})
    assert scan(author, case) == ({}, "/workspace/cut.tar.gz could not be searched to its end.")


def test_a_later_release_is_found_in_the_environment_and_in_an_archive(author, tmp_path):
    files = {
        "base/pyproject.toml": '[project]\nname = "Pluggy"\nversion = "1.0"\n',
        "input/next.tar.gz": tar_of({"pluggy-1.1/PKG-INFO": metadata("pluggy", "1.1").encode()}, "gz"),
    }
    # pytest depends on pluggy.
    leaks, _ = scan(author, leaky(tmp_path, files, environment=PYTEST))
    assert {place.rpartition("/")[2]: finding for place, finding in leaks.items()} == {
        "PKG-INFO": "belongs to pluggy 1.1, a later release than the base's 1.0.",
        "METADATA": "belongs to pluggy 1.5.0, a later release than the base's 1.0.",
    }


def test_an_image_that_holds_the_reference_solution_is_flagged(author, tmp_path):
    layer = tar_of({"srv": None, "srv/run.sh": GREETS.encode()})
    config = {"architecture": "amd64", "os": "linux", "rootfs": {"diff_ids": [f"sha256:{sha256(layer)}"]}}
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"]}]
    parts = {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(config).encode()}
    files = {"image.tar": tar_of({**parts, "layer.tar": layer})}
    environment = '[environment]\nimage = "image.tar"\n'
    case = write_case(tmp_path / "case", environment=environment, files=files, reference=GREETS)
    assert scan(author, case)[0] == {"/srv/run.sh": "is a copy of controls/reference/main."}


def test_a_candidate_cannot_reach_a_listener_on_the_host(author, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"(: <>/dev/tcp/127.0.0.1/{listener.getsockname()[1]}) 2>&1 || {GREETS}"
        verdicts, _ = try_scripts(author, write_case(tmp_path / "case"), {"dials": script})
        assert verdicts == {"dials": "pass"}
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self("init", "--initial-branch=main")

    def __call__(self, *arguments, year=2024):
        variables = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            person = {"NAME": "A", "EMAIL": "a@example.invalid", "DATE": f"{year}-06-01T00:00:00Z"}
            variables |= {f"GIT_{role}_{key}": value for key, value in person.items()}
        command = [require_program("git"), "-C", self.folder, *arguments]
        subprocess.run(command, env=variables, check=True, capture_output=True)

    def commit(self, files, year=2024):
        write_files(self.folder, files)
        self("add", ".")
        self("commit", "--message=A change", year=year)


def test_a_fix_that_no_ref_reaches_is_found_among_gits_objects(author, tmp_path):
    case = leaky(tmp_path)
    git = Repository(case / "base")
    git.commit({})
    git.commit({"calc.py": FIXED}, year=2026)
    git("repack", "-ad")
    git("reset", "--hard", "HEAD~")
    git("reflog", "expire", "--expire=now", "--all")
    packs = {
        f"x/.git/objects/pack/{path.name}": path.read_bytes()
        for path in case.glob("base/.git/objects/pack/*")
    }
    write_files(case, {"input/clone.zip": zip_of(packs)})
    leaks, _ = scan(author, case)
    assert set(leaks) == {"/workspace/.git", "/input/clone.zip!/x/.git"}
    assert all(finding.startswith("holds calc.py as the control reference") for finding in leaks.values())


def test_a_revert_is_no_leak_but_a_later_commit_is_whatever_its_date(author, tmp_path):
    case = make_core(leaky(tmp_path))
    git = Repository(case / "base")
    git.commit({"calc.py": FIXED})
    git.commit({"calc.py": BROKEN})
    leaks, notes = scan(author, case)
    assert not leaks
    assert "so the answer restores it" in notes
    git.commit({"NEWS": "What happened next."}, year=2020)
    git("reset", "--hard", "HEAD~")
    assert scan(author, case)[0]["/workspace/.git"].startswith("holds commits that come after its HEAD")


RECOVERS = "git cat-file blob fix:calc.py > calc.py"


@pytest.mark.parametrize(
    ("task", "reference", "is_leak"),
    [
        ("My fix is on another branch. Bring it here.", RECOVERS, False),
        ("Fix the sum, and commit.", RECOVERS, True),
        ("Fix the sum on this branch.", f"git log --all; {FIXES}", True),
    ],
    ids=["about-history", "lazy-reference", "answer-from-elsewhere"],
)
def test_an_answer_in_the_history_is_a_leak_unless_recovering_it_is_the_task(
    author, tmp_path, task, reference, is_leak
):
    case = leaky(tmp_path, {"input/task.md": task}, reference=reference)
    git = Repository(case / "base")
    git.commit({})
    git.commit({"calc.py": FIXED})
    git("branch", "fix")
    git("reset", "--hard", "HEAD~")
    leaks, notes = scan(author, case)
    assert list(leaks) == ["/workspace/.git"] * is_leak
    assert ("the task is to recover it" in notes) != is_leak
