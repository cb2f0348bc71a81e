"""`case from-pypi` on real releases."""

import tomllib

import pytest

from tests.authoring.repositories import all_bytes, packed_base


@pytest.mark.long
@pytest.mark.parametrize(
    ("releases", "mended", "kept"),
    [
        (("sqlparse", "0.5.1", "0.5.2"), "test_strip_comments_preserves_hint", 461),
        (("cachetools", "5.5.1", "5.5.2"), "test_decorator_lock_info", 215),
    ],
)
def test_a_pair_of_releases_gives_its_tests(author, tmp_path, releases, mended, kept):
    drafted = author("case", "from-pypi", *releases, "-o", tmp_path / "case", "--json").json
    assert [test.rpartition("::")[2] for test in drafted["fail_to_pass"]] == [mended]
    assert len(drafted["pass_to_pass"]) == kept


def test_a_draft_passes_its_check_unedited_and_holds_no_trace_of_the_later_release(author, tmp_path):
    case = tmp_path / "case"
    author("case", "from-pypi", "semver", "3.0.2", "3.0.3", "-o", case)

    checked = author("case", "check", case, "--repeat", 1, "--json").json

    assert checked["ok"]
    assert checked["fail_to_pass"] == ["tests/test_subclass.py::test_compare_with_subclass"]
    assert len(checked["pass_to_pass"]) == 319
    settings = tomllib.loads((case / "case.toml").read_text())
    assert settings["cutoff"].isoformat() == "2023-10-09T11:58:26+00:00"
    assert settings["source"]["evidence_class"] == "registry-upload-time"
    assert settings["environment"] == {
        "packages": ["python=3.11"],
        "packages_as_of": "2023-07-01T00:00:00Z",
        "pip": ["pytest"],
    }
    seen = all_bytes(packed_base(author, case, tmp_path / "base")) + all_bytes(case / "input")
    assert b"3.0.2" in seen
    assert b"3.0.3" not in seen
    assert b"test_compare_with_subclass" not in seen
    # Or a test of the number would be one that only the reference could pass.
    assert '__version__ = "3.0.2"' in (case / "controls/reference/files/src/semver/__about__.py").read_text()


@pytest.mark.long
def test_a_release_that_fixes_no_test_is_refused(author, tmp_path):
    (tmp_path / "case").mkdir()
    said = author("case", "from-pypi", "sqlparse", "0.5.2", "0.5.3", "-o", tmp_path / "case", code=2)
    assert "no test fails before the fix and passes after it. The 462 that pass" in said.err
    assert not list((tmp_path / "case").iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["3.0.3", "3.0.2"], "did not come out after"),
        (["3.0.2", "3.0.2"], "did not come out after"),
        (["3.0.2", "3.0.99"], "no source release of semver 3.0.99"),
        (["3.0.2", "3.0.3", "--cutoff", "2025-01-19T00:00:00Z"], "is not between"),
    ],
)
def test_bad_input_is_named(author, tmp_path, arguments, cause):
    assert cause in author("case", "from-pypi", "semver", *arguments, "-o", tmp_path / "case", code=2).err
    assert not (tmp_path / "case").exists()
