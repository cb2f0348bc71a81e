import base64
import contextlib
import hashlib
import json
import re
import shutil
from types import SimpleNamespace

import pytest
import zstandard

from ambit_replay.distribution import to_folder
from ambit_replay.store.trees.archives import tree_digest
from ambit_replay.store.trees.entries import walk
from tests.support.cases import write_candidate, write_case
from tests.support.people import Person
from tests.support.results import snapshot

ORACLE = '[oracle]\nkind = "command"\ncommand = ["bash", "/oracle/check.sh"]\n'
ANSWER = "echo heliotrope-{0} | tee answer.txt"


def write_secret_case(folder, word, exposure):
    """Each part holds a text of its own that ends with `word`."""
    files = {
        "input/task.md": f"Name the colour of the-task-{word}\n",
        "base/README": f"the-base-{word}\n",
        "oracle/check.sh": f"echo the-log-{word}; [[ $(<answer.txt) = heliotrope-* ]]  # the-oracle-{word}\n",
    }
    top = f'exposure = "{exposure}"\ntags = ["the-tag-{word}"]'
    reference = f"{ANSWER.format('reference')}  # the-control-{word}"
    return write_case(folder / f"the-name-{word}", top=top, tables=ORACLE, files=files, reference=reference)


def decoded(data):
    """The bytes, and all that comes of unpacking zstd and base64 in them, however deep."""
    yield data
    if data.startswith(b"\x28\xb5\x2f\xfd"):
        yield from decoded(zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read())
    for text in re.findall(rb"[A-Za-z0-9+/]{16,}={0,2}", data):
        with contextlib.suppress(ValueError):
            yield from decoded(base64.b64decode(text))


def found_in(published, secrets):
    haystack = b"\0".join(form for data in published for form in decoded(data))
    digests = {each for each in secrets if re.fullmatch("[0-9a-f]{32,}", each)}
    raw = {each for each in digests if bytes.fromhex(each) in haystack}
    return raw | {each for each in secrets if each.encode() in haystack}


def digests_of(*folders):
    """The plain digests of each file, tree and compressed tree."""
    contents = [path.read_bytes() for each in folders for path in each.rglob("*") if path.is_file()]
    names = ("md5", "sha1", "sha256", "sha512")
    trees = {tree_digest(walk(each)).removeprefix("sha256:") for each in folders}
    return trees | {hashlib.new(name, data).hexdigest() for data in contents for name in names}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A suite of each exposure, a result on it, and a replay of that."""
    folder = tmp_path_factory.mktemp("world")
    author, bundle, result = Person(folder, "author"), folder / "bundle", folder / "result"
    exposures = {"shut": "protected", "ajar": "hidden-oracle", "wide": "public"}
    cases = {word: write_secret_case(folder, word, exposure) for word, exposure in exposures.items()}
    author("seal", *cases.values(), "-o", bundle)
    script = "cat /input/task.md README; echo heliotrope-$(cut -d- -f3 README) | tee answer.txt"
    author("run", bundle, "-c", write_candidate(folder / "agent", f"{script}  # the-agent"), "-o", result)
    author("replay", result, "-o", folder / "replay")
    (result / "notes.txt").write_text("the-name-shut is about the-task-shut")
    return SimpleNamespace(author=author, cases=cases, bundle=bundle, result=result, replay=folder / "replay")


def secrets_of(world):
    shut, ajar = world.cases["shut"], world.cases["ajar"]
    words = [f"the-{part}-shut" for part in ("name", "tag", "task", "base", "oracle", "log", "control")]
    words += ["the-oracle-ajar", "the-log-ajar", "the-control-ajar", "heliotrope-shut", "heliotrope-ajar"]
    salts = [re.search(r'salt = "(\w+)"', (case / "case.lock").read_text())[1] for case in (shut, ajar)]
    parts = [
        shut / "base",
        shut / "input",
        *(case / part for case in (shut, ajar) for part in ("oracle", "controls")),
    ]
    answers = [hashlib.sha256(f"heliotrope-{word}\n".encode()).hexdigest() for word in ("shut", "ajar")]
    return {*words, "the-agent", *salts, *answers, *digests_of(*parts)}


def test_a_scan_of_all_that_is_published_finds_nothing_protected(world, registry, person, tmp_path):
    places = {kind: f"{registry.host}/scan/public:{kind}" for kind in ("bundle", "result")}
    said = world.author("publish", world.bundle, places["bundle"]).out
    assert "the name, base and input of A-" in said
    assert "the oracle, controls and provenance of the-name-ajar" in said
    assert "the candidates' files" in world.author("publish", world.result, places["result"]).out
    world.author("publish", world.replay, places["result"])
    published, secrets = registry.everything_in("scan/public"), secrets_of(world)
    assert found_in(published, secrets) == set()
    shown = {"the-task-ajar", "the-base-ajar", "the-task-wide", "heliotrope-wide"}
    assert found_in(published, shown) == shown
    # The public case's vault, and its findings in the result and the replay.
    assert sum(data.startswith(b"age-encryption.org") for data in published) == 3

    stranger, trust = person("stranger"), ("--trust", world.author.key)
    for kind, place in places.items():
        stranger("pull", place, "-o", tmp_path / kind, *trust)
        assert stranger("verify", tmp_path / kind, *trust, "--json").json["withheld"]
    verified = stranger("verify", tmp_path / "result", *trust, "--json").json
    assert (verified["counts"]["valid_task_success"], len(verified["replays"])) == (3, 1)
    good = write_candidate(tmp_path / "good", "true")
    assert (
        "withheld"
        in stranger("run", tmp_path / "bundle", "-c", good, "-o", tmp_path / "r", *trust, code=2).err
    )


def test_the_same_scan_finds_the_content_of_a_private_copy(world, tmp_path):
    for source in (world.bundle, world.result):
        assert not world.author("publish", source, tmp_path / source.name, "--private", "--json").json[
            "withheld"
        ]
    found = found_in(snapshot(tmp_path).values(), secrets_of(world))
    base = tree_digest(walk(world.cases["shut"] / "base")).removeprefix("sha256:")
    assert found >= {"the-name-shut", "the-task-shut", "heliotrope-shut", "the-agent", base}
    assert not (tmp_path / "result/notes.txt").exists()


def test_a_folder_gets_a_copy_that_verifies_as_it_is_and_gathers_replays(world, tmp_path):
    author, site = world.author, tmp_path / "site"
    for source, name in ((world.bundle, "bundle"), (world.result, "result"), (world.replay, "result")):
        author("publish", source, site / name)
        assert author("verify", site / name, "--json").json["withheld"]
    assert found_in(snapshot(site).values(), secrets_of(world)) == set()
    assert len(author("pull", site / "result", "-o", tmp_path / "pulled", "--json").json["replays"]) == 1
    assert len(snapshot(tmp_path / "pulled")) == len(snapshot(site / "result"))

    (site / "result/withheld.json").unlink()
    assert "missing" in author("verify", site / "result", code=3).err


@pytest.mark.parametrize("same_disk", [True, False])
def test_a_damaged_replay_in_a_folder_does_not_stop_a_pull(world, tmp_path, monkeypatch, same_disk):
    def other_disk(*_, **__):
        raise OSError(18, "Invalid cross-device link")

    site = shutil.copytree(world.result, tmp_path / "site")
    shutil.copytree(world.replay, site / "replays/damaged")
    (site / "replays/damaged/countersignature.sigstore.json").write_text("{}")
    if not same_disk:
        monkeypatch.setattr("os.link", other_disk)
    pulled = world.author("pull", site, "-o", tmp_path / "pulled", "--json").json
    assert (pulled["replays"], len(pulled["skipped"])) == ([], 1)
    world.author("verify", tmp_path / "pulled")


def test_answers_to_a_hidden_oracle_case_go_out_only_when_asked_for(world, tmp_path):
    world.author("publish", world.result, tmp_path / "out", "--with-outputs")
    found = found_in(snapshot(tmp_path / "out").values(), secrets_of(world))
    assert "heliotrope-ajar" in found
    assert not any(each.endswith("shut") for each in found)
    assert len(json.loads((tmp_path / "out/withheld.json").read_bytes())["findings"]) == 2


def test_no_size_tells_one_secret_from_another(world):
    blobs = [*snapshot(world.bundle).values(), *snapshot(world.result / "blobs").values()]
    sizes = sorted(len(data) for data in blobs if data.startswith(b"age-encryption.org"))
    # Two vaults and two findings are padded; age's own header varies by less than 512 bytes.
    assert [size // 512 for size in sizes[2:]] == [8] * 4
    assert max(sizes[:2]) < 4096


@pytest.mark.parametrize("kind", ["bundle", "result"])
def test_a_withheld_copy_never_takes_the_place_of_a_whole_one(world, tmp_path, kind):
    source, whole = getattr(world, kind), tmp_path / "whole"
    shutil.copytree(source, whole)
    before = snapshot(whole)
    world.author("publish", source, tmp_path / "public")
    assert "private parts" in world.author("pull", tmp_path / "public", "-o", whole, code=2).err
    assert "private parts" in world.author("publish", source, whole, code=2).err
    assert "itself" in world.author("publish", whole, whole, "--replace", code=2).err
    assert snapshot(whole) == before
    world.author("pull", whole, "-o", tmp_path / "public")
    assert not world.author("verify", tmp_path / "public", "--json").json["withheld"]
    world.author("publish", source, tmp_path / "public", "--replace")
    assert found_in(snapshot(tmp_path / "public").values(), secrets_of(world)) == set()


def test_a_folder_of_other_things_is_left_alone(world, tmp_path):
    (tmp_path / "mine").write_text("mine")
    assert (
        "Nothing there was changed"
        in world.author("publish", world.result, tmp_path, "--replace", code=2).err
    )
    assert list(tmp_path.glob("[!d]*")) == [tmp_path / "mine"]


def test_an_interrupted_private_copy_leaves_nothing_in_a_public_one(world, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(to_folder, "write_atomically", full_disk)
        world.author("publish", world.result, tmp_path / "out", "--private", code=4)
    assert found_in(snapshot(tmp_path / "out").values(), secrets_of(world))
    assert world.author("publish", world.result, tmp_path / "out", "--json").json["present"]
    assert found_in(snapshot(tmp_path / "out").values(), secrets_of(world)) == set()
    world.author("verify", tmp_path / "out")


def test_a_protected_case_is_not_burned_through_a_public_twin(author, tmp_path):
    twins = write_case(tmp_path / "shut"), write_case(tmp_path / "wide", top='exposure = "public"')
    author("seal", *twins, "-o", tmp_path / "bundle")
    refusal = author("publish", tmp_path / "bundle", tmp_path / "out", code=2)
    assert "shut has the same base and input as wide" in refusal.err
    assert not (tmp_path / "out").exists()


def test_a_result_cannot_name_a_file_outside_its_folder(tmp_path):
    layer = to_folder.Descriptor(
        media_type="text/plain",
        digest="sha256:" + "0" * 64,
        size=1,
        annotations={"org.opencontainers.image.title": "../plan.sigstore.json"},
    )
    with pytest.raises(to_folder.VerificationError, match="no result has"):
        to_folder.lay_out("result", [layer], tmp_path / "result", lambda _: b"x", to_folder.Traffic())
    assert not (tmp_path / "plan.sigstore.json").exists()
