import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from ambit_replay.errors import InputError
from ambit_replay.store.oci import layout
from ambit_replay.store.oci.reference import Reference
from tests.publishing.registry import PASSWORD, USER, Wire, serving
from tests.support.cases import GREETS, write_candidate, write_case
from tests.support.programs import require_program

PUBLIC = 'exposure = "public"'


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def bundle(author, tmp_path):
    author("seal", write_case(tmp_path / "greeting", top=PUBLIC), "-o", tmp_path / "bundle")
    return tmp_path / "bundle"


def test_four_parties_exchange_a_protected_case_and_its_result(registry, person, tmp_path):
    author, runner, judge, auditor = people = [person(n) for n in ("author", "runner", "judge", "auditor")]
    for truster in people:
        for other, role in zip(people, ("author", "runner", "judge", "replayer"), strict=True):
            if other is not truster:
                truster("trust", "add", other.key, "--role", role)
    cases, result = f"{registry.host}/four/cases:v1", f"{registry.host}/four/results:first"
    author("seal", write_case(tmp_path / "greeting"), "-o", tmp_path / "bundle")
    for holder in (judge, auditor):
        author("grant", tmp_path / "bundle", "--to", holder.key)
    author("publish", tmp_path / "bundle", cases, "--private")

    runner("pull", cases, "-o", tmp_path / "runner/bundle")
    good = write_candidate(tmp_path / "good", GREETS)
    runner("run", tmp_path / "runner/bundle", "-c", good, "-o", tmp_path / "runner/result", code=5)
    runner("publish", tmp_path / "runner/result", result, "--private")
    assert "key of no case" in runner("judge", tmp_path / "runner/result", code=2).err

    judge("pull", cases, "-o", tmp_path / "judge/bundle")
    judge("pull", result, "-o", tmp_path / "judge/result")
    assert judge("judge", tmp_path / "judge/result", "--json").states == {"good": "valid_task_success"}
    sent = judge("publish", tmp_path / "judge/result", result, "--private", "--json").json
    assert sent["moved"] == 4, "a grant, a verdict, its findings and the new result"
    assert "later version" in runner("publish", tmp_path / "runner/result", result, "--private", code=2).err

    auditor("pull", cases, "-o", tmp_path / "auditor/bundle")
    auditor("pull", result, "-o", tmp_path / "auditor/result")
    assert auditor("replay", tmp_path / "auditor/result", "-o", tmp_path / "replay", "--json").json[
        "endorses"
    ]
    auditor("publish", tmp_path / "replay", result, "--private")

    assert len(runner("pull", result, "-o", tmp_path / "runner/result", "--json").json["replays"]) == 1
    verified = runner("verify", tmp_path / "runner/result", "--json").json
    assert verified["counts"]["valid_task_success"] == 1
    assert [(each["independent"], each["endorses"]) for each in verified["replays"]] == [(True, True)]

    key = author("reveal", tmp_path / "bundle", "--json").json["cases"][0]["key"]
    held = [*files_in(runner.home).values(), *files_in(tmp_path / "runner").values()]
    for secret in (key, "the-oracles-own-words"):
        assert not any(secret.encode() in data for data in (*held, *registry.everything_in("four/cases")))

    trust = [word for each in (author, runner, judge) for word in ("--trust", each.key)]
    pulled = person("stranger")("pull", result, "-o", tmp_path / "strange", *trust, "--json").json
    assert (pulled["replays"], len(pulled["skipped"])) == ([], 1)
    assert auditor.identity.signer in pulled["skipped"][0]["reason"]


def test_skopeo_copies_a_bundle_with_its_digests_intact(registry, author, bundle, tmp_path):
    (tmp_path / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')

    def copy(side, source, target):
        login = [f"--{side}-tls-verify=false", f"--{side}-creds={USER}:{PASSWORD}"]
        start = [
            require_program("skopeo"),
            "--policy",
            tmp_path / "policy.json",
            "copy",
            "--preserve-digests",
        ]
        subprocess.run([*start, *login, source, target], check=True, capture_output=True)

    digest = json.loads((bundle / "index.json").read_bytes())["manifests"][0]["digest"]
    copy("dest", f"oci:{bundle}:bundle", f"docker://{registry.host}/skopeo/theirs:v1")
    author("pull", f"{registry.host}/skopeo/theirs@{digest}", "-o", tmp_path / "pulled")
    assert files_in(tmp_path / "pulled") == files_in(bundle)

    pinned = author("publish", bundle, f"{registry.host}/skopeo/ours:v1", "--json").json["pinned"]
    assert pinned.endswith(f"@{digest}")
    copy("src", f"docker://{pinned}", f"oci:{tmp_path / 'copied'}:bundle")
    assert files_in(tmp_path / "copied/blobs") == files_in(bundle / "blobs")
    author("verify", tmp_path / "copied")


def test_only_missing_blobs_move_and_an_old_version_is_a_rollback(registry, author, person, bundle, tmp_path):
    place, reader = f"{registry.host}/growing:v1", person("reader")
    pull = ("pull", place, "-o", tmp_path / "pulled", "--trust", author.key, "--json")
    first = author("publish", bundle, place, "--json").json
    assert reader(*pull).json["moved"] == first["moved"] > 0
    assert author("publish", bundle, place, "--json").json["moved"] == reader(*pull).json["moved"] == 0
    author("hold", bundle)
    assert author("publish", bundle, place, "--json").json["moved"] == reader(*pull).json["moved"] == 2
    assert files_in(tmp_path / "pulled") == files_in(bundle)

    old = ("pull", first["pinned"], "--trust", author.key, "-o")
    assert "rolled back" in reader(*old, tmp_path / "old", code=3).err
    reader(*old, tmp_path / "old", "--allow-older")
    assert "later version" in reader(*old, tmp_path / "pulled", "--allow-older", code=2).err


def test_a_cut_transfer_leaves_nothing_half_done_and_carries_on(
    registry, docker_config, author, person, tmp_path
):
    large = {"base/large": random.Random(0).randbytes(2**20)}
    author("seal", write_case(tmp_path / "large", top=PUBLIC, files=large), "-o", tmp_path / "bundle")
    wire, reader = Wire(registry, limit=2**18), person("reader")
    with serving(wire) as host:
        docker_config(host)
        publish = ("publish", tmp_path / "bundle", f"{host}/cut")
        pull = ("pull", f"{host}/cut", "-o", tmp_path / "pulled", "--trust", author.key)
        for who, command in ((author, publish), (reader, pull)):
            wire.limit = 2**18
            assert "repeat the command" in who(*command, code=4).err
            if who is author:
                assert "does not exist" in reader(*pull, code=2).err
            assert not (tmp_path / "pulled").exists()
            wire.limit = 2**30
            resumed = who(*command, "--json").json
            assert resumed["present"] >= 4
            assert resumed["moved_bytes"] > 2**20
    assert files_in(tmp_path / "pulled") == files_in(tmp_path / "bundle")


def test_nothing_changed_or_untrusted_reaches_the_output(registry, author, person, bundle, tmp_path):
    place, reader, pulled = f"{registry.host}/changed", person("reader"), tmp_path / "pulled"
    index = author("publish", bundle, place, "--json").json["digest"]
    stored = registry.blob_path(index)
    whole = stored.read_bytes()
    stored.write_bytes(whole[::-1])
    assert "has been changed" in reader("pull", place, "-o", pulled, "--trust", author.key, code=3).err
    stored.write_bytes(whole)
    assert "do not trust" in reader("pull", place, "-o", pulled, code=3).err
    assert not pulled.exists()
    assert "signer unknown" in reader("pull", place, "-o", pulled, "--unknown-signer").out


def test_a_refused_login_is_said_and_a_credential_helper_is_used(
    registry, docker_config, author, bundle, tmp_path
):
    docker_config()
    assert f"docker login {registry.host}" in author("publish", bundle, f"{registry.host}/login", code=2).err
    helper = tmp_path / "bin" / "docker-credential-tests"
    helper.parent.mkdir()
    helper.write_text(
        f"#!/bin/sh\ncat >/dev/null\necho '{json.dumps({'Username': USER, 'Secret': PASSWORD})}'\n"
    )
    helper.chmod(0o755)
    docker_config(credHelpers={registry.host: "tests"})
    author("publish", bundle, f"{registry.host}/login", PATH=f"{helper.parent}:{os.environ['PATH']}")


def test_private_parts_go_to_no_repository_that_anyone_can_read(with_tokens, docker_config, author, tmp_path):
    registry, bundle = with_tokens, tmp_path / "bundle"
    author("seal", write_case(tmp_path / "greeting"), "-o", bundle)
    docker_config(registry.host)
    refusal = author("publish", bundle, f"{registry.host}/open/cases", "--private", code=2)
    assert "without signing in" in refusal.err
    assert registry.everything_in("open/cases")[1:] == [b"{}"]
    author("publish", bundle, f"{registry.host}/closed/cases", "--private")
    assert "private parts" in author("publish", bundle, f"{registry.host}/closed/cases", code=2).err
    author("publish", bundle, f"{registry.host}/open/intranet", "--private", "--allow-anonymous")
    author("publish", bundle, f"{registry.host}/open/cases")
    docker_config()
    assert author("pull", f"{registry.host}/open/cases", "-o", tmp_path / "open", "--json").json["withheld"]
    assert "refused you" in author("pull", f"{registry.host}/closed/cases", "-o", tmp_path / "no", code=2).err


def test_a_long_list_of_blobs_travels_as_several_manifests(registry, author, bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "LAYERS_PER_MANIFEST", 3)
    author("publish", bundle, f"{registry.host}/long")
    shutil.rmtree(author.home / "store")
    author("pull", f"{registry.host}/long", "-o", tmp_path / "pulled")
    assert len(json.loads((tmp_path / "pulled/index.json").read_bytes())["manifests"]) > 1
    author("verify", tmp_path / "pulled")


def test_a_registry_is_only_ever_one_that_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "site.d").mkdir()
    for folder in (
        "out",
        "team/out",
        "./a.example/b",
        "../out",
        "/srv/a.b/c",
        "site.d/out",
        Path("a.example/b"),
    ):
        assert Reference.parse(folder) is None
    assert str(Reference.parse("http://intranet:5000/b")) == "http://intranet:5000/b:latest"
    assert Reference.parse("a.example:5000/b/c:v1") == Reference("a.example:5000", "b/c", "v1")
    assert Reference.parse("oci://intranet/b") == Reference("intranet", "b")
    with pytest.raises(InputError) as refusal:
        Reference.parse("me:hunter2@a.example/b")
    assert "hunter2" not in str(refusal.value)
