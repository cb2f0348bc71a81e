import tarfile
from datetime import UTC, datetime

import pytest

from ambit_replay.environments.pip import sdists
from ambit_replay.environments.pip.sdists import find_source_release, unpack_source_release
from ambit_replay.errors import InputError, MachineError
from ambit_replay.store.trees.entries import Kind
from tests.environments.helpers import tar_of, zip_of


def unpacked(cache, *, offline=False, release=None):
    entries = unpack_source_release(release or find_source_release("app", "1.0"), cache, offline=offline)
    return [(entry.path, entry.kind, entry.target or b"".join(entry.chunks)) for entry in entries]


def test_a_real_release_is_found_with_the_time_of_its_upload(cache):
    release = find_source_release("SemVer", "3.0.2")
    assert (release.filename, release.uploaded.date().isoformat()) == ("semver-3.0.2.tar.gz", "2023-10-09")
    assert b"src/semver/version.py" in [path for path, _, _ in unpacked(cache, release=release)]


def test_a_release_comes_in_a_trees_order_without_its_top_folder(index, tmp_path):
    members = {
        "app-1.0/a.txt": b"text",
        "./app-1.0/a/run": b"#!",
        "app-1.0/twin": (tarfile.LNKTYPE, "app-1.0/a.txt"),
        "app-1.0/link": (tarfile.SYMTYPE, "/etc/passwd"),
        "app-1.0/pipe": (tarfile.FIFOTYPE, ""),
    }
    index.add("app", "app-1.0.tar.gz", tar_of(members, "gz"))
    release = find_source_release("app", "1.0.0")
    assert release.uploaded == datetime(2024, 6, 1, tzinfo=UTC)
    with pytest.raises(MachineError, match="cache lacks"):
        unpacked(tmp_path, offline=True, release=release)
    assert (
        unpacked(tmp_path)
        == unpacked(tmp_path, offline=True, release=release)
        == [
            (b"a", Kind.FOLDER, b""),
            (b"a/run", Kind.EXECUTABLE, b"#!"),
            (b"a.txt", Kind.FILE, b"text"),
            (b"link", Kind.LINK, b"/etc/passwd"),
            (b"twin", Kind.FILE, b"text"),
        ]
    )


def test_a_zip_release_is_read_too(index, tmp_path):
    index.add("app", "app-1.0.zip", zip_of({"app-1.0/a": "text"}))
    assert unpacked(tmp_path) == [(b"a", Kind.FILE, b"text")]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tar_of({"app/../../x": b""}), "leads outside"),
        (lambda: tar_of({"app/way": (tarfile.SYMTYPE, "/tmp"), "app/way/x": b""}), "through the link"),
        (lambda: tar_of({"app/x": (tarfile.LNKTYPE, "/etc/passwd")}), "hard link"),
        (lambda: tar_of({"app/x": bytes(2**17)}, "gz"), "past the limit"),
        (lambda: tar_of(dict.fromkeys(map(str, range(11)), b""), "gz"), "past the limit"),
        (lambda: tar_of({"x" * 2**21: b""}, "gz"), "a header is larger"),
        (lambda: tar_of({"app/x": bytes(range(256)) * 99}, "gz")[:-200], "cannot be unpacked"),
        (lambda: b"<html>", "cannot be unpacked"),
    ],
)
def test_a_hostile_or_broken_release_is_refused(index, tmp_path, monkeypatch, make, cause):
    monkeypatch.setattr(sdists, "MAX_RELEASE_BYTES", 2**16)
    monkeypatch.setattr(sdists, "MAX_RELEASE_ENTRIES", 10)
    index.add("app", "app-1.0.tar.gz", make())
    with pytest.raises(InputError, match=cause):
        unpacked(tmp_path)


def test_a_missing_release_names_those_that_exist(index):
    index.add("app", "app-1.0.tar.gz", b"")
    with pytest.raises(InputError, match="no source release") as refusal:
        find_source_release("app", "2.0")
    assert "1.0" in refusal.value.remedy
    with pytest.raises(InputError, match="no project named"):
        find_source_release("other", "1.0")
    with pytest.raises(InputError, match="not the name"):
        find_source_release("../app", "1.0")
