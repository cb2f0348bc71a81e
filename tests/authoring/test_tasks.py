"""What a generated task takes from a test."""

import pytest

from ambit_replay.authoring.fairness import usage
from ambit_replay.authoring.fairness.sources import Sources
from ambit_replay.authoring.tasks.evidence import Failure, Symptom
from ambit_replay.authoring.tasks.failed_check import check_at
from ambit_replay.authoring.tasks.pytest_plugin.checks import NAME_MARK
from ambit_replay.authoring.tasks.report import symptoms_text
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
