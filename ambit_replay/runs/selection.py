"""Choosing which of a suite's cases a plan runs."""

import fnmatch
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, get_args

from ambit_replay.errors import InputError, try_each
from ambit_replay.formats.case import CaseClass
from ambit_replay.store.config_files import unknown_name

T = TypeVar("T")
_MAX_SUGGESTED = 30


class Labels(NamedTuple):
    """What a case can be selected by: its name, tags and class."""

    name: str
    tags: Sequence[str]
    case_class: str


@dataclass(frozen=True)
class Selection:
    """The filters that choose a plan's cases.

    A case must match one of each kind that is given. Names and tags may have shell wildcards.
    """

    names: Sequence[str] = ()
    tags: Sequence[str] = ()
    case_class: str | None = None

    def check(self, available: Sequence[Labels]) -> None:
        """Raise `InputError` if a pattern matches nothing, since a typo would silently shrink the plan."""
        if self.case_class not in (None, *get_args(CaseClass)):
            raise InputError(
                f"There is an {unknown_name('class', str(self.case_class), get_args(CaseClass))}"
            )
        _require_matches("case", self.names, {each.name for each in available})
        _require_matches("tag", self.tags, {tag for each in available for tag in each.tags})
        if not any(map(self.includes, available)):
            raise InputError("No case matches all of the filters.", "Loosen --case, --tag or --class.")

    def includes(self, labels: Labels) -> bool:
        return (
            (not self.names or _any_match(self.names, [labels.name]))
            and (not self.tags or _any_match(self.tags, labels.tags))
            and self.case_class in (None, labels.case_class)
        )

    def among(self, cases: Iterable[T], labels_of: Callable[[T], Labels]) -> list[T]:
        return [case for case in cases if self.includes(labels_of(case))]


def _any_match(patterns: Iterable[str], words: Iterable[str]) -> bool:
    return any(
        word == pattern or fnmatch.fnmatchcase(word, pattern) for word in words for pattern in patterns
    )


def _require_matches(kind: str, patterns: Sequence[str], known: set[str]) -> None:
    def require(pattern: str) -> None:
        if _any_match([pattern], known):
            return
        if not known:
            raise InputError(f"No case has any {kind}, so none has `{pattern}`.")
        problem = unknown_name(kind, pattern, sorted(known))
        brief = len(known) <= _MAX_SUGGESTED or "Did you mean" in problem
        raise InputError(f"There is an {problem}" if brief else f"No {kind} matches `{pattern}`.")

    try_each(patterns, require)
