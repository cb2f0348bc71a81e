"""What hidden tests need that only the fix has."""

import textwrap

import pytest

from ambit_replay.authoring.check import test_lists
from ambit_replay.authoring.fairness.needs import NeedFinder
from ambit_replay.authoring.fairness.sources import Sources
from ambit_replay.formats.document import now
from tests.support.cases import write_files

SHAPES = """\
import math
def area(side): return side * side
class Box:
    def size(self): return "the box is empty"
"""
BASE = {"shapes/__init__.py": "", "shapes/core.py": SHAPES, "shapes/other.py": "def _clip(): pass\nkeys = 1"}


def needs(tmp_path, fix, tests, failures="", ids=("test_it.py::test_it",), path="test_it.py"):
    sources = Sources(write_files(tmp_path, BASE), fix, {path: textwrap.dedent(tests)})
    found = NeedFinder(sources, failures).needs_of(ids)
    return {test: {(need.title, need.is_private) for need in each} for test, each in found.items()}


@pytest.mark.parametrize(
    ("added", "body", "failures", "expected"),
    [
        ("def volume(side): pass", "core.volume(2)", "", {("volume", False)}),
        ("def _scale(side): pass", "core._scale(2)", "", {("_scale", True)}),
        ("def _scale(side): pass", "core.area(2)", "", set()),
        ("def _scale(side): pass", "monkeypatch.setattr('shapes.core._scale', 1)", "", {("_scale", True)}),
        ("def _clip(): pass", "other._clip()", "", set()),
        ("def _clip(): pass", "core._clip()", "", {("_clip", True)}),
        ("import shutil", "monkeypatch.setattr(core.shutil, 'which', 1)", "", {("shutil", True)}),
        ("from decimal import Decimal", "decimal.Decimal(1)", "", set()),
        ("def area(side, rounded=False): pass", "core.area(2, rounded=True)", "", {("rounded", False)}),
        ("def area(side, rounded=False): pass", "core.area(2)", "", set()),
        ("def area(side, other): pass", "core.area(2, 3)", "area() takes 1 positional", {("other", False)}),
        ("    def keys(self): pass", "box.keys()", "'Box' object has no attribute 'keys'", {("keys", False)}),
        ("    def keys(self): pass", "{}.keys()", "", set()),
        ("    def __len__(self): pass", "box.__len__()", "", {("__len__", False)}),
        ("E = f'side {n} is negative'", "raises(match=r'-1 is negative\\.')", "", {("'is negative'", False)}),
        ("E = 'the box is empty!'", "raises(match='box is empty')", "", set()),
        ("def f(**more): more.pop('hollow')", "core.area(1, hollow=True)", "", {("'hollow'", False)}),
        ("def f():\n    'A side is negative.'", "'A side is negative.'", "", set()),
    ],
)
def test_a_python_test(tmp_path, added, body, failures, expected):
    found = needs(tmp_path, {"shapes/core.py": SHAPES + added}, f"def test_it(): {body}", failures)
    assert found.get("test_it.py::test_it", set()) == expected


def test_a_need_comes_through_a_fixture_and_spares_the_other_tests(tmp_path):
    tests = """
        def scaled(): return core._scale(2)
        class TestAll:
            def test_one(self, scaled): pass
            def test_other(self): core.area(2)
        """
    ids = ["test_it.py::TestAll::test_one[a]", "test_it.py::TestAll::test_other"]
    fix = {"shapes/core.py": SHAPES + "def _scale(): pass"}
    assert needs(tmp_path, fix, tests, ids=ids) == {ids[0]: {("_scale", True)}}


RESET = "@pytest.fixture({})\ndef reset(): core._scale(1)\n"
PLAIN = "def test_it(): pass\n"
IN_CLASS = "class TestIt({}):\n def test_it(self): pass\n"
BASE_CLASS = "class Base:\n def {}(self): core._scale(1)\n"


@pytest.mark.parametrize(
    ("text", "others", "is_needed"),
    [
        (PLAIN, {"t/conftest.py": RESET.format("autouse=True")}, True),
        (PLAIN, {"t/conftest.py": RESET.format("autouse=False")}, False),
        (PLAIN, {"t/it/conftest.py": RESET.format("autouse=True")}, False),
        (RESET.format("autouse=True") + PLAIN, {}, True),
        ("@pytest.mark.usefixtures('reset')\n" + PLAIN, {"conftest.py": RESET.format("")}, True),
        ("pytestmark = pytest.mark.usefixtures('reset')\n" + RESET.format("") + PLAIN, {}, True),
        ("def setup_function(): core._scale(1)\n" + PLAIN, {}, True),
        (BASE_CLASS.format("setUp") + IN_CLASS.format("Base"), {}, True),
        (BASE_CLASS.format("test_other") + IN_CLASS.format("Base"), {}, False),
        ("import base\n" + IN_CLASS.format("base.Base"), {"t/base.py": BASE_CLASS.format("setUp")}, True),
        ("@patch('shapes.core._scale')\n" + IN_CLASS.format(""), {}, True),
        ("from .aids import one\n" + PLAIN, {"t/aids.py": "from shapes.core import _scale"}, True),
        (PLAIN, {"t/aids.py": "from shapes.core import _scale"}, False),
    ],
)
def test_a_need_comes_through_what_runs_with_a_test_unasked(tmp_path, text, others, is_needed):
    fix = {"shapes/core.py": SHAPES + "def _scale(): pass"}
    sources = Sources(write_files(tmp_path, BASE), fix, {"t/it_test.py": text, **others})
    test = f"t/it_test.py::{'TestIt::' * ('TestIt' in text)}test_it"
    found = NeedFinder(sources, "").needs_of([test])
    assert [need.title for need in found.get(test, ())] == ["_scale"] * is_needed


@pytest.mark.parametrize(("exported", "is_private"), [("", True), ("from ._solid import Cube", False)])
def test_a_name_in_a_private_module_is_public_if_the_package_offers_it(tmp_path, exported, is_private):
    fix = {"shapes/_solid.py": "class Cube: pass", "shapes/__init__.py": exported}
    tests = f"from shapes{'._solid' * is_private} import Cube\ndef test_it(): pass"
    assert ("Cube", is_private) in needs(tmp_path, fix, tests)["test_it.py::test_it"]


def test_a_need_names_nothing_else_that_only_the_fix_has(tmp_path):
    fix = {
        "shapes/core.py": SHAPES + "def area(side, rounded=False): pass\ndef _area(side, rounded): pass",
        "shapes/other.py": "def _area(side): pass\nclass Lid:\n def __init__(s): pass\n def size(s): pass\n"
        " def tilt(s): pass",
    }
    base = BASE | {"shapes/core.py": SHAPES + "def _area(side): pass"}
    test = "def test_it():\n class Own:\n  def __init__(s): pass\n core.area(1, rounded=True).tilt().size()"
    sources = Sources(write_files(tmp_path, base), fix, {"t.py": test})
    found = NeedFinder(sources, "size() missing 1 required").needs_of(["t.py::test_it"])
    assert [need.description for need in found["t.py::test_it"]] == [
        "the parameter `rounded` of `def area(side, rounded=False)`",
        "the member `def tilt(s)`",
    ]


@pytest.mark.parametrize(("fixed", "is_unfair"), [("def _clip(): 1", False), ("def _clip(low): pass", True)])
def test_a_stand_in_for_a_private_function_must_suit_the_base_too(tmp_path, fixed, is_unfair):
    found = needs(tmp_path, {"shapes/other.py": fixed}, "def test_it(): patch.object(other, '_clip', 1)")
    assert found == ({"test_it.py::test_it": {("_clip", True)}} if is_unfair else {})


def test_a_private_class_that_a_comment_names_is_still_withheld(tmp_path):
    sources = Sources(write_files(tmp_path, BASE), {"shapes/new.py": "class _Lid: pass"}, {"t.py": "# _Lid"})
    assert NeedFinder(sources, "").unneeded_names([]) == {"_Lid"}


def test_another_language(tmp_path):
    fix = {
        "src/lib.rs": 'pub fn volume(side: u8) -> u8 {\n    let cubed = 1;\n    panic!("side too large")\n}'
    }
    tests = 'fn test_it() {\n    let cubed = volume(9);\n    check("side too large");\n}'
    found = needs(tmp_path, fix, tests, ids=["solid::test_it"], path="tests/solid.rs")
    assert found == {"solid::test_it": {("volume", False), ("'side too large'", False)}}


def test_an_id_that_will_not_last_is_in_no_list():
    today = f"t.py::dated[{now():%Y-%m-%d}]"
    steady = {"t.py::clock[fixed]": "passed", today: "passed"}
    before = steady | {"t.py::clock[1]": "passed", "t.py::new": "failed"}
    after = steady | dict.fromkeys(["t.py::clock[2]", "t.py::new", "u.py::imported[1]"], "passed")
    history = test_lists.TestHistory()
    history.add_statuses([before], [after])
    assert (history.fixed, history.kept) == ({"t.py::new", "u.py::imported[1]"}, {"t.py::clock[fixed]"})
