"""Each input here is the least form of one that the fuzzer found to end in a traceback."""

import json
import ssl

import pytest

from fuzz.mutation import labelled
from fuzz.targets import TARGETS
from tests.environments.helpers import zip_of

LONG_NUMBER = b"a = " + b"9" * 5000


def zip_that_starts_before_itself():
    """Its directory says that it lies further on than it does, which puts its member at a negative offset."""
    packed = zip_of({"a.tar.zst": ""})
    return packed[:-6] + (10_000).to_bytes(4, "little") + packed[-2:]


def conda(name, content):
    return "conda-package", labelled(f"info/{name}", content), "its metadata is malformed"


FINDINGS = {
    "a release's zip offset": ("source-zip", zip_that_starts_before_itself(), "lies outside it"),
    "a package's zip offset": (
        "conda-package",
        labelled("whole", zip_that_starts_before_itself()),
        "lies outside it",
    ),
    "an index that is not JSON": conda("index.json", "{"),
    "links that are nested": conda("link.json", "[" * 5000),
    "links that are no object": conda("link.json", '{"noarch": 1}'),
    "an entry point that is no text": conda("link.json", '{"noarch": {"entry_points": [1]}}'),
    "no paths": conda("paths.json", "{}"),
    "half a character in a path": conda(
        "paths.json", r'{"paths": [{"_path": "\ud800", "prefix_placeholder": "a"}]}'
    ),
    "an unclosed quote": conda("has_prefix", '"a'),
    **{
        f"a long number in a {name}": (name, LONG_NUMBER, "a number that is too long")
        for name in ("case-file", "candidate-file", "lock-file", "trust-file")
    },
    "a long number in prices": ("prices", LONG_NUMBER, "a number that is too long"),
    "nested prices": ("prices", b"a = " + b"[" * 5000, "nested too deeply"),
    "a cutoff before the year 1": ("case-file", b"cutoff = 0001-01-01T00:00:00+23:00", "outside the years"),
    "a revocation after the year 9999": (
        "trust-file",
        b"[[revoked]]\nkeep_before = 9999-12-31T23:59:59-23:00",
        "outside the years",
    ),
    "a row from before the year 1": (
        "swebench-rows",
        b'{"created_at": "0001-01-01T00:00:00+23:00"}',
        "outside the years 1 to 9999",
    ),
}


@pytest.mark.parametrize("name", FINDINGS)
def test_it_is_refused_with_its_cause(tmp_path, name):
    parser, data, cause = FINDINGS[name]
    with pytest.raises(TARGETS[parser].refusals, match=cause):
        TARGETS[parser].read(data, tmp_path)


def test_half_a_character_beside_a_true_signature_is_refused(tmp_path):
    envelope = json.loads(TARGETS["envelope"].seeds()[0])
    envelope["verificationMaterial"]["publicKey"]["hint"] = "\ud800"
    assert not TARGETS["envelope"].accepts(json.dumps(envelope).encode(), tmp_path / "input")


@pytest.mark.parametrize("value", ["\ud800", 2**64])
def test_a_document_with_no_canonical_form_is_refused(tmp_path, value):
    findings = json.dumps({"summary": "", "data": {"a": value}})
    assert not TARGETS["document"].accepts(labelled("Findings", findings), tmp_path / "input")


@pytest.mark.parametrize(
    ("old", "new"),
    [("a003020102", "a003020107"), ("0603551d0f", "0603551d25")],
    ids=["an unknown version", "a repeated extension"],
)
def test_a_timestamp_with_a_malformed_certificate_shows_nothing(tmp_path, old, new):
    (token,) = TARGETS["timestamp"].seeds()
    changed = token.replace(bytes.fromhex(old), bytes.fromhex(new))
    assert changed != token
    assert TARGETS["timestamp"].read(changed, tmp_path) is None


def test_a_root_with_a_certificate_of_an_unknown_version_is_refused(tmp_path):
    pem = TARGETS["root-of-trust"].seeds()[0].decode().partition("-----END")[0] + ssl.PEM_FOOTER
    changed = ssl.PEM_cert_to_DER_cert(pem).replace(bytes.fromhex("a003020102"), bytes.fromhex("a003020107"))
    assert not TARGETS["root-of-trust"].accepts(
        ssl.DER_cert_to_PEM_cert(changed).encode(), tmp_path / "input"
    )


def test_a_project_with_a_long_number_in_its_settings_is_read_as_one_without_them(tmp_path):
    assert TARGETS["project-metadata"].accepts(labelled("pyproject.toml", LONG_NUMBER), tmp_path / "project")
