"""What was stored with a release still opens whole, and what was written against it still works."""

import base64
import copy
import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pyrage
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ambit_replay.api.schema import format_names
from ambit_replay.formats.document import Document
from ambit_replay.trust.keys import PublicKey
from tests.compatibility.surface import breaks, public_surface
from tests.support.people import Person
from tests.support.results import snapshot

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())


def open_everything(release):
    reader = Person(release, "reader")
    (release / "home").rename(reader.home)
    for name in ("bundle", "contest", "result", "withheld", "result.kit", "replay"):
        assert reader("verify", release / name, "--json").json["trusted"]
    (replay,) = reader("verify", release / "result", "--replay", release / "replay", "--json").json["replays"]
    assert replay["independent"]

    stranger = Person(release, "stranger")
    keys = ("--trust", release / "author.pub", "--trust", release / "runner.pub")
    # The reader has the cases in its store, and the stranger gets them from the kit.
    for person, source, flags in ((reader, "result", ()), (stranger, "result.kit", keys)):
        found = person("replay", release / source, "-o", release / person.name, *flags, "--json").json
        assert (found["outcome"], found["tape"], found["endorses"]) == ("identical", "exact", True)
    assert "What is the greeting?" in reader("show", release / "result", "--case", "protected").out
    reader("claim", release / "claim", "--check", "--kit", release / "result.kit")
    assert "greeter" in reader("leaderboard", release / "board").out

    if (release / "amended").exists():
        reader("verify", release / "corrected")
        assert len(reader("verify", release / "amended", "--json").json["later_changes"]) == 2
        assert reader("replay", release / "amended.kit", "-o", release / "recheck", "--json").json["endorses"]
    if (release / "witnessed").exists():
        assert reader("verify", release / "witnessed", "--json").json["witnessed"] >= 1
        assert reader("replay", release / "witnessed", "-o", release / "seen", "--json").json["endorses"]
    if (release / "paged").exists():
        reader("verify", release / "paged")
        assert reader("replay", release / "paged.kit", "-o", release / "pooled", "--json").json["endorses"]

    before = snapshot(release / "cases") | snapshot(release / "candidates")
    greeter = release / "candidates/greeter"
    runs = stranger("run", release / "cases", "-c", greeter, "-o", release / "again", "--json").json["runs"]
    assert {run["case"]: run["case_id"] for run in runs} == json.loads(
        (release / "case-ids.json").read_text()
    )
    assert snapshot(release / "cases") | snapshot(release / "candidates") == before


def test_every_stored_sample_opens_and_every_format_has_one(tmp_path, monkeypatch):
    opened, validate = set(), Document.model_validate.__func__

    def noting(model, *arguments, **options):
        document = validate(model, *arguments, **options)
        for part in (document, *vars(document).values()):
            name = getattr(part, "type_uri", None) or getattr(part, "format", None)
            opened.add(str(name).replace(":", "/").rpartition("ambit-replay/")[2])
        return document

    monkeypatch.setattr(Document, "model_validate", classmethod(noting))
    for folder in RELEASES:
        open_everything(shutil.copytree(folder, tmp_path / folder.name))
    # A request to a witness is sent, and never stored.
    unsampled = {"witness-request/1"}
    if not any((folder / "paged").exists() for folder in RELEASES):
        unsampled.add("row-page/1")
    assert {name for name in format_names() if not name.endswith(".toml")} - opened == unsampled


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


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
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
