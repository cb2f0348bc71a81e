"""Each input here is the least form of one that the fuzzer found to end in a traceback."""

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


def test_a_project_with_a_long_number_in_its_settings_is_read_as_one_without_them(tmp_path):
    assert TARGETS["project-metadata"].accepts(labelled("pyproject.toml", LONG_NUMBER), tmp_path / "project")
