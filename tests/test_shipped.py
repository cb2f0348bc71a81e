"""What the project ships, checked as a stranger would: from an empty home, trusting bundles/trust.toml."""

import pytest

from tests.support.programs import PROJECT

BUNDLES, ATTESTATIONS = PROJECT / "bundles", PROJECT / "attestations"
TRUST = ("--trust", BUNDLES / "trust.toml")


def names(folder):
    return sorted(path.name for path in folder.iterdir() if path.is_dir())


@pytest.mark.parametrize("name", names(BUNDLES))
def test_a_bundle_verifies_and_is_public(person, name):
    found = person("stranger")("verify", BUNDLES / name, *TRUST, "--json").json
    assert {case["exposure"] for case in found["cases"]} == {"public"}
    assert "core" not in {case["standing"] for case in found["cases"]}


@pytest.mark.parametrize("name", names(ATTESTATIONS))
def test_a_result_replays_to_its_verdicts(person, tmp_path, name):
    bundle = BUNDLES / name.partition("--")[0]
    replay = ("replay", ATTESTATIONS / name, "--bundle", bundle, "-o", tmp_path / "replay")
    found = person("stranger")(*replay, *TRUST, "--json").json
    assert found["endorses"], found["first_difference"]
