"""What is known of a fault from its tests, without sight of the fix."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ambit_replay.authoring.fairness.needs import Need
from ambit_replay.authoring.fairness.usage import Usage


@dataclass(frozen=True)
class Step:
    """One call that a test made to the project. `facts` has what came of it, and `key` identifies it.

    With `is_check`, it is what the test looks at where it fails on the base, and what it expects there.
    """

    code: str
    facts: dict[str, str]
    key: str
    is_check: bool = False


@dataclass(frozen=True)
class Recording:
    """By test: its steps, and the file, the line and the visit to that line at which it failed."""

    steps: dict[str, list[Step]] = field(default_factory=dict)
    failures: dict[str, tuple[str, int, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    """How one test fails on the base. Its steps are empty if they were not recorded."""

    test: str
    message: str
    before: Sequence[Step] = ()
    after: Sequence[Step] = ()


@dataclass(frozen=True)
class Symptom:
    """The failures of one test function, which has one for each set of parameters."""

    function: str
    usage: Usage
    failures: Sequence[Failure]


@dataclass(frozen=True)
class Evidence:
    """`place` is the project's folder in the sandbox, and `needs` are the public ones."""

    place: str
    symptoms: Sequence[Symptom]
    needs: Sequence[Need]
