"""Finds what each hidden test needs that a candidate could not guess, because only the fix has it."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from ambit_replay.authoring.fairness.additions import Definition, additions_of
from ambit_replay.authoring.fairness.sources import Sources, has_words, words_of
from ambit_replay.authoring.fairness.usage import TestCode, Usage, function_of

_MAX_TEXT = 200
# In characters. A shorter part that two texts share is taken for chance.
_LEAST_SHARED = 8
_MAX_WORDS = 300
_MISSED_NAME = re.compile(
    r"(?:has no attribute|does not have the attribute|cannot import name|No module named"
    r"|unexpected keyword argument) '?([\w.]+)"
)
_WRONGLY_CALLED = re.compile(r"(\w+)\(\) (?:takes|missing) ")


@dataclass(frozen=True, order=True)
class Need:
    """A name or a text that a test needs.

    Attributes:
        words: What a task must say, to have told the candidate.
        is_name: Whether it is a name or a parameter, and not a text.
        description: How to tell the candidate, in Markdown.
        is_private: Whether it is a detail of this fix, which no task should ask for.
    """

    words: tuple[str, ...]
    is_name: bool
    description: str
    is_private: bool = False

    @property
    def title(self) -> str:
        return self.words[0] if self.is_name else repr(" ".join(self.words))

    def is_given_by(self, task: str) -> bool:
        return has_words(task, self.words)


def inline_code(text: str) -> str:
    """Write any text as inline code in Markdown."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


class NeedFinder:
    """Compares a case's tests with its fix. `failures` is what the tests printed before the fix."""

    def __init__(self, sources: Sources, failures: str) -> None:
        self.code = TestCode(sources)
        self._sources, self._added = sources, additions_of(sources)
        self._missed = {each.rpartition(".")[2] for each in _MISSED_NAME.findall(failures)}
        self._wrongly_called = set(_WRONGLY_CALLED.findall(failures))
        self._new_names = {each.name for each in self._added.definitions if each.kind == "definition"}
        self._base_has = functools.cache(sources.base_has)
        self._strings = [words[:_MAX_WORDS] for words in map(words_of, sorted(self._added.strings)) if words]

    def needs_of(self, tests: Collection[str]) -> dict[str, list[Need]]:
        """Return the needs of each test that has any."""
        by_function = {name: self._needs(self.code.usage(name)) for name in set(map(function_of, tests))}
        return {test: needs for test in tests if (needs := by_function[function_of(test)])}

    def unneeded_names(self, needs: Iterable[Need]) -> set[str]:
        """Return the fix's new functions and classes that no test needs. A task must not give them away."""
        tests = "\n".join(self._sources.tests.values())
        names = self._new_names - {need.words[0] for need in needs}
        # A test's comment may name a private class.
        names = {name for name in names if name.startswith("_") or not has_words(tests, [name])}
        return set(filter(self._is_new, names))

    def _needs(self, usage: Usage) -> list[Need]:
        definitions = self._added.definitions
        certain = {each for each in definitions if self._is_needed(each, usage)}
        needed = {each.name for each in certain}
        chosen = [each for each in definitions if each in certain or self._goes_with(each, needed, usage)]
        chosen = [_without_class(each) if self._is_in_own_class(each, usage) else each for each in chosen]
        names = [
            _need_for([each for each in chosen if each.name == name])
            for name in {each.name for each in chosen}
        ]
        # A stand-in for a private function suits only an answer that changes it just as the fix does.
        reshaped = (name for name in usage.replaced & self._added.reshaped if re.fullmatch(r"_[^_]\w*", name))
        names += [Need((name,), True, inline_code(name), is_private=True) for name in reshaped]
        told = {need.words for need in names}
        return sorted({*names, *(need for need in self._texts(usage) if need.words not in told)})

    def _is_needed(self, definition: Definition, usage: Usage) -> bool:
        name = definition.name
        if definition.kind == "parameter":
            *holders, function = definition.holder.split(".")
            called = holders[-1] if holders and function in ("__init__", "__new__") else function
            if (called, name) in usage.keywords or (
                function in self._wrongly_called and called in usage.code
            ):
                return True
            is_passed = any(keyword == name for _, keyword in usage.keywords)
            return is_passed and (name in self._missed or self._is_new(name))
        if not definition.holder and (definition.module, name) in usage.imports:
            return True
        is_unknown = name in usage.names and (name in self._missed or self._is_new(name))
        return is_unknown and definition.kind != "import" and name != "__init__"

    def _goes_with(self, definition: Definition, needed: set[str], usage: Usage) -> bool:
        """Say whether a new name is needed along with one that the test is known to need.

        A test fails at the first name that it misses, so a new feature's ordinary names do not show.
        """
        holders = definition.holder.split(".")
        if not needed or definition.kind != "definition" or definition.is_private:
            return False
        if definition.name == "__init__":
            return holders[-1] in needed
        is_old_member = self._is_in_own_class(definition, usage) and not self._is_new(definition.name)
        return definition.name in usage.names and not is_old_member

    def _is_in_own_class(self, definition: Definition, usage: Usage) -> bool:
        """Whether a name is a member of a class that the fix adds, and that the test does not ask for."""
        holder = definition.holder.rpartition(".")[2]
        is_member = definition.kind != "parameter" and holder in self._new_names
        return is_member and holder not in usage.names

    def _is_new(self, *words: str) -> bool:
        return not self._base_has(words)

    def _texts(self, usage: Usage) -> Iterator[Need]:
        """Yield the test's strings that share new words with a string of the fix."""
        # An option can be a string in the fix, and a keyword or an attribute in the test.
        options = {*usage.names, *(keyword for _, keyword in usage.keywords)} & self._added.strings
        for text in sorted(usage.strings | options):
            for line in text.splitlines():
                words = words_of(line)[:_MAX_WORDS]
                shared = [each for other in self._strings if (each := _shared_words(words, other))]
                if new := [each for each in shared if self._is_new(*each)]:
                    longest = max(new, key=len)
                    shown = line.strip() if len(line) <= _MAX_TEXT else " ".join(longest)
                    is_private = (
                        len(words) == 1 and longest[0].startswith("_") and not longest[0].endswith("__")
                    )
                    yield Need(longest, False, inline_code(shown), is_private)


def _shared_words(one: list[str], other: list[str]) -> tuple[str, ...]:
    """Return the longest run of words in both, unless it is so short that chance explains it."""
    if set(one).isdisjoint(other):
        return ()
    start, _, size = difflib.SequenceMatcher(None, one, other, autojunk=False).find_longest_match()
    run = tuple(one[start : start + size])
    is_whole = one == other and any(len(word) > 1 and not word.isdigit() for word in run)
    is_phrase = (size > 1 or size in (len(one), len(other))) and len(" ".join(run)) >= _LEAST_SHARED
    return run if is_whole or is_phrase else ()


def _without_class(definition: Definition) -> Definition:
    declaration = definition.declaration.replace(f"{definition.holder}.", "")
    return dataclasses.replace(definition, path="", declaration=declaration)


def _need_for(definitions: list[Definition]) -> Need:
    """Make the need for one name from its definitions.

    A name is public if the project offers it anywhere, even if it is defined in a private module.
    """
    told = [each for each in definitions if each.kind != "import"] or definitions
    # A public function often passes its new parameter on to private ones.
    told = [each for each in told if not (each.is_private and each.kind == "parameter")] or told
    places = []
    for each in sorted(told, key=lambda each: each.kind == "value"):
        if each.kind == "module":
            places.append(f"the module {inline_code(each.path)}")
        elif each.kind == "parameter":
            places.append(f"the parameter `{each.name}` of {inline_code(each.declaration)}")
        elif not each.path:
            places.append(f"the member {inline_code(each.declaration)}")
        else:
            places.append(f"{inline_code(each.declaration)} in {inline_code(each.path)}")
    is_private = all(each.is_private for each in definitions)
    name = (
        definitions[0].holder.rpartition(".")[2] if definitions[0].name == "__init__" else definitions[0].name
    )
    return Need((name,), True, ", and ".join(dict.fromkeys(places)), is_private)
