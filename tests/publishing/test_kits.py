"""A kit stores once what its cases share, and opens under any version of zstd."""

import random

import pytest

from ambit_replay.errors import InputError
from ambit_replay.store.blobs import Blobs, RepackedBlobs
from ambit_replay.store.trees.archives import pack
from ambit_replay.store.trees.entries import file_entry
from ambit_replay.store.trees.expansion_limits import padding
from tests.support.cases import GREETS, write_candidate, write_case

SHARED = random.Random(0).randbytes(2**20)


@pytest.fixture
def kit(author, tmp_path):
    """Three cases, whose bases are versions of one large file."""
    for name in ("one", "two", "three"):
        files = {"base/data": name.encode() + SHARED}
        write_case(tmp_path / "cases" / name, top='exposure = "public"', environment="", files=files)
    candidate = write_candidate(tmp_path / "good", "[ -s data ] && echo hello > greeting.txt")
    author("run", tmp_path / "cases", "-c", candidate, "-o", tmp_path / "result")
    author("export", tmp_path / "result", "--thin", "-o", tmp_path / "kit")
    return tmp_path / "kit"


def endorsed(who, source, output):
    return who("replay", source, "--unknown-signer", "-o", output, "--json").json["endorsed"]


def test_three_versions_of_a_base_take_the_space_of_one(kit, person, tmp_path):
    assert kit.stat().st_size < 1.1 * len(SHARED)
    auditor = person("auditor")
    assert endorsed(auditor, kit, tmp_path / "replay") == 3
    assert not (auditor.home / "store/repacked").exists()


def test_a_reader_whose_zstd_writes_other_bytes_can_replay_clean_and_export(
    kit, author, person, tmp_path, monkeypatch
):
    auditor = person("auditor")
    monkeypatch.setattr("ambit_replay.store.trees.archives.padding", lambda size: padding(max(size, 1)))
    assert endorsed(auditor, kit, tmp_path / "replay") == 3
    assert len(list(auditor.home.glob("store/repacked/*"))) == 3
    auditor("store", "clean", "--unused-days", 10**5, AMBIT_REPLAY_CACHE=str(tmp_path / "no-cache"))
    assert endorsed(auditor, tmp_path / "result", tmp_path / "from-the-store") == 3
    auditor("export", tmp_path / "result", "--thin", "-o", tmp_path / "again", "--trust", author.key)
    assert (tmp_path / "again").stat().st_size < 1.1 * len(SHARED)
    author("verify", tmp_path / "again")

    first, second, _ = auditor.home.glob("store/repacked/*")
    first.write_bytes(second.read_bytes())
    said = auditor("replay", tmp_path / "result", "--unknown-signer", "-o", tmp_path / "swapped", code=3)
    assert "does not unpack to the tree" in said.err


def test_a_kit_is_padded_to_meet_the_limit_on_its_pool(author, tmp_path):
    case = write_case(tmp_path / "case", environment="", files={"base/data": bytes(10 * 2**20)})
    author("run", case, "-c", write_candidate(tmp_path / "good", GREETS), "-o", tmp_path / "result")
    author("export", tmp_path / "result", "--thin", "-o", tmp_path / "kit")
    author("verify", tmp_path / "kit")


def test_a_bundle_takes_only_the_signed_bytes(tmp_path):
    held = RepackedBlobs(tmp_path / "store")
    archive = pack([file_entry(b"a", b"x")], Blobs(tmp_path / "author"))
    held.note_repacked(archive, held.put(b"another compression"), "It")
    with pytest.raises(InputError, match="came from a kit"):
        Blobs(tmp_path / "bundle").copy_archive_from(held, archive, "It")
    Blobs(tmp_path / "author").copy_archive_from(held, archive, "It")
