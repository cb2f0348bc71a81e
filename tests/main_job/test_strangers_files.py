"""A stranger's bundle, result or kit gets nothing from the machine that checks it, and no false pass."""

import base64
import json
import shutil

import pytest
import zstandard
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature, encode_dss_signature

from ambit_replay.formats.document import canonical_json
from ambit_replay.formats.result import Withheld
from ambit_replay.runs.verdicts import close_plan
from ambit_replay.trust.attestation import sign
from tests.support.cases import GREETS, candidate_flags, write_candidate, write_case
from tests.support.results import Opened, snapshot

P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


@pytest.fixture
def result(author, tmp_path):
    author("seal", write_case(tmp_path / "case"), "-o", tmp_path / "bundle")
    flags = candidate_flags(tmp_path, {"good": GREETS, "idle": "true"})
    author("run", tmp_path / "bundle", *flags, "-o", tmp_path / "result", "--budget", "seconds=99", code=1)
    return tmp_path / "result"


def test_a_linked_folder_in_a_result_is_refused_and_its_target_left_alone(author, result, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes").write_text("private")
    for name in ("replays", "superseded", "replays/theirs", "blobs/sha512"):
        (result / name).parent.mkdir(exist_ok=True)
        (result / name).symlink_to(tmp_path / "mine")
        for command in (["judge", result], ["export", result, "-o", tmp_path / "kit", "--thin"]):
            assert f"{name} is a symbolic link" in author(*command, code=3).err
        (result / name).unlink()
    assert snapshot(tmp_path / "mine") == {tmp_path / "mine/notes": b"private"}


@pytest.mark.parametrize("trap", ["recipe", "link", "model"])
def test_a_sealed_reference_never_builds_follows_a_link_or_calls_a_model(author, tmp_path, trap, monkeypatch):
    # An honest author's `seal` locks the controls. This one's does not.
    monkeypatch.setattr("ambit_replay.cases.definition.pack_candidate", lambda *_: None)
    case = write_case(tmp_path / "case", files={"oracle/check.sh": "[ -e boom ] && exit 70; exit 1"})
    extra = {"recipe": '[environment]\ncontainerfile = "Containerfile"', "model": 'models = ["openai"]'}
    reference = write_candidate(case / "controls/reference", "true", extra=extra.get(trap, ""))
    (reference / "Containerfile").write_text("FROM scratch\n")
    if trap == "link":
        (reference / "candidate.toml").rename(tmp_path / "elsewhere.toml")
        (reference / "candidate.toml").symlink_to(tmp_path / "elsewhere.toml")
    flags = candidate_flags(tmp_path, {"crasher": "touch boom"})
    run = author("run", case, *flags, "-o", tmp_path / "result", "--json", code=1).json["runs"][0]
    assert "it works on the untouched base" in run["reason"]


def test_a_copy_with_its_findings_withheld_cannot_be_endorsed(author, result, tmp_path):
    withheld = Withheld(findings=tuple(Opened(result, author).records.cases))
    (result / "withheld.json").write_bytes(withheld.to_bytes())
    assert "withheld" in author("replay", result, "-o", tmp_path / "replay", code=2).err


def test_a_failure_relabelled_as_a_fault_keeps_a_replay_from_endorsing(author, result, tmp_path):
    opened = Opened(result, author)
    records, slot = opened.records, opened.slot("idle")
    (run,) = records.attempts[slot]
    records.attempts.put(slot, ())
    records.folder.path_in("runs", run.digest).unlink()
    records.folder.path_in("verdicts", records.verdicts[run.digest][0].digest).unlink()
    excuse = opened.blobs.put(records.evidence(run).model_copy(update={"fault": "bad luck"}).to_bytes())
    records.add_run(
        sign(run.predicate.model_copy(update={"ending": "fault", "evidence": excuse}), author.identity)
    )
    records.result = None
    close_plan(records, author.identity)
    found = author("replay", result, "-o", tmp_path / "replay", "--json").json
    assert (found["outcome"], found["partial"], found["endorses"]) == ("identical", True, False)


def test_one_kind_of_thing_cannot_pass_for_another(author, result, tmp_path):
    author("replay", result, "-o", result / "replays/mine")
    assert "seconds=99" in author("verify", result, "--expect", "result").out
    assert (
        "is a replay and not a result"
        in author("verify", result / "replays/mine", "--expect", "result", code=3).err
    )
    shutil.copytree(tmp_path / "bundle", result, dirs_exist_ok=True)
    assert "both a bundle and a result" in author("verify", result, code=3).err


def with_the_other_signature(raw):
    bundle = json.loads(raw)
    signature = bundle["dsseEnvelope"]["signatures"][0]
    r, s = decode_dss_signature(base64.b64decode(signature["sig"]))
    signature["sig"] = base64.b64encode(encode_dss_signature(r, P256_ORDER - s)).decode()
    return canonical_json(bundle)


@pytest.mark.parametrize("respell", [lambda raw: raw + b"\n", with_the_other_signature])
def test_a_statement_has_one_encoding(author, result, respell):
    path = result / "result.sigstore.json"
    path.write_bytes(respell(path.read_bytes()))
    assert "not in its signer's bytes" in author("verify", result, code=3).err


def test_export_replaces_a_kit_and_no_other_compressed_file(author, result, tmp_path):
    backup = zstandard.compress(b"my backup")
    (tmp_path / "backup.zst").write_bytes(backup)
    author("export", result, "--thin", "-o", tmp_path / "backup.zst", code=2)
    assert (tmp_path / "backup.zst").read_bytes() == backup
    for _ in range(2):
        author("export", result, "--thin", "-o", tmp_path / "kit")


def test_findings_too_large_to_read_back_count_as_a_crash(author, tmp_path, monkeypatch):
    monkeypatch.setattr("ambit_replay.runs.judge.MAX_DOCUMENT_BYTES", 10_000)
    case = write_case(tmp_path / "case", files={"oracle/check.sh": "cat log; exit 1"})
    flags = candidate_flags(tmp_path, {"wordy": "seq 10000 > log"})
    run = author("run", case, *flags, "-o", tmp_path / "result", "--json", code=1).json["runs"][0]
    assert "findings are over 10000 bytes; the candidate broke it" in run["reason"]
