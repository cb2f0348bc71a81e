"""What happened, and what the author wants made of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.cases.base import BaseSpec
from ambit_replay.errors import InputError
from ambit_replay.formats.document import iso
from ambit_replay.formats.oracle import Source

# Who wrote a draft's task: its author, this program from how the tests fail, a model, or nobody yet.
TaskOrigin = Literal["author", "tests", "model", "placeholder"]


class UnusableEventError(InputError):
    """An event makes no case. `reason` says why, without naming the event."""

    def __init__(self, title: str, reason: str, remedy: str) -> None:
        super().__init__(f"{title} makes no usable case: {reason}", remedy)
        self.reason = reason


@dataclass(frozen=True, kw_only=True)
class DraftChoices:
    """Settings for a drafted case. Each one overrides the template."""

    task: Path | str | None = None
    """A file with the task's text. Without it, the task is made from how the tests fail."""
    task_model: str | None = None
    """A model that writes the task, as `API/NAME`. It needs `Options.live`."""
    template: Path | str | None = None
    """A `case.toml` with settings that several cases share."""
    name: str | None = None
    """The case's name. By default, the name of its folder."""
    cutoff: datetime | str | None = None
    """The case's cutoff. By default, when the base was committed or released."""
    tests: Sequence[str] = ()
    """Files, folders or pytest ids to run in place of all the tests."""
    test_files: Sequence[str] = ()
    """Patterns for other files that belong to the tests, and so to the oracle."""
    test_command: str | None = None
    """A shell command to use in place of pytest. It writes JUnit XML to `/verdict`."""
    packages: Sequence[str] = ()
    """conda-forge packages to add. Each replaces any package of the same name."""
    pip: Sequence[str] = ()
    """pip requirements to add, in the same way."""
    trial: bool = True
    """Whether to run the tests, and refuse a change that fixes none of them."""


@dataclass(frozen=True, kw_only=True)
class SourceEvent:
    """A change to a project. The base existed from `began`, and the fix was out by `ended`."""

    title: str
    before: Snapshot
    after: Snapshot
    base: BaseSpec
    source: Source
    began: datetime
    ended: datetime
    # The project's folder in a repository of several.
    project: str = ""
    # The nearest tag that the base reaches, as `git describe --long` gives it, or a bare version.
    described: str = ""
    # Words that would give the fix away.
    secrets: tuple[str, ...] = ()
    # The two version numbers, of an event that is a release.
    versions: tuple[str, str] | None = None

    def cutoff(self, chosen: datetime | str | None) -> datetime:
        if chosen is None:
            return self.began
        try:
            moment = datetime.fromisoformat(chosen.strip()) if isinstance(chosen, str) else chosen
        except ValueError:
            moment = None
        if moment is None or moment.tzinfo is None:
            raise InputError(
                f"The cutoff {chosen} is not a date and time with a zone.",
                "Write it as 2025-01-17T00:00:00Z.",
            )
        if moment != self.began and not self.began < moment < self.ended:
            raise InputError(
                f"The cutoff {iso(moment)} is not between the base, {iso(self.began)}, "
                f"and the fix, {iso(self.ended)}.",
                "Choose a moment at which the base existed and the fix did not.",
            )
        return moment

    @property
    def place(self) -> str:
        """The project's folder in the sandbox."""
        return f"/workspace/{self.project}".rstrip("/")

    def unusable(self, reason: str, remedy: str) -> UnusableEventError:
        return UnusableEventError(self.title, reason, remedy)
