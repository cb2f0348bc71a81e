import dataclasses
import io
import os
import subprocess
import tarfile
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ambit_replay.errors import VerificationError
from ambit_replay.reports.transcript.diff import diff_changes
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import remove_tree
from ambit_replay.store.trees.archives import archive_entries, check_archive, entries_of, pack, tree_digest
from ambit_replay.store.trees.changes import apply_changes, changes_between, make_portable, restore_changes
from ambit_replay.store.trees.entries import (
    MAX_MTIME,
    NANOSECONDS,
    TREE_MTIME,
    Attributes,
    Entry,
    Kind,
    TreeError,
    file_entry,
    walk,
    write_entries,
)
from ambit_replay.store.trees.shared_files import SharedFiles
from ambit_replay.store.trees.tar import tar_chunks
from ambit_replay.store.trees.unpacked import UnpackedTrees
from tests.support.programs import require_program

NAMES = st.sampled_from([b"a", b"a.b", b"a-b", b"b", b"\xff\xfe", b"long" * 40, b"with space", b".wh.a"])
LEAVES = st.one_of(
    st.tuples(st.sampled_from([Kind.FILE, Kind.EXECUTABLE]), st.sampled_from([b"", b"x", b"\r\n" * 300])),
    st.tuples(st.just(Kind.LINK), st.sampled_from([b"/", b"../a", b"far/" * 50])),
)
TREES = st.dictionaries(
    NAMES, st.recursive(LEAVES, lambda inner: st.dictionaries(NAMES, inner), max_leaves=6)
)
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def entries(tree, prefix=b""):
    for name, node in sorted(tree.items()):
        if isinstance(node, dict):
            yield Entry(prefix + name, Kind.FOLDER)
            yield from entries(node, prefix + name + b"/")
        elif node[0] is Kind.LINK:
            yield Entry(prefix + name, Kind.LINK, target=node[1])
        else:
            yield Entry(prefix + name, node[0], len(node[1]), chunks=[node[1]])


@quick
@given(TREES)
def test_a_tree_survives_packing_and_unpacking(tmp_path_factory, tree):
    folder = tmp_path_factory.mktemp("tree")
    archive = pack(entries(tree), Blobs(folder))
    write_entries(archive_entries(archive, Blobs(folder), "The tree"), folder / "unpacked")
    assert tree_digest(walk(folder / "unpacked")) == archive.digest


@quick
@given(TREES, TREES)
def test_changes_turn_one_tree_into_the_other(tmp_path_factory, before, after):
    folder = tmp_path_factory.mktemp("trees")
    write_entries(entries(before), folder / "before")
    write_entries(entries(after), folder / "after")
    found = list(changes_between(folder / "before", folder / "after"))
    make_portable(found)
    changes = pack(found, Blobs(folder))
    apply_changes(archive_entries(changes, Blobs(folder), "The changes"), folder / "before")
    assert tree_digest(walk(folder / "before")) == tree_digest(entries(after))
    assert not list(changes_between(folder / "before", folder / "after"))


def test_recent_times_keep_their_order_and_chosen_times_their_value():
    now = time.time_ns()
    moments = [now, now - 5, now, 1_500_000_000 * NANOSECONDS, TREE_MTIME * NANOSECONDS, -1, 2**63 - 1]
    changes = [Entry(b"x", Kind.FILE, attributes=Attributes(0o644, moment)) for moment in moments]
    make_portable(changes)
    seconds = [entry.attributes.mtime_ns // NANOSECONDS for entry in changes]
    assert seconds == [1_500_000_002, 1_500_000_001, 1_500_000_002, 1_500_000_000, TREE_MTIME, 0, MAX_MTIME]


def test_attributes_survive_an_archive_and_are_shown(tmp_path):
    def left(mode, link_group=0):
        return Attributes(mode, 1_500_000_000 * NANOSECONDS, link_group)

    changes = [
        Entry(b"key", Kind.FILE, attributes=left(0o600, 9)),
        Entry(b"long" * 40, Kind.EXECUTABLE, attributes=left(0o4755)),
        Entry(b"pipe", Kind.PIPE, attributes=left(0o620)),
        Entry(b"same", Kind.TOUCHED, attributes=left(0)),
    ]
    blobs = Blobs(tmp_path)
    archive = pack(changes, blobs)
    found = archive_entries(archive, blobs, "The changes", touched=True)
    assert [dataclasses.replace(entry, chunks=()) for entry in found] == changes
    shown = diff_changes(archive_entries(archive, blobs, "The changes"), ()).files
    assert [each.note for each in shown] == ["mode 600; a hard link", "mode 4755", "a named pipe; mode 620"]


@pytest.mark.parametrize(("kind", "link_group"), [(Kind.DELETED, 0), (Kind.FOLDER, 1), (Kind.PIPE, 1)])
def test_attributes_that_a_kind_cannot_have_are_refused(tmp_path, kind, link_group):
    archive = pack([Entry(b"x", kind, attributes=Attributes(0, 0, link_group))], Blobs(tmp_path))
    with pytest.raises(VerificationError, match="not a valid tree"):
        list(archive_entries(archive, Blobs(tmp_path), "The changes"))


def test_forged_attributes_reach_nothing_but_their_own_entries(tmp_path):
    inside, outside = tmp_path / "inside", tmp_path / "outside"
    write_entries([file_entry(b"file", b"")], outside)
    write_entries([Entry(b"link", Kind.LINK, target=bytes(outside)), file_entry(b"kept", b"")], inside)
    forged = Attributes(0o4777, 5 * NANOSECONDS, 1)
    changes = [
        *(Entry(path, Kind.TOUCHED, attributes=forged) for path in (b"link/file", b"kept/below", b"absent")),
        *(Entry(path, Kind.FILE, 1, chunks=[path], attributes=forged) for path in (b"a", b"b")),
        Entry(b"c", Kind.LINK, target=bytes(outside / "file"), attributes=forged),
    ]
    restore_changes(changes, inside)
    assert ((outside / "file").stat().st_mtime, (outside / "file").stat().st_mode) == (TREE_MTIME, 0o100644)
    assert [(inside / name).read_text() for name in ("a", "b", "kept")] == ["a", "b", ""]
    assert not (inside / "absent").exists()
    apply_changes(changes, tmp_path / "host")
    assert (tmp_path / "host/a").stat().st_mode == 0o100644


def test_stock_tar_unpacks_the_same_tree(tmp_path):
    tree = {b"long" * 40: {b"\xff": (Kind.EXECUTABLE, b"#!"), b"link": (Kind.LINK, b"far/" * 50)}, b"z": {}}
    tar = b"".join(tar_chunks(entries(tree)))
    subprocess.run([require_program("tar"), "-xf", "-", "-C", tmp_path], input=tar, check=True)
    assert tree_digest(walk(tmp_path)) == tree_digest(entries(tree))


def foreign_tar(kind):
    member, file = tarfile.TarInfo("member"), io.BytesIO()
    member.type, member.linkname = kind, "/etc/passwd"
    with tarfile.open(fileobj=file, mode="w") as tar:
        tar.addfile(member)
    return file.getvalue()


def our_tar(*members):
    return b"".join(tar_chunks(members))


HOSTILE = {
    "climbs out": (our_tar(file_entry(b"../escaped", b"x")), "not a plain relative"),
    "absolute": (our_tar(file_entry(b"/escaped", b"x")), "not a plain relative"),
    "through a link": (
        our_tar(Entry(b"a", Kind.LINK, target=b".."), file_entry(b"a/escaped", b"x")),
        "order",
    ),
    "repeated": (our_tar(file_entry(b"a", b"1"), file_entry(b"a", b"2")), "repeated"),
    "long name": (our_tar(file_entry(b"a" * 256, b"")), "too long"),
    "hard link": (foreign_tar(tarfile.LNKTYPE), "hard link"),
    "device": (foreign_tar(tarfile.BLKTYPE), "device"),
    "another dialect": (foreign_tar(tarfile.REGTYPE), "not canonical"),
    "cut short": (our_tar(file_entry(b"a", b"x" * 2000))[:1500], "cut short"),
    "trailing bytes": (our_tar() + b"x", "follow its end"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_archive_is_refused(tmp_path, name):
    tar, cause = HOSTILE[name]
    with pytest.raises(VerificationError, match=cause):
        write_entries(entries_of([tar], "The archive"), tmp_path / "inside")
    assert os.listdir(tmp_path) == ["inside"]


def test_an_archive_may_not_unpack_to_more_or_other_than_it_says(tmp_path):
    blobs = Blobs(tmp_path)
    archive = pack([file_entry(b"zeros", bytes(2**22))], blobs)
    with pytest.raises(VerificationError, match="more than 2048 bytes"):
        check_archive(archive.model_copy(update={"size": 2048}), blobs, "The archive")
    with pytest.raises(VerificationError, match="does not unpack to"):
        check_archive(archive.model_copy(update={"digest": tree_digest([])}), blobs, "The archive")


def test_changes_never_write_through_a_link_that_is_already_there(tmp_path):
    (tmp_path / "outside").mkdir()
    write_entries([Entry(b"a", Kind.LINK, target=os.fsencode(tmp_path / "outside"))], tmp_path / "tree")
    apply_changes([file_entry(b"a/file", b"x")], tmp_path / "tree")
    assert (tmp_path / "tree/a/file").read_bytes() == b"x"
    assert not os.listdir(tmp_path / "outside")


def test_a_pipe_in_an_authors_folder_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(TreeError, match="pipe is a socket, pipe or device"):
        tree_digest(walk(tmp_path))


def test_a_damaged_unpacked_tree_is_unpacked_again(tmp_path):
    digest = tree_digest([file_entry(b"file", b"right")])
    file = UnpackedTrees(tmp_path).provide(digest, lambda: [file_entry(b"file", b"right")]).folder / "file"
    times = file.stat()
    file.write_bytes(b"wrong")
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert UnpackedTrees(tmp_path).find(digest) is None
    UnpackedTrees(tmp_path).provide(digest, lambda: [file_entry(b"file", b"right")])
    assert file.read_bytes() == b"right"


def sharing(folder):
    return UnpackedTrees(folder / "trees", SharedFiles(folder / "files"))


def tree_with_a_common_file(folder, own):
    files = [file_entry(b"common", b"right"), file_entry(b"own", own)]
    return sharing(folder).provide(tree_digest(files), lambda: files)


def test_trees_share_a_file_and_are_not_hashed_again_for_it(tmp_path, monkeypatch):
    first, second = (tree_with_a_common_file(tmp_path, own) for own in (b"1", b"2"))
    assert (first.folder / "common").samefile(second.folder / "common")
    monkeypatch.setattr("ambit_replay.store.trees.unpacked.tree_digest", None)
    assert sharing(tmp_path).find(first.digest) == first


def test_damage_to_a_shared_file_is_noticed_in_every_tree_and_does_not_spread(tmp_path):
    damaged = [tree_with_a_common_file(tmp_path, own) for own in (b"1", b"2")]
    file = damaged[0].folder / "common"
    times = file.stat()
    file.write_bytes(b"wrong")
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    later = tree_with_a_common_file(tmp_path, b"3")
    assert (later.folder / "common").read_bytes() == b"right"
    assert [sharing(tmp_path).find(tree.digest) for tree in damaged] == [None, None]
    assert (tree_with_a_common_file(tmp_path, b"1").folder / "common").samefile(later.folder / "common")


def test_an_extended_tree_links_its_base_and_replaces_nothing_of_it(tmp_path):
    base = tree_with_a_common_file(tmp_path, b"1")
    added = [file_entry(b"common", b"wrong"), file_entry(b"new", b"2"), file_entry(b"own/below", b"3")]
    tree = UnpackedTrees(tmp_path / "trees").extend(base, added)
    whole = [file_entry(b"common", b"right"), file_entry(b"new", b"2"), file_entry(b"own", b"1")]
    assert tree.digest == tree_digest(whole)
    assert (tree.folder / "common").samefile(base.folder / "common")
    assert [sharing(tmp_path).find(each.digest) for each in (base, tree)] == [base, tree]
    assert sharing(tmp_path).extend(base, added) == tree
    assert not list((tmp_path / "trees").glob(".*"))


def test_extending_a_tree_does_not_pass_off_damage_done_since_its_check(tmp_path):
    trees = sharing(tmp_path)
    base = trees.find(tree_with_a_common_file(tmp_path, b"1").digest)
    (base.folder / "common").write_bytes(b"wrong")
    with pytest.raises(VerificationError, match="changed while it was in use"):
        trees.extend(base, [file_entry(b"new", b"2")])
    assert trees.find(base.digest) is sharing(tmp_path).find(base.digest) is None
    assert [each for each in trees.folder.iterdir() if each.is_dir()] == [base.folder]


def test_a_shared_file_goes_with_the_last_tree_that_has_it(tmp_path):
    kept, _ = (tree_with_a_common_file(tmp_path, own) for own in (b"1", b"2"))
    sharing(tmp_path).remove_unused([kept.digest], stale=float("inf"))
    assert sorted(path.read_bytes() for path in (tmp_path / "files").iterdir()) == [b"1", b"right"]
    assert sharing(tmp_path).find(kept.digest) == kept


def test_a_folder_deeper_than_any_path_can_be_removed(tmp_path):
    (tmp_path / "deep").mkdir()
    descriptor = os.open(tmp_path / "deep", os.O_RDONLY)
    for _ in range(60):
        os.mkdir("d" * 100, dir_fd=descriptor)
        inner = os.open("d" * 100, os.O_RDONLY, dir_fd=descriptor)
        os.close(descriptor)
        descriptor = inner
    os.close(descriptor)
    remove_tree(tmp_path / "deep")
    assert not os.listdir(tmp_path)
