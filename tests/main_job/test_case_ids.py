import codecs
import os
import shutil
import sys

import pytest

from tests.support.cases import GREETING_ORACLE, GREETS, write_candidate, write_case
from tests.support.programs import require_program
from tests.support.results import snapshot


@pytest.fixture
def case(tmp_path):
    folder = write_case(tmp_path / "greeting", tables="[budget]\nseconds = 60\n" + GREETING_ORACLE)
    (folder / "base/run.sh").write_text(GREETS)
    (folder / "base/run.sh").chmod(0o755)
    return folder


def case_id(person, folder):
    return person("seal", folder, "-o", person.home.with_suffix(".bundle"), "--json").json["cases"][0][
        "case_id"
    ]


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_one_folder_and_lock_give_one_id_anywhere(case, author, person, tmp_path):
    expected = case_id(author, case)
    copy = shutil.copytree(case, tmp_path / "autre chemin" / "café")
    for path in copy.rglob("*"):
        path.chmod(path.stat().st_mode & 0o700)
        os.utime(path, (0, 0))
    # In a user namespace, the command sees itself and every file as another user's.
    as_another_user = [require_program("unshare"), "--map-user=4321", "--map-group=4321"]
    said = person("stranger").in_new_process(
        *("seal", copy, "-o", tmp_path / "elsewhere", "--offline", "--json"),
        prefix=as_another_user if sys.platform == "linux" else [],
        umask=0o077,
        TZ="Pacific/Kiritimati",
        LC_ALL="C",
        AMBIT_REPLAY_CACHE=str(tmp_path / "empty-cache"),
    )
    assert said.json["cases"][0]["case_id"] == expected


CHANGES = {
    "base": lambda case: replace(case / "base/README", "A", "a"),
    "input": lambda case: replace(case / "input/task.md", "W", "w"),
    "oracle": lambda case: replace(case / "oracle/check.sh", "hello", "hellp"),
    "budget": lambda case: replace(case / "case.toml", "seconds = 60", "seconds = 61"),
    "oracle command": lambda case: replace(case / "case.toml", '["bash"', '["sh"'),
    "scope": lambda case: replace(case / "case.toml", "cutoff", 'scope = "machine"\ncutoff'),
    "mirrors": lambda case: replace(case / "case.toml", "cutoff", 'mirrors = ["pypi"]\ncutoff'),
    "mode": lambda case: (case / "base/run.sh").chmod(0o644),
    "empty folder": lambda case: (case / "base/empty").mkdir(),
    "lost lock": lambda case: (case / "case.lock").unlink(),
}
NO_CHANGES = {
    "name": lambda case: replace(case / "case.toml", '"greeting"', '"renamed"'),
    "tags": lambda case: replace(case / "case.toml", "cutoff", 'tags = ["easy"]\ncutoff'),
    "exposure": lambda case: replace(case / "case.toml", "cutoff", 'exposure = "public"\ncutoff'),
    "a default written out": lambda case: replace(
        case / "case.toml", "[budget]", '[budget]\nmemory = "2GiB"'
    ),
    "the default scope and mirrors": lambda case: replace(
        case / "case.toml", "cutoff", 'scope = "workspace"\nmirrors = []\ncutoff'
    ),
    "another offset": lambda case: replace(case / "case.toml", "T00:00:00Z", " 01:00:00+01:00"),
    "a control": lambda case: write_candidate(case / "controls/reference", GREETS),
}


@pytest.mark.parametrize("name", [*CHANGES, *NO_CHANGES])
def test_the_id_follows_all_that_can_decide_an_outcome_and_nothing_else(case, author, name):
    before = case_id(author, case)
    (CHANGES | NO_CHANGES)[name](case)
    assert (case_id(author, case) != before) == (name in CHANGES)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["BOM", "CRLF", "UTF-16"],
)
def test_settings_as_editors_save_them_give_the_same_id(case, author, saved):
    before = case_id(author, case)
    for path in (case / "case.toml", case / "case.lock"):
        path.write_bytes(saved(path.read_text()))
    assert case_id(author, case) == before


def test_sealing_an_unchanged_case_again_changes_no_byte(case, author, tmp_path):
    author("seal", case, "-o", tmp_path / "bundle")
    before = snapshot(tmp_path / "bundle")
    author("seal", case, "-o", tmp_path / "bundle")
    assert snapshot(tmp_path / "bundle") == before


def test_a_suite_shares_equal_blobs_and_keeps_its_other_cases(author, tmp_path):
    for name in ("one", "two"):
        write_case(tmp_path / "suite" / name, files={"base/large": bytes(range(256)) * 4000})
    author("seal", tmp_path / "suite", "-o", tmp_path / "bundle")
    write_case(tmp_path / "three")
    assert author("seal", tmp_path / "three", "-o", tmp_path / "bundle", "--json").json["kept"] == [
        "one",
        "two",
    ]
    trees = [data for data in snapshot(tmp_path / "bundle").values() if data.startswith(b"\x28\xb5\x2f\xfd")]
    assert len(trees) == 3, "two distinct bases and one input"
    said = author("seal", tmp_path / "suite", "-o", tmp_path / "bundle").out
    assert f"Sealed 2 cases into {tmp_path / 'bundle'}, which also holds 1 other case." in said
