"""A pool gives back exactly its trees, within limits."""

import random

import pytest
import zstandard

from ambit_replay.errors import VerificationError
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import decompress, tree_digest
from ambit_replay.store.trees.entries import CHUNK_BYTES, Attributes, Entry, Kind, file_entry
from ambit_replay.store.trees.pool import PoolWriter, pooled_tar, unpack_pool
from ambit_replay.store.trees.tar import tar_chunks

# Further apart than zstd looks by default.
NOISE = random.Random(0).randbytes(3 * CHUNK_BYTES)
SMALL = [file_entry(b"a", b"one"), file_entry(b"b", b"two")]


def packed(folder, *trees):
    with (folder / "spool").open("w+b") as file:
        writer = PoolWriter(file)
        for tree in trees:
            writer.add(tree_digest(tree), tree)
        return writer.pack(Blobs(folder))


def tars(pool, folder):
    (folder / "pool").unlink(missing_ok=True)
    unpack_pool(pool, Blobs(folder), folder / "pool", "It")
    return [b"".join(pooled_tar(tree, folder / "pool", "It")) for tree in pool.trees]


def test_every_kind_of_entry_comes_back_and_an_empty_pool_is_none(tmp_path):
    odd = [
        file_entry(b"empty", b""),
        Entry(b"folder", Kind.FOLDER),
        Entry(b"folder/" + b"long" * 40, Kind.EXECUTABLE, 3, chunks=[b"one"]),
        Entry(b"gone", Kind.DELETED),
        Entry(b"link", Kind.LINK, target=b"far/" * 50),
        Entry(b"private", Kind.FILE, 3, chunks=[b"two"], attributes=Attributes(0o600, 10**9, 1)),
    ]
    trees = (SMALL, odd, [])
    assert tars(packed(tmp_path, *trees, SMALL), tmp_path) == [b"".join(tar_chunks(each)) for each in trees]
    assert packed(tmp_path) is None


def test_equal_files_and_versions_of_one_file_are_stored_once(tmp_path):
    trees = [
        [file_entry(b"pack-%d" % number, b"new" * number + NOISE), file_entry(b"same", NOISE[::-1])]
        for number in range(3)
    ]
    pool = packed(tmp_path, *trees)
    assert pool.blob.size < 2.1 * len(NOISE)
    assert tars(pool, tmp_path) == [b"".join(tar_chunks(each)) for each in trees]


def test_a_tree_that_is_not_the_one_named_is_not_added(tmp_path):
    with (tmp_path / "spool").open("w+b") as file, pytest.raises(VerificationError, match="changed while"):
        PoolWriter(file).add(tree_digest([]), SMALL)


def test_a_pool_is_padded_to_meet_the_limit_on_its_trees(tmp_path):
    pool = packed(tmp_path, [file_entry(b"zeros", bytes(CHUNK_BYTES))])
    tars(pool, tmp_path)
    with pytest.raises(VerificationError, match="unpacks to more than"):
        tars(pool.model_copy(update={"trees": pool.trees * 2}), tmp_path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"digest": tree_digest([])}, "does not unpack to"),
        ({"size": 5000}, "does not unpack to"),
        ({"size": 1000}, "out of place"),
        ({"listing": (2**40, 1024)}, "out of place"),
        ({"listing": (1, 1024)}, "not a valid tree"),
    ],
)
def test_a_tree_is_what_the_pool_says(tmp_path, change, words):
    pool = packed(tmp_path, SMALL)
    with pytest.raises(VerificationError, match=words):
        tars(pool.model_copy(update={"trees": (pool.trees[0].model_copy(update=change),)}), tmp_path)


def test_no_change_to_a_pools_pieces_gives_another_tree(tmp_path):
    pool, blobs = packed(tmp_path, SMALL), Blobs(tmp_path)
    whole = b"".join(decompress(blobs.chunks(pool.blob, "It"), "It"))
    flipped = [
        whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :] for at in (*range(60), *range(560, 590))
    ]
    for data in (
        *flipped,
        whole[:10],
        whole[:17],
        whole[:-1],
        whole + b"x",
        whole + whole,
        whole + bytes(16),
    ):
        with pytest.raises(VerificationError):
            tars(pool.model_copy(update={"blob": blobs.put(zstandard.compress(data))}), tmp_path)
