"""A further command skips work that its home has done, and never uses a file that has changed since."""

import random

import pytest

from ambit_replay.store.home import Home
from ambit_replay.store.trees import known_archives
from ambit_replay.store.trees.entries import AliasedPath
from ambit_replay.store.trees.unpacked import write_tree
from tests.support.cases import write_candidate, write_case
from tests.support.edits import edit_unseen

CONTENT = b"right" + random.Random(0).randbytes(2**20)
SEES_THE_BASE = '[ "$(head -c 5 data)" = right ] && echo hello > greeting.txt'


def largest_blob(folder):
    return max((folder / "blobs/sha256").iterdir(), key=lambda path: path.stat().st_size)


@pytest.fixture
def run(author, tmp_path):
    """Runs a case with a large base, which the author has run once already."""
    case = write_case(
        tmp_path / "case", environment="", files={"base/data": CONTENT}, top='exposure = "public"'
    )
    candidate = write_candidate(tmp_path / "reader", SEES_THE_BASE)
    author("seal", case, "-o", tmp_path / "bundle")

    def run(output, who=author, **expected):
        flags = ("--candidate", candidate, "--trust", author.key, "-o", tmp_path / output)
        return who("run", tmp_path / "bundle", *flags, **expected)

    run("first")
    return run


def test_only_verify_and_another_home_decompress_a_known_base(run, author, person, tmp_path, monkeypatch):
    sizes, check = [], known_archives.check_archive
    monkeypatch.setattr(
        known_archives,
        "check_archive",
        lambda archive, *rest: (sizes.append(archive.size), check(archive, *rest)),
    )
    run("second")
    assert max(sizes) < len(CONTENT)
    for command in (lambda: author("verify", tmp_path / "bundle"), lambda: run("third", person("other"))):
        sizes.clear()
        command()
        assert max(sizes) > len(CONTENT)


def test_a_known_base_that_changes_in_the_bundle_is_refused(run, tmp_path):
    edit_unseen(largest_blob(tmp_path / "bundle"))
    assert "has been changed" in run("second", code=3).err


def test_a_known_base_that_changes_in_the_store_is_refused(run, author, tmp_path):
    edit_unseen(largest_blob(author.home / "store"))
    assert "has been changed" in author("replay", tmp_path / "first", "-o", tmp_path / "replay", code=3).err


def test_a_base_that_changes_where_it_is_unpacked_is_unpacked_again(run, author):
    (unpacked,) = author.home.glob("store/trees/*/data")
    edit_unseen(unpacked)
    run("second")
    assert unpacked.read_bytes() == CONTENT


def test_a_root_that_changes_in_a_shared_cache_is_not_used_by_either_home(author, person, tmp_path, cache):
    own = tmp_path / "cache"
    own.mkdir()
    for name in ("downloads", "solved"):
        (own / name).symlink_to(cache / name)
    case = write_case(tmp_path / "case", environment="", top='exposure = "public"')
    candidate = write_candidate(
        tmp_path / "reader", "[[ $(</etc/passwd) != wrong* ]] && echo hello > greeting.txt"
    )
    author("seal", case, "-o", tmp_path / "bundle")
    flags = ("run", tmp_path / "bundle", "--candidate", candidate, "--trust", author.key, "-o")
    for number, who in enumerate((author, person("other"), author)):
        who(*flags, tmp_path / str(number), AMBIT_REPLAY_CACHE=str(own))
        files = list(own.glob("roots/*/etc/passwd"))
        assert files
        for path in files:
            edit_unseen(path)


def test_a_temporary_tree_on_an_ordinary_disk_needs_no_second_copy(tmp_path):
    (tmp_path / "probe").mkdir()
    is_aliased = isinstance(write_tree((), Home(tmp_path).new_folder()), AliasedPath)
    assert is_aliased == (tmp_path / "PROBE").exists()
