import pytest

from ambit_replay.oracles.kinds.junit import read_junit
from ambit_replay.oracles.workspace.patterns import Patterns


def statuses(*cases):
    reports = [f"<testsuite>{each}</testsuite>".encode() for each in cases]
    return {name: each.status for name, each in read_junit(reports, "a/b.py".__eq__).items()}


def test_ids_are_pytests_own_where_a_file_is_found():
    cases = '<testcase classname="a.b.C" name="t[1.5]"/><testcase classname="com.x.Y" name="t"/>'
    assert list(statuses(cases)) == ["a/b.py::C::t[1.5]", "com.x.Y::t"]


def test_a_test_that_is_reported_twice_gets_the_worse():
    passed, broke = '<testcase name="t"/>', '<testcase name="t"><error/></testcase>'
    assert statuses(broke, passed) == statuses(passed, broke) == {"t": "failed"}
    assert statuses('<testcase name="t" status="notrun"/>', passed) == {"t": "skipped"}


@pytest.mark.parametrize(
    "report",
    [
        b"",
        b"<html/>",
        b'<!DOCTYPE t [<!ENTITY a "b">]><testsuite>&a;</testsuite>',
        b'<?xml version="1.0" encoding="nonesuch"?><testsuite/>',
    ],
)
def test_what_is_not_a_report_is_refused(report):
    with pytest.raises(ValueError, match=r"not XML|not a JUnit|Entities"):
        read_junit([report], bool)


@pytest.mark.parametrize(
    ("pattern", "matched", "spared"),
    [
        ("*.log", b"a/b/c.log", b"a/c.logs"),
        ("data/", b"a/data/x", b"a/database"),
        ("/data", b"data/x", b"a/data/x"),
        ("/workspace/a/b", b"a/b/c", b"x/a/b"),
        ("a/**/b", b"a/b", b"a/c"),
        ("*.log", b"\xff\n.log", b"\xff"),
    ],
)
def test_patterns(pattern, matched, spared):
    assert Patterns([pattern]).match(matched)
    assert not Patterns([pattern]).match(spared)
