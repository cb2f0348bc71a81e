import json

import pytest
from cryptography import x509

from ambit_replay.errors import VerificationError
from ambit_replay.formats.document import canonical_json
from ambit_replay.formats.result import Result
from ambit_replay.trust.attestation import authenticate
from tests.support.sigstore_authorities import PEM
from tests.trust.helpers import cosign


def times(world, path, *flags):
    return {each["of"]: each for each in world.auditor("verify", path, "--json", *flags).json["times"]}


def test_verify_says_what_dates_each_seal_and_plan(world):
    pinned = ("--trust", world.authority)
    dated = times(world, world.result, *pinned)
    assert [each["kinds"] for each in dated.values()] == [["timestamp"]] * 3
    assert dated["the seal of greeting"]["existed_by"] <= dated["the plan"]["existed_by"]
    assert (
        "the seal of greeting has an RFC 3161 timestamp, so it existed by"
        in world.auditor("verify", world.bundle, *pinned).out
    )
    assert "the plan has only its signer's word" in world.auditor("verify", world.undated, *pinned).out


def test_a_timestamp_counts_only_under_its_own_pinned_root(world, sigstore):
    said = world.auditor("verify", world.result, "--trust", sigstore.timestamper.chain).out
    assert "its timestamp is from no authority that you have pinned" in said
    assert "existed by" not in said
    root_alone = world.folder / "root.pem"
    root_alone.write_bytes(
        x509.load_pem_x509_certificates(world.authority.read_bytes())[-1].public_bytes(PEM)
    )
    assert times(world, world.result, "--trust", root_alone)["the plan"]["existed_by"]


def test_a_seal_from_before_is_dated_by_the_index_that_names_it(world, sigstore):
    plain, stamped = world.folder / "plain", world.folder / "stamped"
    world.runner("seal", world.case, "-o", plain)
    assert "each time is its signer's own word" in world.runner("verify", plain).out
    world.runner("seal", world.case, "-o", stamped, AMBIT_REPLAY_TIMESTAMP=sigstore.timestamp_url)
    said = world.runner("verify", stamped, "--trust", sigstore.root).out
    assert "the seal of greeting is named by the index, which has an RFC 3161 timestamp" in said


def test_a_policy_can_require_evidence_of_time(world, sigstore):
    policy = world.folder / "policy.toml"
    policy.write_text('require_time = true\nroots = ["authority.pem"]\n')
    world.auditor("verify", world.result, "--trust", policy)
    assert "dates the plan" in world.auditor("verify", world.undated, "--trust", policy, code=3).err
    # Dating the result afterwards does not preregister its plan.
    world.judge("--timestamp", sigstore.timestamp_url, "judge", world.undated, *world.trust, code=1)
    assert times(world, world.undated, "--trust", sigstore.root)["the plan"]["through"] == "the result"
    world.auditor("verify", world.undated, "--trust", policy, "--trust", sigstore.root, code=3)


def test_a_timestamp_cannot_be_moved_to_another_statement(world):
    dated, undated = (
        json.loads((each / "result.sigstore.json").read_bytes()) for each in (world.result, world.undated)
    )
    undated["verificationMaterial"] = dated["verificationMaterial"]
    with pytest.raises(VerificationError, match="timestamp: it is of another signature"):
        authenticate(canonical_json(undated), "It", Result, roots=())


def test_nothing_is_signed_undated_when_the_authority_fails(world, sigstore):
    sigstore.broken.add("timestamp")
    output = world.folder / "other"
    said = world.runner("--timestamp", sigstore.timestamp_url, "seal", world.case, "-o", output, code=4)
    assert "gave no timestamp" in said.err
    assert not output.exists()


def test_cosign_verifies_a_key_and_its_timestamp(world, sigstore):
    flags = ("--insecure-ignore-tlog", "--key")
    verified, said = cosign(
        world.undated, world.folder, "--trusted-root", sigstore.root, *flags, world.judge.key
    )
    assert verified, said
    assert not cosign(world.undated, world.folder, "--trusted-root", sigstore.root, *flags, world.runner.key)[
        0
    ]
    dated = ("--trusted-root", sigstore.root, "--use-signed-timestamps", *flags, world.judge.key)
    assert not cosign(world.undated, world.folder, *dated)[0]
    world.judge("--timestamp", sigstore.timestamp_url, "judge", world.undated, *world.trust, code=1)
    verified, said = cosign(world.undated, world.folder, *dated)
    assert verified, said
