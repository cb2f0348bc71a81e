"""Each test breaks one thing in a valid signed world, and expects a refusal that names it."""

import base64
import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from ambit_replay.formats.digests import to_hex
from ambit_replay.formats.result import Result, Run
from ambit_replay.formats.states import State
from ambit_replay.results.findings import write_findings
from ambit_replay.results.folder import ResultFolder
from ambit_replay.runs.verdicts import close_plan
from ambit_replay.store.blobs import Blobs
from ambit_replay.trust.attestation import authenticate, sign
from tests.support.cases import GREETS, candidate_flags, write_case
from tests.support.people import Person
from tests.support.results import Opened, snapshot


@dataclasses.dataclass
class World:
    """An author sealed `bundle`; a runner without its key ran `unjudged`; a judge made that into `result`."""

    folder: Path
    author: Person
    runner: Person
    judge: Person
    auditor: Person
    candidates: list

    @property
    def trust(self):
        return [word for who in (self.author, self.runner, self.judge) for word in ("--trust", who.key)]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    people = [Person(folder, name) for name in ("author", "runner", "judge", "auditor")]
    world = World(folder, *people, candidate_flags(folder, {"good": f"{GREETS}; echo done", "idle": "true"}))
    world.author("seal", write_case(folder / "greeting"), "-o", folder / "bundle")
    world.author("grant", folder / "bundle", "--to", world.judge.key)
    for name in ("unjudged", "another"):
        said = world.runner(
            "run", folder / "bundle", *world.candidates, "-o", folder / name, *world.trust, "--json", code=5
        )
        assert set(said.states.values()) == {"pending_adjudication"}
    shutil.copytree(folder / "unjudged", folder / "result")
    said = world.judge(
        "judge", folder / "result", "--bundle", folder / "bundle", *world.trust, "--json", code=1
    )
    assert said.states == {"good": "valid_task_success", "idle": "valid_task_failure"}
    for who in people[:3]:
        world.auditor("trust", "add", who.key, "--role", who.name)
        world.judge("trust", "add", who.key)
    return world


@pytest.fixture
def result(world, tmp_path):
    return shutil.copytree(world.folder / "result", tmp_path / "result")


def flip(path, others):
    data = bytearray(path.read_bytes() or b"\0")
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def remove(path, others):
    path.unlink()


def swap(path, others):
    """For the most alike of the other pieces: one in the same folder, where there is one."""
    path.write_bytes(others[max(others, key=lambda other: (other != path, other.parent == path.parent))])


def test_the_untouched_world_verifies_with_each_signer_in_one_role(world):
    found = world.auditor("verify", world.folder / "result", "--json").json
    assert {party["name"]: party["roles"] for party in found["signers"]} == {
        "author": ["author"],
        "runner": ["runner"],
        "judge": ["judge"],
    }
    words = world.auditor("verify", world.folder / "result").out
    assert "This does not prove" in words
    assert "only an independent replay" in words


@pytest.mark.parametrize("damage", [flip, remove, swap])
@pytest.mark.parametrize("kind", ["bundle", "result"])
def test_any_damaged_piece_is_refused_by_name_before_anything_runs(world, tmp_path, kind, damage):
    copy = shutil.copytree(world.folder / kind, tmp_path / kind)
    pieces = snapshot(copy)
    assert len(pieces) > 10
    bundle = copy if kind == "bundle" else world.folder / "bundle"
    use = ["run", copy, *world.candidates] if kind == "bundle" else ["replay", copy, "--bundle", bundle]
    for path, content in pieces.items():
        damage(path, pieces)
        refusal = world.auditor("verify", copy, code=3).err
        # These two are known only by what then fails to follow from them.
        indirectly = {"index.json": "manifest", "cases": "their grant is missing"}
        hints = [path.name[:12], *(hint for part, hint in indirectly.items() if part in path.parts[-2:])]
        assert any(hint in refusal for hint in hints), refusal
        world.auditor(*use, "-o", tmp_path / "out", code=3)
        assert not (tmp_path / "out").exists()
        path.write_bytes(content)
    world.auditor("verify", copy)


def test_a_run_from_another_plan_cannot_be_spliced_in(world, result):
    stranger = next((world.folder / "another/runs").iterdir())
    shutil.copy(stranger, result / "runs")
    assert f"{stranger.name} does not belong to the plan" in world.auditor("verify", result, code=3).err


@pytest.mark.parametrize("how", ["row removed", "row emptied"])
def test_the_runner_cannot_sign_a_result_that_drops_a_run(world, tmp_path, how):
    folder = ResultFolder(shutil.copytree(world.folder / "unjudged", tmp_path / "result"))
    signed = folder.read("result", Result, ()).predicate
    kept, dropped = signed.rows
    folder.path_in("runs", dropped.attempts[0]).unlink()
    emptied = dropped.model_copy(update={"attempts": (), "state": State.UNSUPPORTED})
    rows = (kept,) if how == "row removed" else (kept, emptied)
    folder.write("result", sign(signed.model_copy(update={"rows": rows}), world.runner.identity))
    assert "drops the planned run of idle on greeting" in world.auditor("verify", folder.path, code=3).err


def test_the_runner_cannot_retry_a_run_that_had_no_infrastructure_failure(world, result):
    first = authenticate(next((result / "runs").iterdir()).read_bytes(), "A run", Run, roots=())
    ResultFolder(result).add(
        "runs", sign(first.predicate.model_copy(update={"attempt": 2}), world.runner.identity)
    )
    assert "though it had no infrastructure failure" in world.auditor("verify", result, code=3).err


def test_deleting_a_run_and_resuming_earns_no_second_try(world, tmp_path):
    folder = shutil.copytree(world.folder / "unjudged", tmp_path / "result")
    next((folder / "runs").iterdir()).unlink()
    said = world.runner("run", world.folder / "bundle", *world.candidates, "-o", folder, *world.trust, code=3)
    assert "A run that the result names is missing" in said.err


def test_a_judged_result_cannot_be_rolled_back(world, result):
    next((result / "superseded").iterdir()).rename(result / "result.sigstore.json")
    assert "disagrees with the signed verdicts" in world.auditor("verify", result, code=3).err


@pytest.mark.parametrize("role", ["author", "runner", "judge"])
def test_a_signer_who_is_untrusted_or_in_the_wrong_role_is_refused(world, person, result, role):
    signer, stranger = getattr(world, role), person("stranger")
    for who in (world.author, world.runner, world.judge):
        if who is not signer:
            stranger("trust", "add", who.key)
    refusal = stranger("verify", result, code=3).err
    assert f"signed by {signer.identity.signer}, whom you do not trust as {role}" in refusal
    assert "--unknown-signer" in refusal
    stranger("trust", "add", signer.key, "--role", "replayer")
    assert f"trusted as replayer but not as {role}" in stranger("verify", result, code=3).err


def test_an_unknown_signer_is_reported_and_never_stored(world, person, result):
    stranger = person("stranger")
    said = stranger("verify", result, "--unknown-signer")
    assert "intact, signer unknown" in said.out
    assert world.author.identity.signer in said.out
    stranger("verify", result, code=3)
    flip(result / "result.sigstore.json", {})
    stranger("verify", result, "--unknown-signer", code=3)


def forge_success(result, world, forger):
    """Sign the idle candidate's failure as a success, with findings to match."""
    opened = Opened(result, world.judge)
    records, slot = opened.records, opened.slot("idle")
    findings = write_findings(opened.findings("good"), opened.keys[slot.case_id].recipient, opened.blobs)
    lie = {
        "judgement": "passed",
        "state": State.SUCCESS,
        "findings": findings,
        "supersedes": records.verdict(slot).digest,
    }
    records.add_verdict(sign(opened.verdict("idle").model_copy(update=lie), forger.identity))
    close_plan(records, forger.identity)


def test_a_lying_judge_is_exposed_with_the_key_and_never_endorsed_without(world, result, tmp_path):
    forge_success(result, world, world.judge)
    assert world.auditor("verify", result, "--json").json["counts"]["valid_task_success"] == 2
    bundle = shutil.copytree(world.folder / "bundle", tmp_path / "bundle")
    blind = world.auditor(
        "replay", result, "--bundle", bundle, "-o", tmp_path / "blind", "--json", code=5
    ).json
    assert (blind["outcome"], blind["verdicts"], blind["endorses"]) == ("identical", "unchecked", False)

    keyed = world.author("replay", result, "-o", tmp_path / "keyed", *world.trust, "--json", code=1).json
    assert (keyed["outcome"], keyed["verdicts"], keyed["endorses"]) == ("diverged", "rechecked", False)
    assert "idle on greeting: the result says valid_task_success" in keyed["first_difference"]


def test_a_trusted_signer_with_no_grant_may_not_judge(world, result):
    forge_success(result, world, world.runner)
    assert "is not a judge of the case greeting" in world.judge("verify", result, code=3).err


def test_a_state_must_follow_from_its_judgement(world, result):
    opened = Opened(result, world.judge)
    lie = {"state": State.SUCCESS, "supersedes": opened.records.verdict(opened.slot("idle")).digest}
    opened.records.add_verdict(sign(opened.verdict("idle").model_copy(update=lie), world.judge.identity))
    close_plan(opened.records, world.judge.identity)
    assert "does not follow from its run and judgement" in world.auditor("verify", result, code=3).err


def test_no_signed_statement_names_a_protected_case_or_its_content(world):
    case_id = Opened(world.folder / "result", world.judge).slot("good").case_id
    definition = json.loads(Blobs(world.folder / "bundle").read(case_id, "The definition"))
    statements = list((world.folder / "result").rglob("*.sigstore.json"))
    assert len(statements) > 6
    for path in statements:
        payload = base64.b64decode(json.loads(path.read_bytes())["dsseEnvelope"]["payload"]).decode()
        for secret in (
            "greeting",
            to_hex(definition["base"]),
            to_hex(definition["input"]),
            definition["salt"],
        ):
            assert secret not in payload
