"""`show`, and the diffs behind it."""

import pytest

from ambit_replay.reports.transcript import diff as transcript_diff
from ambit_replay.reports.transcript.diff import diff_changes
from ambit_replay.store.trees.entries import Entry, Kind, file_entry
from tests.models.callers import run_live, write_caller
from tests.support.cases import GREETS, candidate_flags, write_candidate, write_case
from tests.support.model_server import Fail, ModelServer, Say

BUSY = f"""
    {GREETS}
    echo Another line. >> README
    echo Done. > /output/answer.md
    printf 'plain\\033[2J\\nCriteria\\n'
    echo A warning. >&2
"""


def test_it_shows_facts_criteria_changes_and_logs_as_text(author, case, result, tmp_path):
    author("run", case, "-c", write_candidate(tmp_path / "busy", BUSY), "-o", result)
    lines = author("show", result).out.splitlines()
    assert lines[0] == "busy on greeting, repeat 1: valid_task_success"
    for line in ("  changed    README", "    |  A workspace.", "    | +Another line.", "    | +Done."):
        assert line in lines
    assert lines[lines.index("Standard output") + 1 :][:2] == ["    | plain\\x1b[2J", "    | Criteria"]
    assert "    | A warning." in lines
    run = author("show", result, "--json").json["run"]
    assert [(file["path"], file["change"]) for file in run["workspace"]["files"]] == [
        ("README", "changed"),
        ("greeting.txt", "added"),
    ]
    assert [criterion["status"] for criterion in run["criteria"]] == ["met"]


def test_one_run_must_be_picked_among_several(author, case, result, tmp_path):
    flags = candidate_flags(tmp_path, {"good": GREETS, "idle": "true"})
    author("run", case, *flags, "--repeat", 2, "-o", result, code=1)
    assert "--candidate (good, idle) and --repeat (1, 2)" in author("show", result, code=2).err
    assert "Choose from: greeting." in author("show", result, "--case", "other", code=2).err
    picked = ("--case", "greeting", "--candidate", "idle", "--repeat", 2)
    assert author("show", result, *picked).out.startswith("idle on greeting, repeat 2: valid_task_failure")
    assert "has no attempt 2" in author("show", result, *picked, "--attempt", 2, code=2).err


def test_someone_without_the_key_or_the_case_is_told_what_is_missing(author, person, case, result, tmp_path):
    author("run", case, "-c", write_candidate(tmp_path / "busy", BUSY), "-o", result)
    author("export", result, "--thin", "-o", tmp_path / "kit")
    stranger = person("stranger")
    stranger("show", result, code=3)
    bare = stranger("show", result, "--unknown-signer").out
    assert "signer unknown" in bare
    assert "written    README" in bare
    from_kit = stranger("show", tmp_path / "kit", "--trust", author.key).out
    assert "changed    README" in from_kit
    assert "need the case's key" in from_kit
    assert "\nCriteria\n" not in from_kit


def test_it_shows_model_calls_earlier_attempts_and_how_a_replay_differed(author, case, result, tmp_path):
    caller = write_caller(tmp_path / "caller", 'greet(ask(f"It is {time.time():.6f}. " + "word " * 2000))')
    with ModelServer([Fail(307), Say("hello")]) as server:
        run_live(author, server, case, caller, result)
    shown = author("show", result).out
    assert "1 call; asked of small, answered by scripted-2026-01-01; 100 tokens in and 20 out" in shown
    assert "    assistant\n    | hello\n" in shown
    assert "characters left out" in shown
    assert "characters left out" not in author("show", result, "--full").out
    first = author("show", result, "--attempt", 1).out
    assert "invalid_infrastructure" in first
    assert "did not give a whole answer" in first
    author("replay", result, "-o", tmp_path / "replay")
    shown = author("show", tmp_path / "replay").out
    assert "Match with the tape: inexact" in shown
    assert "call 1, time at messages[0]" in shown


def test_an_unsupported_run_says_what_it_lacks(author, result, tmp_path):
    case = write_case(tmp_path / "greeting", top='requires = ["sight"]')
    author("run", case, "-c", write_candidate(tmp_path / "blind", GREETS), "-o", result, code=1)
    assert "it does not declare sight" in author("show", result).out


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (file_entry(b"a", b"x\n"), Entry(b"a", Kind.DELETED), ("deleted", "@@ -1 +0,0 @@\n-x", "")),
        (Entry(b"a", Kind.FOLDER), Entry(b"a", Kind.DELETED), ("deleted", "", "a folder")),
        (None, Entry(b"a", Kind.LINK, target=b"/etc"), ("added", "", "a link to /etc")),
        (None, file_entry(b"a", b"\0\1"), ("added", "", "2 bytes, not text")),
        (None, Entry(b"a", Kind.FILE, 2**30), ("added", "", f"{2**30} bytes, too large to show")),
        (file_entry(b"a", b""), Entry(b"a", Kind.EXECUTABLE), ("changed", "", "now executable")),
        (
            file_entry(b"a", b"x\n"),
            file_entry(b"a", b"x"),
            ("changed", "@@ -1 +1 @@\n-x\n+x\n\\ No newline at end of file", ""),
        ),
    ],
)
def test_each_kind_of_change_is_described(old, new, expected):
    (file,) = diff_changes([new], [old] if old else []).files
    assert (file.change, file.diff, file.note) == expected


def test_long_files_caches_and_many_files_are_bounded(monkeypatch):
    monkeypatch.setattr(transcript_diff, "MAX_FILES", 1)
    before = b"".join(b"%d\n" % number for number in range(6000))
    after = file_entry(b"a", before.replace(b"\n3000\n", b"\nnew\n"))
    changes = [after, file_entry(b"b", b""), file_entry(b"c/__pycache__/d.pyc", b"")]
    tree = diff_changes(changes, [file_entry(b"a", before)])
    assert [file.diff for file in tree.files] == ["@@ -3001,1 +3001,1 @@\n-3000\n+new"]
    assert (tree.left_out, tree.caches) == (1, 1)
