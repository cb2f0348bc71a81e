"""Ways in which other harnesses' records have been changed or lost, each tried on a signed result."""

import base64
import json
import shutil

import pytest

from ambit_replay.formats.digests import digest_of, to_hex
from ambit_replay.formats.document import canonical_json
from ambit_replay.formats.result import Result
from ambit_replay.formats.states import State
from ambit_replay.results.folder import ResultFolder
from ambit_replay.store.files import locked_folder
from ambit_replay.trust.attestation import sign
from tests.support.results import snapshot
from tests.trust.helpers import statement_in


def refusal(world):
    return world.auditor("verify", world.result, "--unknown-signer", code=3).err


def close_again(world, change):
    folder = ResultFolder(world.result)
    result = folder.read("result", Result, ()).predicate
    folder.write(
        "result", sign(result.model_copy(update={"rows": change(result.rows)}), world.judge.identity)
    )


def test_an_edited_verdict_fails_though_its_hash_is_made_to_match(world):
    for path in (world.result / "verdicts").iterdir():
        bundle, statement = json.loads(path.read_bytes()), statement_in(path.read_bytes())
        if statement["predicate"]["state"] == "valid_task_failure":
            statement["predicate"]["state"] = "valid_task_success"
            bundle["dsseEnvelope"]["payload"] = base64.b64encode(canonical_json(statement)).decode()
            raw = canonical_json(bundle)
            path.rename(path.with_name(f"{to_hex(digest_of(raw))}.sigstore.json")).write_bytes(raw)
    assert "signature does not hold" in refusal(world)


def test_its_own_signer_cannot_drop_the_failed_row(world):
    close_again(world, lambda rows: tuple(row for row in rows if row.state is State.SUCCESS))
    assert "drops the planned run of idle" in refusal(world)


def test_its_own_signer_cannot_change_a_score(world):
    close_again(world, lambda rows: tuple(row.model_copy(update={"state": State.SUCCESS}) for row in rows))
    assert "disagrees with the signed verdicts" in refusal(world)


@pytest.mark.parametrize(
    ("shelf", "cause"), [("runs", "does not belong"), ("verdicts", "run that is missing")]
)
def test_records_cannot_be_spliced_from_another_result(world, shelf, cause):
    shutil.copytree(world.undated / shelf, world.result / shelf, dirs_exist_ok=True)
    assert cause in refusal(world)


@pytest.mark.parametrize(
    "change",
    [
        lambda bundle: bundle["dsseEnvelope"].update(signatures=[]),
        lambda bundle: bundle["dsseEnvelope"].update(signatures=[{"sig": ""}]),
        lambda bundle: bundle.update(verificationMaterial={"tlogEntries": []}),
        lambda bundle: bundle.update(verificationMaterial={"hmac": "trust me"}),
    ],
    ids=["none", "empty", "no-certificate", "unknown-scheme"],
)
def test_a_signature_that_cannot_be_checked_fails(world, change):
    path = world.result / "result.sigstore.json"
    bundle = json.loads(path.read_bytes())
    change(bundle)
    path.write_bytes(canonical_json(bundle))
    assert path.name in refusal(world)


def test_another_plan_never_overwrites_evidence(world):
    before = snapshot(world.result)
    said = world.runner(
        "run", world.bundle, "--candidate", world.good, "-o", world.result, *world.trust, code=2
    )
    assert "another plan" in said.err
    assert snapshot(world.result) == before


def test_judging_again_appends_and_history_cannot_be_cut(world):
    before = set(snapshot(world.result).values())
    world.judge("judge", world.result, *world.trust, code=1)
    assert before < set(snapshot(world.result).values())
    shutil.rmtree(world.result / "superseded")
    assert "supersedes one that is missing" in refusal(world)


def test_two_commands_cannot_write_one_result(world):
    before = snapshot(world.result)
    with locked_folder(world.result):
        assert "Another command is writing" in world.judge("judge", world.result, *world.trust, code=2).err
    assert snapshot(world.result) == before
