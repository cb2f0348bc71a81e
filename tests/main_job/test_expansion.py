"""What compresses too well is refused from a stranger, and padded when it is the user's own."""

import pytest

from ambit_replay.cases import vault
from ambit_replay.distribution import kit, kit_writer
from ambit_replay.store.trees import archives
from ambit_replay.store.trees.expansion_limits import Expansion
from tests.support.cases import GREETS, write_candidate, write_case

ZEROS = bytes(2**20)
PLACES = {
    "base": ({"base/zeros": ZEROS}, GREETS),
    "oracle": ({"oracle/zeros": ZEROS}, GREETS),
    "workspace": ({}, f"{GREETS}; head -c {len(ZEROS)} /dev/zero > zeros"),
}


def run(author, tmp_path, files, script):
    case, candidate = write_case(tmp_path / "case", files=files), write_candidate(tmp_path / "one", script)
    return author("run", case, "-c", candidate, "-o", tmp_path / "result", code=None)


@pytest.mark.parametrize("place", PLACES)
def test_a_file_of_zeros_is_sealed_judged_and_verified(author, tmp_path, place):
    assert run(author, tmp_path, *PLACES[place]).code == 0
    author("verify", tmp_path / "result")


@pytest.mark.parametrize("place", PLACES)
def test_without_padding_it_is_refused(author, tmp_path, monkeypatch, place):
    for module in (archives, vault):
        monkeypatch.setattr(module, "compress_within", lambda _, chunks: archives.compress(chunks))
    said = run(author, tmp_path, *PLACES[place])
    assert said.code == 3
    assert ("unpacks to more than" if place == "oracle" else "larger than the limit") in said.err


@pytest.mark.parametrize(
    "limits",
    [{"KIT_EXPANSION": Expansion(allowance=0, times=1)}, {"ALLOWED_ENTRIES": 0, "BYTES_PER_ENTRY": 10_000}],
    ids=["bytes", "entries"],
)
def test_a_kit_is_padded_to_meet_its_readers_limits(author, tmp_path, monkeypatch, limits):
    run(author, tmp_path, {}, GREETS)
    author("export", tmp_path / "result", "--thin", "-o", tmp_path / "unpadded.kit")
    for name, value in limits.items():
        monkeypatch.setattr(kit, name, value)
        monkeypatch.setattr(kit_writer, name, value)
    assert "unpacks to more than" in author("verify", tmp_path / "unpadded.kit", code=3).err
    author("export", tmp_path / "result", "--thin", "-o", tmp_path / "padded.kit")
    author("verify", tmp_path / "padded.kit")
