"""Bytes match their digest, and a tree has one spelling."""

import random

import pytest
import zstandard

from ambit_replay.errors import VerificationError
from ambit_replay.store.blobs import Blobs, RepackedBlobs
from ambit_replay.store.trees import archives, tar
from ambit_replay.store.trees.archives import check_archive, decompress, entries_of
from ambit_replay.store.trees.entries import CHUNK_BYTES, MAX_PATH_BYTES, Entry, Kind, file_entry
from ambit_replay.store.trees.known_archives import KnownArchives
from ambit_replay.store.trees.tar import tar_chunks
from tests.hardening.signed_world import (
    NOTHING,
    blob,
    refused,
    store,
    tree,
)

LONGEST_PATH = b"/".join([b"a" * 255] * 11 + [b"b" * 254, b"c"])


def spelt(*entries):
    return b"".join(tar_chunks(entries))


def read(data):
    return [(each.path, each.kind, each.target, b"".join(each.chunks)) for each in entries_of([data], "It")]


def with_bytes(data, offset, new):
    return data[:offset] + new + data[offset + len(new) :]


ONE_FILE, LONG_NAME = spelt(file_entry(b"a", b"x")), spelt(file_entry(b"a" * 101, b""))


def test_a_tree_at_every_limit_is_read_back():
    members = [
        (b"a" * 100, Kind.EXECUTABLE, b"", b"x" * 512),
        (LONGEST_PATH, Kind.FILE, b"", b"x" * (CHUNK_BYTES + 1)),
        (b"b", Kind.FOLDER, b"", b""),
        (b"b/gone", Kind.DELETED, b"", b""),
        (b"b.link", Kind.LINK, b"t" * 100, b""),
        (b"c" * 101, Kind.LINK, b"t" * 4095, b""),
    ]
    data = spelt(
        *(Entry(path, kind, len(content), target, [content]) for path, kind, target, content in members)
    )
    assert len(LONGEST_PATH) == MAX_PATH_BYTES
    assert read(data) == members
    assert [each.path for each in entries_of([data], "It")] == [member[0] for member in members]


UNSOUND = {
    "climbs out": (spelt(file_entry(b"a/../b", b"")), "not a plain relative"),
    "absolute": (spelt(file_entry(b"/a", b"")), "not a plain relative"),
    "a null in a name": (spelt(file_entry(b"a\0b", b"")), "not a plain relative"),
    "long name": (spelt(file_entry(b"a/" + b"a" * 256, b"")), "too long"),
    "long path": (spelt(file_entry(LONGEST_PATH + b"c", b"")), "too long"),
    "long target": (spelt(Entry(b"a", Kind.LINK, target=b"t" * 4096)), "too long"),
    "no target": (spelt(Entry(b"a", Kind.LINK)), "no valid target"),
    "a null in a target": (spelt(Entry(b"a", Kind.LINK, target=b"a\0b")), "no valid target"),
    "a folder with a target": (spelt(Entry(b"a", Kind.FOLDER, target=b"b")), "not canonical"),
    "out of order": (spelt(file_entry(b"b", b""), file_entry(b"a", b"")), "out of order"),
    "a folder twice": (spelt(*[Entry(b"a", Kind.FOLDER)] * 2), "repeated"),
    "through a link": (spelt(Entry(b"a", Kind.LINK, target=b".."), file_entry(b"a/b", b"")), "out of order"),
    "hard link": (with_bytes(ONE_FILE, 156, b"1"), "a hard link"),
    "an owner": (with_bytes(ONE_FILE, 265, b"root"), "not canonical"),
    "a long name's owner": (with_bytes(LONG_NAME, 265, b"root"), "not canonical"),
    "size in words": (with_bytes(ONE_FILE, 124, b"x"), "not a number"),
    "small size in binary": (with_bytes(ONE_FILE, 124, b"\x80" + (1).to_bytes(11)), "not canonical"),
    "padding": (with_bytes(ONE_FILE, 513, b"x"), "padding is not empty"),
    "cut short": (ONE_FILE[:-1], "cut short"),
    "in the end": (ONE_FILE[:-1] + b"x", "follow its end"),
    "after the end": (ONE_FILE + b"\0", "follow its end"),
}


@pytest.mark.parametrize("name", UNSOUND)
def test_any_other_encoding_is_refused(name):
    data, words = UNSOUND[name]
    with refused(words):
        read(data)
    with refused(words):
        tar.check_tar([data], "It")


def verdict_of(reader, chunks):
    try:
        list(reader(chunks, "It") or ())
    except VerificationError as error:
        return error.message
    return None


def with_checksum_mended(data, header):
    total = sum(with_bytes(data[header : header + 512], 148, b" " * 8))
    return with_bytes(data, header + 148, b"%06o\0 " % total)


@pytest.mark.parametrize("byte", [0, 1, *b"./07a", 0x80])
def test_the_quick_check_and_the_reader_agree_on_every_changed_byte(byte):
    whole = spelt(file_entry(b"a", b""), file_entry(b"b/.c", b"x"), file_entry(b"c", b""))
    for offset in range(512, 1536):
        changed = with_bytes(whole, offset, bytes([byte]))
        for data in (changed, with_checksum_mended(changed, 512)):
            assert verdict_of(tar.check_tar, [data]) == verdict_of(entries_of, [data]), offset


def test_a_tree_may_be_split_or_cut_anywhere():
    data = spelt(file_entry(b"a", b"x"), file_entry(b"b", b"y" * 512), file_entry(b"c" * 101, b"z"))
    for offset in range(0, len(data), 64):
        parts = [data[:offset], data[offset:]]
        assert b"".join(tar_chunks(entries_of(parts, "It"))) == data
        assert verdict_of(tar.check_tar, parts) is None
        assert "cut short" in verdict_of(tar.check_tar, parts[:1])


def test_a_file_of_8_gib_has_its_size_in_binary():
    header = next(tar_chunks([Entry(b"a", Kind.FILE, 8**11)]))
    assert next(entries_of([header], "It")).size == 8**11


def test_a_tree_has_a_limit_on_entries(monkeypatch):
    monkeypatch.setattr(tar, "MAX_ENTRIES", 1)
    assert len(read(ONE_FILE)) == 1
    with refused("more than 1 entries"):
        read(spelt(file_entry(b"a", b""), file_entry(b"b", b"")))
    with refused("more than 1 entries"):
        tar.check_tar([spelt(file_entry(b"a", b""), file_entry(b"b", b""))], "It")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"digest": NOTHING}, "does not unpack to the tree"),
        ({"size": 2049}, "does not unpack to the tree"),
        ({"size": 2047}, "unpacks to more than 2047 bytes"),
        ({"size": 2**16 + 100 * tree(b"x").blob.size}, "does not unpack to the tree"),
        ({"size": 2**16 + 100 * tree(b"x").blob.size + 1}, "larger than the limit"),
        ({"blob": blob(b"not zstd")}, "is damaged"),
    ],
)
def test_an_archive_is_what_it_says(tmp_path, changes, words):
    archive = tree(b"x").model_copy(update=changes)
    store(tmp_path, archive.blob)
    with refused(words):
        check_archive(archive, Blobs(tmp_path), "It")


def test_no_blob_is_large_enough_to_lift_the_limit_on_a_tree():
    assert archives.most_tree_bytes(blob(b"").model_copy(update={"size": 2**40})) == 64 * 2**30


@pytest.mark.parametrize("size", [0, 2**16 + 50_000, 3 * CHUNK_BYTES, 150 * CHUNK_BYTES])
def test_a_tree_that_compresses_too_well_is_padded_no_more_than_it_must_be(tmp_path, size):
    blobs = Blobs(tmp_path)
    archive = archives.pack([file_entry(b"zeros", bytes(size))], blobs)
    check_archive(archive, blobs, "It")
    assert archive.blob.size < size / 100 + 100


def test_every_frame_of_a_stream_is_unpacked():
    assert b"".join(decompress([zstandard.compress(b"a"), b"", zstandard.compress(b"b")], "It")) == b"ab"


@pytest.mark.parametrize("content", [b"wrong", b"right and more", b"righ", None])
def test_a_blob_is_what_its_digest_says(tmp_path, content):
    blobs = Blobs(tmp_path)
    named = blobs.put(b"right")
    assert (blobs.read(named.digest, "It"), blobs.is_intact(named)) == (b"right", True)
    blobs.path(named.digest).unlink()
    if content:
        blobs.path(named.digest).write_bytes(content)
    assert not blobs.is_intact(named)
    for attempt in (lambda: blobs.read(named.digest, "It"), lambda: blobs.check(named, "It")):
        with refused("has been changed" if content else "is missing"):
            attempt()


def test_a_name_or_target_gets_a_header_of_its_own_only_past_100_bytes():
    sizes = [len(spelt(Entry(b"a" * length, Kind.LINK, target=b"t" * length))) for length in (100, 101)]
    assert sizes == [3 * 512, 7 * 512]


def test_a_large_archive_is_read_a_chunk_at_a_time_and_checked_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_READ_AHEAD_FROM_BYTES", 0)
    monkeypatch.setattr(archives, "_CHUNKS_AHEAD", 1)
    blobs, content = Blobs(tmp_path), random.Random(0).randbytes(2 * CHUNK_BYTES)
    archive = archives.pack([file_entry(b"a", content)], blobs)
    assert max(map(len, blobs.chunks(archive.blob, "It"))) == CHUNK_BYTES
    assert max(map(len, decompress(blobs.chunks(archive.blob, "It"), "It"))) == CHUNK_BYTES
    assert archive.digest == archives.tree_digest(archives.archive_entries(archive, blobs, "It"))
    with refused("does not unpack to"):
        check_archive(archive.model_copy(update={"digest": NOTHING}), blobs, "It")


def test_a_known_archive_is_still_hashed_and_vouches_for_no_other(tmp_path):
    archive, known, blobs = (
        tree(random.Random(0).randbytes(2**20)),
        KnownArchives(tmp_path / "notes"),
        Blobs(tmp_path),
    )
    store(tmp_path, archive.blob)
    known.check(archive, blobs, "It")
    assert len(list(tmp_path.glob("notes/*"))) == 1
    for _ in range(2):
        with refused("does not unpack to"):
            known.check(archive.model_copy(update={"digest": NOTHING}), blobs, "It")
    blobs.path(archive.blob.digest).write_bytes(bytes(archive.blob.size))
    with refused("has been changed"):
        known.check(archive, blobs, "It")


def test_a_repacked_tree_replaces_a_damaged_blob(tmp_path):
    held, archive = RepackedBlobs(tmp_path), tree(b"mine")
    store(tmp_path, archive.blob)
    repacked = archives.pack([file_entry(b"file", b"mine")], held).blob
    held.note_repacked(archive, repacked, "It")
    assert held.as_held(archive) == archive
    held.path(archive.blob.digest).write_bytes(b"damaged")
    held.note_repacked(archive, repacked, "It")
    assert held.as_held(archive).blob == repacked
    check_archive(archive, held, "It")


@pytest.mark.parametrize("is_repacked", [False, True])
def test_a_strangers_tree_that_names_another_cases_blob_does_that_case_no_harm(tmp_path, is_repacked):
    home, kit, mine = RepackedBlobs(tmp_path / "home"), RepackedBlobs(tmp_path / "kit"), tree(b"mine")
    if is_repacked:
        home.note_repacked(mine, archives.pack([file_entry(b"file", b"mine")], home).blob, "It")
    else:
        store(home.root, mine.blob)
    packed = archives.pack([file_entry(b"file", b"theirs")], kit)
    theirs = packed.model_copy(update={"blob": mine.blob.model_copy(update={"size": 1})})
    kit.note_repacked(theirs, packed.blob, "It")
    check_archive(theirs, kit, "It")
    home.copy_archive_from(kit, theirs, "It")
    check_archive(mine, home, "It")
