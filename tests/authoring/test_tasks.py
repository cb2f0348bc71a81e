"""What a generated task takes from a test."""

import pytest

from ambit_replay.authoring.fairness import usage
from ambit_replay.authoring.fairness.sources import Sources
from ambit_replay.authoring.tasks.evidence import Failure, Symptom
from ambit_replay.authoring.tasks.failed_check import check_at
from ambit_replay.authoring.tasks.model import unseen_by_model
from ambit_replay.authoring.tasks.pytest_plugin.checks import NAME_MARK
from ambit_replay.authoring.tasks.report import MAX_SYMPTOMS, symptoms_text, undescribed
from tests.support.cases import write_files


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("assert box.size == 2, 'why'", ("box.size", "equal 2")),
        ("assert [] == list(box)", ("list(box)", "equal []")),
        ("assert 'a' not in box.name", ("box.name", "not contain 'a'")),
        ("assert 1 < len(box)", ("1", "be less than len(box)")),
        ("assert not gc.is_tracked(box)", ("gc.is_tracked(box)", "be false")),
        ("self.assertIs(box.kind, kind)", ("box.kind", "be kind")),
        ("self.assertIsNone(box.kind)", ("box.kind", "be None")),
        ("self.assertRaises(KeyError, box.take, 1, n=2)", ("box.take(1, n=2)", "raise KeyError")),
        ("with pytest.raises(KeyError): box.take(1)", ("box.take(1)", "raise KeyError")),
        ("lid = box.lid", ("box.lid", "work")),
        ("self.check_all(box)", None),
        (f"assert box.name == '{'a' * 300}'", None),
        ("(", None),
    ],
)
def test_the_check_on_a_line(statement, expected):
    found = check_at(f"def test_it():\n    {statement}\n", 2)
    assert (found and tuple(each.replace(NAME_MARK, "") for each in found)) == expected


RUST = """\
fn test_parse() {{
    let error = parse("old");
    assert_eq!(error, "no digit");

    let error = parse("{}");
    assert_eq!(error, "no digit");
}}
"""
NODE = """\
test('sums inPairs', () => {
  t.plan(2)
  assert.deepEqual(sum([1, 2], 'a'), { total: 3 })
  assert.equal(a instanceof Odd, true)
})
"""


@pytest.mark.parametrize(
    ("test", "before", "after", "row"),
    [
        ("tests/a.rs::test_parse", RUST.format("old"), RUST.format(""), '- `parse("")`, `"no digit"`'),
        ("test::sums inPairs", "", NODE, "- `sum([1, 2], 'a')`, `{ total: 3 }`, `a instanceof Odd`, `true`"),
    ],
)
def test_another_language_gives_the_inputs_of_what_changed(tmp_path, test, before, after, row):
    sources = Sources(write_files(tmp_path, {"tests/a.rs": before}), {}, {"tests/a.rs": after})
    failure = Failure(test, f"it differs\n    {test.partition('::')[2]}")
    text = symptoms_text([Symptom(test, usage.TestCode(sources).usage(test), [failure])])
    assert text.endswith(f":\n\n{row}")
    assert "```text\nit differs\n```" in text
    assert text.partition("\n")[0] in ("## 1. Parse", "## 1. Sums inPairs")


def symptoms(tmp_path, path, text, messages):
    code = usage.TestCode(Sources(tmp_path, {}, {path: text}))
    tests = {f"{path}::{name}": message for name, message in messages.items()}
    return [Symptom(test, code.usage(test), [Failure(test, message)]) for test, message in tests.items()]


def test_a_namesake_of_a_described_test_is_described_only_if_it_is_inherited(tmp_path):
    text = "class A:\n def test(s): one()\nclass B(A): pass\nclass C:\n def test(s): two()"
    found = symptoms(tmp_path, "t.py", text, {"A::test": "it differs", "B::test": "", "C::test": ""})
    assert undescribed(found) == ["t.py::C::test"]


def test_a_test_of_another_language_past_the_last_described_does_not_decide(tmp_path):
    names = [f"sums_{number}" for number in range(MAX_SYMPTOMS + 1)]
    text = "\n".join(f"fn {name}() {{\n  check(1);\n}}" for name in names)
    assert undescribed(symptoms(tmp_path, "t.rs", text, dict.fromkeys(names, ""))) == [f"t.rs::{names[-1]}"]


def test_a_test_that_a_models_prompt_has_no_room_for_does_not_decide(tmp_path):
    names = ["test_a", "test_b", "test_c"]
    text = "\n".join(f"def {name}(): check('{'a' * 12_000}')" for name in names)
    assert unseen_by_model(symptoms(tmp_path, "t.py", text, dict.fromkeys(names, ""))) == ["t.py::test_c"]
