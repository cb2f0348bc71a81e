import base64
import hashlib
import io
import json
import random
import shutil
import subprocess
import tarfile

import pytest
import zstandard

from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import open_source
from ambit_replay.store.trees.archives import compress, decompress
from ambit_replay.trust.encryption import padded
from tests.support.cases import GREETS, write_case
from tests.support.programs import require_program

SUCCESS, PENDING = "valid_task_success", "pending_adjudication"


def counted(result, reader, *trust):
    """The total that a result's one run counts in, and its state there."""
    with CommandContext(reader.options(trust=trust)) as context:
        records = open_source(result, context.keyring.verifier(), context.home).records
    ((slot, _),) = records.slots()
    return records.cases[slot.case_id].standing, records.counted_state(slot)


def standing(author, case, bundle):
    return author("seal", case, "-o", bundle, "--json").json["cases"][0]["standing"]


def test_a_retired_case_runs_and_replays_labelled_so_and_earlier_runs_stand(
    author, person, bundle, good, tmp_path
):
    before, after, reader = tmp_path / "before", tmp_path / "after", person("reader")
    author("run", bundle, "-c", good, "-o", before)
    author("retire", bundle, "--reason", "every candidate passes")
    assert list(author("run", bundle, "-c", good, "-o", after, "--json").json["counts_by_standing"]) == [
        "retired"
    ]
    assert counted(before, author) == ("core", SUCCESS)
    assert counted(after, reader, author.key) == ("retired", SUCCESS)
    assert "retired" in reader("verify", after, "--trust", author.key).out
    assert author("replay", after, "-o", tmp_path / "replay", "--json").json["endorses"]
    assert author("publish", bundle, tmp_path / "site", "--json").json["withheld"], "retiring reveals nothing"


def test_the_leak_window(author, person, bundle, good, days_pass, tmp_path):
    stale, runner = shutil.copytree(bundle, tmp_path / "stale"), person("runner")
    author("grant", stale, "--to", runner.key)
    author("run", bundle, "-c", good, "-o", tmp_path / "before")
    leak = days_pass(1)
    days_pass(1)
    author("run", bundle, "-c", good, "-o", tmp_path / "within")
    days_pass(1)
    author("retire", bundle, "--leaked", leak)
    days_pass(1)
    runner("run", stale, "-c", good, "-o", tmp_path / "after", "--trust", author.key)

    assert counted(tmp_path / "before", author) == ("core", SUCCESS)
    assert counted(tmp_path / "within", author) == ("core", PENDING)
    assert counted(tmp_path / "after", runner, author.key) == ("core", SUCCESS), "the runner was never told"
    assert counted(tmp_path / "after", author, runner.key) == ("retired", SUCCESS)

    author("publish", tmp_path / "within", tmp_path / "site")
    assert counted(tmp_path / "site", person("reader"), author.key) == ("core", PENDING)
    (waiting,) = author("adjudicate", tmp_path / "within", "--json", code=5).json["waiting"]
    author("adjudicate", tmp_path / "within", waiting["run"], "--rule", "uphold", "--reason", "no network")
    assert counted(tmp_path / "within", person("second"), author.key) == ("core", SUCCESS)

    author("retire", bundle, "--leaked", "unknown")
    assert counted(tmp_path / "before", author) == ("core", PENDING), "it ran after the last leak check"


def test_a_hold_makes_every_run_pending_until_it_is_released(author, bundle, good, tmp_path):
    author("run", bundle, "-c", good, "-o", tmp_path / "earlier")
    author("hold", bundle, "--reason", "the oracle may be unfair")
    (run,) = author("run", bundle, "-c", good, "-o", tmp_path / "held", "--json", code=5).json["runs"]
    assert (run["state"], run["reason"]) == (PENDING, "its case is on hold (the oracle may be unfair)")
    assert counted(tmp_path / "earlier", author) == ("core", PENDING)
    author("hold", bundle, "--release")
    assert counted(tmp_path / "earlier", author) == counted(tmp_path / "held", author) == ("core", SUCCESS)


def test_anyone_can_recheck_a_revealed_case_and_stock_age_opens_it(
    author, person, case, bundle, good, tmp_path
):
    result, site, stranger, trust = (
        tmp_path / "result",
        tmp_path / "site",
        person("stranger"),
        ("--trust", author.key),
    )
    author("run", bundle, "-c", good, "-o", result)
    author("publish", bundle, site / "bundle")
    author("reveal", bundle)
    for path in (bundle, result):
        assert author("publish", path, site / path.name, "--json").json["withheld"] == []
    assert counted(site / "result", stranger, author.key) == ("core", SUCCESS)
    replay = ("replay", site / "result", "--bundle", site / "bundle", "-o", tmp_path / "replay")
    assert stranger(*replay, *trust, "--json").json["verdicts"] == "rechecked"
    person("third")("verify", tmp_path / "replay", "--unknown-signer")

    (shown,) = stranger("custody", site / "bundle", *trust, "--json").json["cases"]
    assert shown["standing"] == "retired"
    command = [require_program("age"), "--decrypt", "--identity", "-", shown["vault"]]
    packed = subprocess.run(command, input=shown["key"].encode(), capture_output=True, check=True).stdout
    plain = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).read()
    with tarfile.open(fileobj=io.BytesIO(plain)) as vault:
        assert vault.extractfile("oracle/check.sh").read() == (case / "oracle/check.sh").read_bytes()


def test_sealing_again_does_not_unretire(author, person, case, bundle, good, tmp_path):
    author("retire", bundle)
    assert standing(author, case, bundle) == standing(author, case, tmp_path / "new") == "retired"
    assert (
        author("run", case, "-c", good, "-o", tmp_path / "r", "--json").json["runs"][0]["standing"]
        == "retired"
    )
    shutil.rmtree(author.home / "store")
    assert standing(author, case, bundle) == "retired"
    assert person("reader")("custody", tmp_path / "new", "--trust", author.key, "--json").json["cases"][0][
        "retired_at"
    ]


@pytest.mark.parametrize(
    ("verb", "edit", "expected"),
    [("reveal", "task", "retired"), ("reveal", "lock", "retired"), ("retire", "task", "synthetic")],
)
def test_a_leak_follows_a_case_through_an_edit_and_a_mere_retirement_does_not(
    author, tmp_path, verb, edit, expected
):
    case = write_case(tmp_path / "greeting")
    author("seal", case, "-o", tmp_path / "bundle")
    author(verb, tmp_path / "bundle")
    if edit == "lock":
        (case / "case.lock").unlink()
    else:
        (case / "input/task.md").write_text("Write hello to greeting.txt, please.")
    assert standing(author, case, tmp_path / "new") == expected


def test_a_core_case_that_was_public_cannot_be_protected_again(author, case, tmp_path):
    settings = (case / "case.toml").read_text()
    (case / "case.toml").write_text(f'exposure = "public"\n{settings}')
    assert standing(author, case, tmp_path / "public") == "retired"
    (case / "case.toml").write_text(settings)
    assert standing(author, case, tmp_path / "protected") == "retired"


def test_run_checks_a_core_folder_that_seal_refuses(author, case, good, tmp_path):
    (case / "base/README").write_text("Changed since its check.")
    assert "has not been checked" in author("seal", case, "-o", tmp_path / "bundle", code=2).err
    (run,) = author("run", case, "-c", good, "-o", tmp_path / "result", "--json").json["runs"]
    assert (run["standing"], run["state"], run["model_use"]) == ("core", SUCCESS, None)
    (case / "controls/reference/main").write_text(GREETS.replace("hello", "goodbye"))
    assert "failed its check" in author("run", case, "-c", good, "-o", tmp_path / "other", code=2).err


def test_ambers_manifest_and_summary(author, bundle, tmp_path):
    (tmp_path / "spec").write_bytes(b"\xef\xbb\xbfCore\r\n")
    (tmp_path / "protocol").write_bytes(b"Distribution\n")
    assert "--spec" in author("custody", bundle, "--amber", tmp_path / "amber", code=2).err
    pins = ("--spec", tmp_path / "spec", "--protocol", tmp_path / "protocol")
    author("custody", bundle, "--amber", tmp_path / "amber", *pins)
    (private,), (public,) = (tmp_path.glob(f"amber/{side}/*/*.yaml") for side in ("private", "public"))
    manifest, summary = json.loads(private.read_bytes()), json.loads(public.read_bytes())
    assert (len(manifest), len(summary)) == (18, 13)
    assert manifest["provenance"]["source"]["event"] == "A greeting went missing."
    assert summary["manifest_sha256"] == hashlib.sha256(private.read_bytes()).hexdigest()
    assert summary["spec_sha256"] == hashlib.sha256(b"Core\n").hexdigest()
    assert (summary["retirement"]["state"], summary["index_version"]) == ("active", 1)
    assert not any(secret in public.read_text() for secret in ("greeting", manifest["cutoff_commit"]))
    for path in (private, public):
        signature = base64.b64decode(path.with_suffix(".yaml.sig").read_bytes())
        assert author.identity.public.signing.has_signed(path.read_bytes(), signature)


@pytest.mark.parametrize(
    ("size", "rounded"), [(0, 4096), (5000, 8192), (2**20, 2**20 + 2**17), (17 * 2**20, 18 * 2**20)]
)
def test_padding_rounds_a_size_up_and_unpacks_to_nothing(size, rounded):
    data = random.Random(0).randbytes(size)
    packed = b"".join(padded(compress([data[: size // 2], data[size // 2 :]])))
    assert len(packed) == rounded
    assert b"".join(decompress([packed], "It")) == data
