"""What was stored with a release still opens whole, and what was written against it still works."""

import base64
import copy
import json
import shutil
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pyrage
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ambit_replay.trust.keys import PublicKey
from tests.compatibility.fields import (
    noting_fields,
    read_oracles,
    read_private_parts,
    read_settings_and_locks,
    stored_fields,
)
from tests.compatibility.surface import breaks, public_surface
from tests.environments.helpers import refusing
from tests.support.people import Person
from tests.support.results import snapshot

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())
# Those that have the samples of `feature_samples.py`.
FULL_RELEASES = [folder for folder in RELEASES if folder.name not in ("0.1.0", "format-2")]
UNSAMPLED = Path(__file__).with_name("unsampled.toml")
each_release = pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
each_full_release = pytest.mark.parametrize("folder", FULL_RELEASES, ids=lambda folder: folder.name)


def copy_of(folder, tmp_path):
    """Return a copy of a release, and a reader whose home is the one in it."""
    release = shutil.copytree(folder, tmp_path / folder.name)
    reader = Person(release, "reader")
    (release / "home").rename(reader.home)
    return release, reader


def read_everything(release, reader):
    """Open every file of a release. This makes no new document, which could pass for a frozen one."""
    for path in sorted(release.iterdir()):
        if path.suffix == ".kit" or (path / "oci-layout").exists() or (path / "plan.sigstore.json").exists():
            assert reader("verify", path, "--json").json["trusted"]
    for path in (release / "result", *release.rglob("*.kit")):
        read_private_parts(path, reader)
    read_settings_and_locks(release)
    (replay,) = reader("verify", release / "result", "--replay", release / "replay", "--json").json["replays"]
    assert replay["independent"]
    assert "What is the greeting?" in reader("show", release / "result", "--case", "protected").out
    reader("claim", release / "claim", "--check", "--kit", release / "result.kit")
    assert "greeter" in reader("leaderboard", release / "board").out
    if release.name in (each.name for each in FULL_RELEASES):
        read_private_parts(release / "mirrored", reader, [release / "mirrored-bundle"])
        read_oracles(release / "locks-bundle", reader)
        assert "leaver" in reader("leaderboard", release / "witnessed-board").out
        assert "streams" in reader("leaderboard", release / "calls-board").out
        checked = reader("claim", release / "replayed-claim", "--check", "--json").json
        assert checked["testing"] == "independently replayed"


def replayed(reader, source, *flags, code=0, **variables):
    output = source.with_name(f"{source.name}-by-{reader.name}")
    return reader("replay", source, "-o", output, *flags, "--json", code=code, **variables).json


def test_every_stored_sample_opens_and_every_field_has_one(tmp_path):
    found = set()
    with noting_fields(found):
        for folder in RELEASES:
            read_everything(*copy_of(folder, tmp_path))
    excused = [field for group in tomllib.loads(UNSAMPLED.read_text())["group"] for field in group["fields"]]
    assert sorted(stored_fields() - found) == sorted(excused)
    assert not any(field.endswith(".format") for field in excused)


@each_release
def test_its_results_replay_and_its_cases_keep_their_ids(folder, tmp_path):
    release, reader = copy_of(folder, tmp_path)
    stranger = Person(release, "stranger")
    keys = ("--trust", release / "author.pub", "--trust", release / "runner.pub")
    # The reader has the cases in its store, and the stranger gets them from the kit.
    for person, source, flags in ((reader, "result", ()), (stranger, "result.kit", keys)):
        found = replayed(person, release / source, *flags)
        assert (found["outcome"], found["tape"], found["endorses"]) == ("identical", "exact", True)
    for amended in release.glob("amended*"):
        assert len(reader("verify", amended, "--json").json["later_changes"]) == 2
    for witnessed in (*release.glob("witnessed"), *release.glob("witnessed.kit")):
        assert reader("verify", witnessed, "--json").json["witnessed"] >= 1
        assert replayed(reader, witnessed)["endorses"]
    if (release / "amended.kit").exists():
        assert replayed(reader, release / "amended.kit")["endorses"]

    before = snapshot(release / "cases") | snapshot(release / "candidates")
    greeter = release / "candidates/greeter"
    runs = stranger("run", release / "cases", "-c", greeter, "-o", release / "again", "--json").json["runs"]
    assert {run["case"]: run["case_id"] for run in runs} == json.loads(
        (release / "case-ids.json").read_text()
    )
    assert snapshot(release / "cases") | snapshot(release / "candidates") == before


@each_full_release
def test_the_cases_that_use_other_features_keep_their_ids(folder, tmp_path):
    release, reader = copy_of(folder, tmp_path)
    before = snapshot(release / "more-cases")
    sealed = reader("seal", release / "more-cases", "-o", release / "again", "--json").json["cases"]
    ids = json.loads((release / "more-case-ids.json").read_text())
    assert {case["name"]: case["case_id"] for case in sealed} == ids
    assert snapshot(release / "more-cases") == before


@each_full_release
@pytest.mark.parametrize(("kit", "runs"), [("paged.kit", 2), ("scripted.kit", 3)])
def test_a_kit_replays(folder, kit, runs, tmp_path):
    release, reader = copy_of(folder, tmp_path)
    assert replayed(reader, release / kit)["endorsed"] == runs


@each_full_release
def test_a_run_that_was_ruled_on_keeps_its_state_and_its_history(folder, tmp_path):
    release, reader = copy_of(folder, tmp_path)
    found = reader("verify", release / "custody.kit", "--json").json
    assert (found["restarts"], len(found["earlier_plans"]), len(found["later_changes"])) == (1, 1, 2)
    assert found["counts"]["valid_task_success"] == 1


@each_full_release
def test_its_tapes_answer_the_same_calls(folder, tmp_path):
    release, reader = copy_of(folder, tmp_path)
    runs = replayed(reader, release / "calls.kit", code=None)["runs"]
    assert {run["candidate"] for run in runs if run["endorsed"]} == {"streams", "caches", "spends", "waits"}
    assert {run["candidate"] for run in runs if not run["endorsed"]} == {"drifts", "diverges"}


@each_full_release
def test_a_machines_changes_are_shown_and_replayed(folder, tmp_path, machines_work):
    release, reader = copy_of(folder, tmp_path)
    shown = reader("show", release / "machine.kit").out
    assert "/etc/greeting (mode 640)" in shown
    assert "sleep 600" in shown
    found = replayed(reader, release / "machine.kit")
    assert (found["endorses"], found["runs"][0]["same_files"]) == (True, True)


@each_full_release
def test_a_candidates_and_an_oracles_downloads_replay_with_no_upstream(folder, tmp_path):
    release, reader = copy_of(folder, tmp_path)
    with refusing() as host:
        nowhere = dict.fromkeys(("AMBIT_REPLAY_PYPI_MIRROR", "AMBIT_REPLAY_DEBIAN_MIRROR"), f"http://{host}")
        found = replayed(reader, release / "mirrored", "--bundle", release / "mirrored-bundle", **nowhere)
    tapes = {run["candidate"]: run["tape"] for run in found["runs"] if run["endorsed"]}
    assert tapes == {"installs": "exact", "greedy": "exact", "fickle": "inexact"}


@pytest.mark.parametrize("passphrase", [None, "correct horse"])
def test_the_first_layout_of_a_private_key_file_opens(person, passphrase):
    """No private key is committed, so fresh ones are laid out here as the first release did."""
    signing, opening = ec.generate_private_key(ec.SECP256R1()), pyrage.x25519.Identity.generate()
    public = PublicKey(signing.public_key())
    pem = signing.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    text = f"{pem.decode()}{opening}\n"
    if passphrase:
        sealed = base64.b64encode(pyrage.passphrase.encrypt(text.encode(), passphrase)).decode()
        lines = ["-----BEGIN AGE ENCRYPTED FILE-----", *textwrap.wrap(sealed, 64)]
        text = "\n".join(
            [*lines, "-----END AGE ENCRYPTED FILE-----", f"{public.to_pem()}{opening.to_public()}\n"]
        )
    owner = person("owner")
    (owner.home / "keys").mkdir(parents=True)
    (owner.home / "keys/identity.key").write_text(text)
    owner("key", "rotate", AMBIT_REPLAY_PASSPHRASE=passphrase or "")
    assert (owner.identity.signer, owner.identity.public.recipient) == (
        public.fingerprint,
        str(opening.to_public()),
    )


@each_release
def test_the_api_and_the_command_line_have_only_grown(folder):
    assert list(breaks(json.loads((folder / "surface.json").read_text()), public_surface())) == []


def test_a_loss_or_a_new_demand_is_a_break_and_an_addition_is_not():
    released = public_surface()
    present = copy.deepcopy(released)
    present["api"]["run"]["named"].append("added")
    del present["api"]["seal"]
    present["api"]["grant"]["positional"].reverse()
    present["returned"]["RunReport"]["members"].remove("counts")
    present["commands"]["ambit-replay run"]["required"].append("--jobs")
    assert sorted(breaks(released, present)) == [
        "RunReport has lost counts",
        "ambit-replay run now requires --jobs",
        "grant has moved its arguments",
        "seal is gone",
    ]


def test_the_reference_gate_still_runs_as_a_module():
    command = [sys.executable, "-m", "ambit_replay.effects.gate", "--help"]
    assert "--strategy" in subprocess.check_output(command, text=True)
