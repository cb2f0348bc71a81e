import os

import pytest

from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.entries import file_entry
from ambit_replay.store.trees.unpacked import UnpackedTrees
from tests.support.cases import GREETS, candidate_flags, write_case


@pytest.fixture
def store(author, tmp_path):
    """`store`, on a cache of the test's own, so that the shared one is never cleaned."""
    cache = str(tmp_path / "cache")
    return lambda *words, **options: author("store", *words, "--json", AMBIT_REPLAY_CACHE=cache, **options)


def test_cleaning_frees_what_nothing_needs_and_keeps_what_a_replay_does(author, store, tmp_path):
    for name in ("kept", "forgotten"):
        case = write_case(tmp_path / name, files={"base/large": os.urandom(2**20)})
        author("run", case, *candidate_flags(tmp_path, {"good": GREETS}), "-o", tmp_path / f"on-{name}")
    listed = store("list").json
    assert [(case["name"], case["size"] > 2**20) for case in listed["cases"]] == [
        ("forgotten", True),
        ("kept", True),
    ]

    assert 2 * 2**20 < store("clean").json["freed"] < 3 * 2**20, "the two unpacked bases"
    assert "Did you mean `forgotten`?" in store("clean", "--forget", "forgoten", code=2).err
    assert 2**20 < store("clean", "--forget", "forgotten").json["freed"] < 2 * 2**20
    assert [case["name"] for case in store("list").json["cases"]] == ["kept"]
    assert author("replay", tmp_path / "on-kept", "-o", tmp_path / "replay", "--json").json["endorses"]
    assert "--bundle" in author("replay", tmp_path / "on-forgotten", "-o", tmp_path / "other", code=2).err


def test_an_environment_goes_once_it_has_lain_unused(store, tmp_path):
    roots, folders = UnpackedTrees(tmp_path / "cache/roots"), {}
    for name in (b"old", b"used again", b"new"):
        entries = [file_entry(b"file", name)]
        folders[name] = roots.provide(tree_digest(entries), entries.__iter__).folder
        if name != b"new":
            os.utime(folders[name].with_suffix(".stamp"), (0, 0))
    assert UnpackedTrees(roots.folder).find(tree_digest([file_entry(b"file", b"used again")]))
    store("clean")
    assert [name for name, folder in folders.items() if folder.exists()] == [b"used again", b"new"]
    store("clean", "--unused-days", 0)
    assert not list(roots.folder.iterdir())


def test_a_damaged_case_stops_the_cleaning_until_it_is_forgotten(author, store, tmp_path):
    case_id = author("seal", write_case(tmp_path / "case"), "-o", tmp_path / "bundle", "--json").json[
        "cases"
    ][0]["case_id"]
    blobs = author.home / "store/blobs/sha256"
    (blobs / case_id.removeprefix("sha256:")).write_text("damaged")
    before = set(blobs.iterdir())
    assert f"--forget {case_id}" in store("clean", code=3).err
    assert set(blobs.iterdir()) == before
    store("clean", "--forget", case_id)
    assert not list(blobs.iterdir())
