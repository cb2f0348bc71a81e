import json
import shutil
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from ambit_replay.formats.claim import Claim, ClaimedReplay
from ambit_replay.suites.claim import testing_of as label_for
from ambit_replay.suites.claim_text import render_claim
from ambit_replay.trust.attestation import authenticate, sign
from tests.conformance.suites import PYTHON, ROWS, scored, vector, write_case_file, write_vectors
from tests.support.cases import write_candidate
from tests.support.people import Person

BLOCKS = """echo '{"recorded": [], "run": {"outcome": "blocked"}}'"""
FACTS = ("framework", "adapter_version", "sdk", "composition_profiles", "harness")
ABOUT = '[about]\nidentity_provider = "null"\n' + "".join(f'{each} = "<b>|[x](y)\\n# z"\n' for each in FACTS)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A consumer's result, its claim, and a stranger's replay of the claim's kit."""
    folder = tmp_path_factory.mktemp("claimed")
    maker, stranger = Person(folder, "maker"), Person(folder, "stranger")
    maker("import", "action-effect", write_case_file(folder, specification="r1"), "-o", folder / "cases")
    scored(maker, folder / "cases", [PYTHON], folder / "result")
    maker("claim", folder / "result", "-o", folder / "claim")
    kit = folder / "claim" / "evidence.kit"
    replayed = stranger("replay", kit, "-o", folder / "replay", "--unknown-signer", "--json").json
    paths = {name: folder / name for name in ("result", "claim", "replay")}
    return SimpleNamespace(maker=maker, stranger=stranger, replayed=replayed, **paths)


def resigned(source, target, signer, change):
    """A copy of a claim that says something else, with a good signature and files to match."""
    shutil.copytree(source, target)
    said = authenticate(
        (target / "claim.sigstore.json").read_bytes(), "The claim", Claim, roots=()
    ).predicate.to_json()
    change(said["body"])
    signed = sign(Claim.from_json(said, "The claim"), signer.identity)
    (target / "claim.sigstore.json").write_bytes(signed.raw)
    for name, text in render_claim(signed.predicate).items():
        (target / name).write_text(text)
    return target


def test_a_claim_verifies_and_replays_from_its_kit_in_an_empty_home(made, person):
    assert (made.replayed["outcome"], made.replayed["verdicts"]) == ("identical", "rechecked")
    reader = person("reader")
    assert "do not trust" in reader("claim", made.claim, "--check", code=3).err
    found = reader("claim", made.claim, "--check", "--unknown-signer", "--json").json
    assert (found["answer"], found["headline"]) == (
        "intact, signer unknown",
        "3/3 passed, limited, self-tested",
    )
    assert "Only a replay" in reader("verify", made.claim, "--unknown-signer").out
    assert (
        "is verified" in reader("claim", made.claim / "claim.json", "--check", "--trust", made.maker.key).out
    )
    body = json.loads((made.claim / "claim.json").read_text())
    assert (body["suite"]["specification"], body["profiles"]) == ("r1", ["offline-consumer-v1"])
    assert body["runner"] == made.maker.identity.signer
    assert {"name": "description_digest", "expected": 0, "total": 1} in body["fields"]
    assert "| bytes | 2 of 2 | 0 of 2 |" in (made.claim / "claim.md").read_text()


@pytest.mark.parametrize(
    ("change", "place"),
    [
        (lambda body: body["score"].update(passed=80), "score.passed as 80"),
        (lambda body: body["parts"]["bytes"].update(total=1), "parts.bytes.total"),
        (lambda body: body.update(limited=False), "limited as false"),
        (lambda body: body.update(testing="independently replayed"), "testing as"),
        (lambda body: body["cases"].pop(), "cases as"),
        (lambda body: body["suite"].update(size=2), "a suite that its result does not have"),
        (lambda body: body.update(result="sha256:" + "0" * 64), "another result"),
    ],
)
def test_a_signed_lie_is_found(made, tmp_path, change, place):
    lie = resigned(made.claim, tmp_path / "lie", made.maker, change)
    assert place in made.maker("claim", lie, "--check", code=3).err


@pytest.mark.parametrize("name", ["claim.md", "claim.json", "badge.svg"])
def test_an_edited_file_is_found_but_line_endings_may_change(made, tmp_path, name):
    copy = shutil.copytree(made.claim, tmp_path / "copy")
    (copy / name).write_bytes((copy / name).read_bytes().replace(b"\n", b"\r\n"))
    made.maker("claim", copy, "--check")
    (copy / name).write_text((copy / name).read_text().replace("self-tested", "independently replayed"))
    assert name in made.maker("claim", copy, "--check", code=3).err


def test_only_the_runner_can_claim(made, tmp_path):
    trusting = ("--trust", made.maker.key)
    assert (
        "Only the runner" in made.stranger("claim", made.result, "-o", tmp_path / "a", *trusting, code=2).err
    )
    taken = resigned(made.claim, tmp_path / "b", made.stranger, lambda body: None)
    assert "did not run" in made.stranger("claim", taken, "--check", *trusting, code=3).err


def test_independence_needs_a_trusted_outsider_and_is_each_readers_to_judge(made, person, tmp_path):
    def claimed(name, replay, *options):
        return made.maker(
            "claim", made.result, "-o", tmp_path / name, "--replay", replay, "--json", *options
        ).json

    trust = tmp_path / "trust.toml"
    key = made.stranger.identity.public.signing.encoded
    trust.write_text(f'[[signer]]\nname = "s"\nkey = "{key}"\nroles = ["replayer"]\n')
    assert claimed("a", made.replay, "--trust", made.stranger.key)["claim"]["testing"] == "self-tested"
    assert claimed("b", made.replay, "--trust", trust)["claim"]["testing"] == "independently replayed"
    check = ("claim", tmp_path / "b", "--check", "--unknown-signer", "--json")
    assert person("doubter")(*check).json["testing"] == "self-tested"
    assert person("believer")(*check, "--trust", trust).json["testing"] == "independently replayed"
    shutil.rmtree(tmp_path / "b" / "replays")
    assert "is missing" in person("doubter")(*check, code=3).err

    made.stranger(
        "replay",
        made.claim / "evidence.kit",
        "-o",
        tmp_path / "part",
        "--unknown-signer",
        "--sample",
        1,
        code=None,
    )
    assert claimed("c", tmp_path / "part", "--trust", trust)["claim"]["testing"] == "self-tested"
    made.maker("replay", made.result, "-o", tmp_path / "own")
    assert claimed("d", tmp_path / "own")["claim"]["testing"] == "self-tested"

    def boast(body):
        body["testing"], body["replays"][0]["independent"] = "independently replayed", True

    made.maker("claim", resigned(tmp_path / "d", tmp_path / "e", made.maker, boast), "--check", code=3)


def test_a_replay_by_the_claimants_other_key_is_not_independent(made, person, tmp_path):
    def entry(name, owner, roles):
        key = owner.identity.public.signing.encoded
        return f'[[signer]]\nname = "{name}"\nkey = "{key}"\nroles = {json.dumps(roles)}\n'

    maker = entry("maker", made.maker, ["author", "runner", "judge"])
    apart, together = tmp_path / "apart.toml", tmp_path / "together.toml"
    apart.write_text(maker + entry("stranger", made.stranger, ["replayer"]))
    together.write_text(maker + entry("maker", made.stranger, ["replayer"]))

    made.maker("claim", made.result, "-o", tmp_path / "claim", "--replay", made.replay, "--trust", apart)
    reader, check = person("reader"), ("claim", tmp_path / "claim", "--check", "--trust")
    assert reader(*check, apart, "--json").json["testing"] == "independently replayed"
    assert "has a role in its result" in reader(*check, together, code=3).err


def test_a_replay_kept_in_the_result_travels_with_the_claim(made, person, tmp_path):
    result = shutil.copytree(made.result, tmp_path / "result")
    shutil.copytree(made.replay, result / "replays" / "theirs")
    said = made.maker("claim", result, "-o", tmp_path / "claim", "--trust", made.stranger.key, "--json")
    assert len(said.json["claim"]["replays"]) == 1
    person("reader")("claim", tmp_path / "claim", "--check", "--unknown-signer")


def test_a_replay_that_diverged_outweighs_one_that_agreed():
    facts = {"countersignature": "sha256:" + "0" * 64, "signer": "s", "replayed": 1, "replayable": 1}
    agreed = ClaimedReplay(
        **facts, outcome="identical", verdicts="rechecked", endorses=True, independent=True
    )
    diverged = agreed.model_copy(update={"outcome": "diverged", "endorses": False})
    assert (label_for([agreed]), label_for([agreed, diverged])) == ("independently replayed", "self-tested")


def test_a_reader_can_test_that_the_cases_are_the_suites(made, person, tmp_path):
    reader = person("reader")
    other_answer = {**ROWS[2], "expected": {**ROWS[2]["expected"], "reason": "structure"}}
    for name, rows, revision, fault in (
        ("same", ROWS, "r1", ""),
        ("answer", [*ROWS[:2], other_answer], "r1", "cut-short of action-effect that is not the one"),
        (
            "part",
            [*ROWS[:2], {**ROWS[2], "track": "x"}],
            "r1",
            "cut-short of action-effect that is not the one",
        ),
        ("more", [*ROWS, {**ROWS[2], "id": "x"}], "r1", "gives its suite 3 cases"),
        ("revision", ROWS, "r2", 'names the specification "r1"'),
    ):
        folder = tmp_path / name
        source = write_case_file(folder, rows, specification=revision)
        reader("import", "action-effect", source, "-o", folder / "cases")
        # Another suite in the same bundle is no difference.
        reader("import", "agent-hooks", write_vectors(folder, vector(900)), "-o", folder / "more")
        reader("seal", folder / "cases", folder / "more", "-o", folder / "bundle")
        check = ("claim", made.claim, "--check", "--unknown-signer", "--cases", folder / "bundle")
        assert fault in reader(*check, code=3 if fault else 0).err


def test_only_a_whole_suite_fully_declared_and_passed_is_not_limited(author, tmp_path):
    source = write_vectors(tmp_path / "in", vector(900), vector(901, capabilities=["tool_calls"]))
    author("import", "agent-hooks", source, "-o", tmp_path / "cases", "--specification", "r1")
    able = 'capabilities = ["tool_calls"]\n'
    hosts = {
        "whole": (BLOCKS, able + ABOUT),
        "undeclared": (BLOCKS, ABOUT),
        "nameless": (BLOCKS, able),
        "broken": ("true", able + ABOUT),
    }
    folders = [
        write_candidate(tmp_path / name, script, extra=extra) for name, (script, extra) in hosts.items()
    ]
    scored(author, tmp_path / "cases", folders, tmp_path / "result", "--repeat", "1")
    scored(author, tmp_path / "cases" / "AH-CTK-900", folders[:1], tmp_path / "picked", "--repeat", "2")
    said = author("conformance", tmp_path / "result", code=1).out
    assert "1 unsupported of 2.\n  it does not declare tool_calls, needed by 1 of 2 cases" in said
    assert "--candidate" in author("claim", tmp_path / "result", "-o", tmp_path / "x", code=2).err

    def headline(result, name):
        folder = tmp_path / f"{result}-{name}"
        text = author("claim", tmp_path / result, "--candidate", name, "-o", folder, "--json").json[
            "headline"
        ]
        assert text in "".join(ElementTree.parse(folder / "badge.svg").getroot().itertext())
        return text.removesuffix(", self-tested")

    assert {name: headline("result", name) for name in hosts} == {
        "whole": "2/2 passed",
        "undeclared": "1/2 passed, limited",
        "nameless": "2/2 passed, limited",
        "broken": "0/2 passed, 2/2 failed, limited",
    }
    assert headline("picked", "whole") == "1/2 passed, limited"
    page = (tmp_path / "result-undeclared" / "claim.md").read_text()
    for words in (
        "| unsupported | tool_calls |",
        "self-reported",
        "no identity provider",
        r"\<b\>\|\[x\](y) \# z",
    ):
        assert words in page


def test_a_claim_on_protected_cases_gives_none_away_and_outlives_their_reveal(author, tmp_path):
    author(
        "import",
        "action-effect",
        write_case_file(tmp_path),
        "-o",
        tmp_path / "cases",
        "--exposure",
        "protected",
    )
    bundle = tmp_path / "bundle"
    author("seal", tmp_path / "cases", "-o", bundle)
    scored(author, bundle, [PYTHON], tmp_path / "result")
    assert author("claim", tmp_path / "result", "-o", tmp_path / "claim", "--json").json["kit"] is None
    assert not [path for path in (tmp_path / "claim").iterdir() if b"good-refund" in path.read_bytes()]
    assert "--kit" in author("claim", tmp_path / "claim", "--check", code=3).err
    check = ("claim", tmp_path / "claim", "--check", "--kit", tmp_path / "result")
    author(*check, "--cases", bundle)
    author("hold", bundle, "--case", "cut-short")
    assert "leaves the runs of cut-short undecided" in author(*check, code=3).err
    author("hold", bundle, "--case", "cut-short", "--release")
    author("reveal", bundle, "--all")
    author(*check)


def test_bad_usage(made, tmp_path):
    made.maker("claim", made.result, code=2)
    made.maker("claim", made.claim, "--check", "-o", tmp_path / "x", code=2)
    assert "is not a claim" in made.maker("claim", made.result, "--check", code=2).err
    assert "already holds" in made.maker("claim", made.result, "-o", made.claim, code=2).err
    assert (
        "unknown suite" in made.maker("claim", made.result, "-o", tmp_path / "x", "--suite", "y", code=2).err
    )
