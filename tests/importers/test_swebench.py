"""`import swebench`, on a small project whose history goes on past the base."""

import codecs
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import tomli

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
    def run(source, *flags, to="cases", code=0):
        arguments = ("-o", tmp_path / to, "--repos", project.clone.parent, "--json", *flags)
        return author("import", "swebench", source, *arguments, code=code).json

    return run


def states_of(author, tmp_path, *flags):
    said = author("run", tmp_path / "cases", *flags, "-o", tmp_path / "result", "--json", code=None)
    return {(run["case"], run["candidate"]): run["state"] for run in said.json["runs"]}


def test_a_classic_row_passes_its_check(author, convert, project, tmp_path):
    (case,) = convert(project.save(tmp_path / "rows.jsonl"))["cases"]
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
