"""sigstore-conformance's bundles, through the function that checks our own keyless statements."""

import hashlib
import json

from ambit_replay.errors import AmbitReplayError
from ambit_replay.trust.keys import Account
from ambit_replay.trust.roots import public_root, read_root
from ambit_replay.trust.sigstore.certificates import check_certified
from tests.support.programs import require_vectors

BEACON = Account(
    "https://github.com/sigstore-conformance/extremely-dangerous-public-oidc-beacon"
    "/.github/workflows/extremely-dangerous-oidc-beacon.yml@refs/heads/main",
    "https://token.actions.githubusercontent.com",
)


def accepted(folder):
    def read(name, default):
        return (folder / name).read_bytes() if (folder / name).exists() else default

    raw, artifact = (
        read("bundle.sigstore.json", b""),
        read("artifact", (folder.parent / "a.txt").read_bytes()),
    )
    expected = Account(*(read(name, value.encode()).decode().strip() for name, value in vars(BEACON).items()))
    is_statement, own_root = b"dsseEnvelope" in raw, folder / "trusted_root.json"
    try:
        root = read_root(own_root) if own_root.exists() else public_root()
        found = check_certified(raw, [root], "The bundle", None if is_statement else artifact)
    except AmbitReplayError:
        return False
    subjects = json.loads(found.payload)["subject"] if is_statement else ()
    about_it = not is_statement or any(
        each["digest"].get("sha256") == hashlib.sha256(artifact).hexdigest() for each in subjects
    )
    return about_it and found.account == expected


def test_every_bad_bundle_is_refused():
    bad = sorted(require_vectors("sigstore").glob("*_fail"))
    assert len(bad) == 49
    assert [each.name for each in bad if accepted(each)] == []


def test_every_good_bundle_with_a_certificate_passes():
    good = [
        each for each in require_vectors("sigstore").iterdir() if each.is_dir() and each.name[-5:] != "_fail"
    ]
    assert len(good) == 21
    refused = {each.name for each in good if not accepted(each)}
    assert refused == {"managed-key-and-trusted-root", "managed-key-happy-path"}
