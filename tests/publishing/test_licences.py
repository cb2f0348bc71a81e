"""A package whose licence forbids passing it on stays out of kits and published copies."""

import hashlib
import shutil

import pytest

from ambit_replay.cases.candidate_folder import CandidateLock
from ambit_replay.distribution.kit import unpack_kit
from ambit_replay.store.config_files import read_lock
from tests.support.cases import GREETS, write_candidate, write_case

ENVIRONMENT = '[environment]\npackages = ["tree"]\n'


def digests_below(folder):
    return {hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.long
def test_a_kit_holds_all_but_the_package_that_may_not_be_passed_on(author, person, cache, tmp_path):
    case = write_case(tmp_path / "greeting", top='exposure = "public"', environment="")
    settings = f'fetch_only = ["Tree"]\n{ENVIRONMENT}'
    candidate = write_candidate(tmp_path / "agent", f"tree --version && {GREETS}", extra=settings)
    result, kit, empty = tmp_path / "result", tmp_path / "kit", tmp_path / "empty-cache"
    author("run", case, "-c", candidate, "-o", result)
    lock = read_lock(candidate / "candidate.lock", CandidateLock).environment
    (tree,) = lock.downloads_named(["tree"])

    assert f"fetches tree {tree.version}," in author("export", result, "-o", kit).out
    author("publish", result, tmp_path / "published")
    (tmp_path / "unpacked").mkdir()
    assert lock.root not in unpack_kit(kit, tmp_path / "unpacked").trees()
    assert tree.sha256 not in digests_below(tmp_path / "unpacked") | digests_below(tmp_path / "published")

    stranger = person("stranger")
    replay = ("replay", kit, "--unknown-signer", "--offline", "-o", tmp_path / "replay", "--json")
    said = stranger(*replay, code=4, AMBIT_REPLAY_CACHE=str(empty))
    assert f"get {tree.filename} yourself and save it as {empty / 'downloads' / tree.sha256}" in said.err
    shutil.copy(cache / "downloads" / tree.sha256, empty / "downloads")
    assert stranger(*replay, AMBIT_REPLAY_CACHE=str(empty)).json["outcome"] == "identical"


def test_a_name_that_cannot_be_fetched_is_refused(author, tmp_path):
    candidate = write_candidate(tmp_path / "agent", GREETS, extra='fetch_only = ["tree"]')
    said = author(
        "run", write_case(tmp_path / "greeting"), "-c", candidate, "-o", tmp_path / "result", code=2
    )
    assert "fetch_only names tree" in said.err
