"""Takes the inputs and expected values out of a test in a language that is not parsed."""

import itertools
import re
from collections.abc import Iterator, Sequence

from ambit_replay.authoring.fairness.sources import without_comments

_MAX_CHARACTERS = 20_000
_STRING = r""""(?:\\.|[^"\\])*"|(?<![\w&<])'(?:\\.|[^'\\\n])*'(?!\w)|`[^`]*`"""
# A call that holds no other, unless it is a check of its arguments. Or else a literal.
_PART = re.compile(
    rf"(?<![\w:.])(?!(?:t\.)?(?:assert|expect)[\w.!]*\((?!\)))\.?[\w:.<>!]+\((?:{_STRING}|[^()\"'`])*\)"
    r"|\b\w+ instanceof [\w.]+"
    rf"|{_STRING}|\{{[^{{}}()\n]*\}}|\[[^\[\]()\n]*\]|(?<![\w.])(?:-?\d[\d._]*|true|false|null|undefined|None)\b",
    re.DOTALL,
)


def changed_examples(before: Sequence[str], after: Sequence[str]) -> Iterator[list[str]]:
    """Yield the calls and literals, in order, of each paragraph of a test's body that the base lacks."""
    known = set(_paragraphs(before))
    for paragraph in _paragraphs(after):
        if paragraph not in known and (parts := _PART.findall(paragraph[:_MAX_CHARACTERS])):
            yield [re.sub(r"\s*\n\s*", " ", each) for each in parts]


def _paragraphs(lines: Sequence[str]) -> list[str]:
    code = (line.strip() for line in without_comments(lines) if ".plan(" not in line)
    groups = itertools.groupby(code, key=bool)
    return ["\n".join(group) for has_text, group in groups if has_text]
