"""What a project's tests need in a case: the environment, the variables, the command and some files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib import resources
from pathlib import Path
from typing import Any

from ambit_replay.authoring.history.changes import TestFiles
from ambit_replay.authoring.history.event import SourceEvent
from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.store.trees.entries import Entry, Kind, write_entries

# A folder of the case's input, where the candidate and the oracle both see it and neither can change it.
INSTALLED = "installed"
# From version 14 on, gcc refuses much older C code.
C_COMPILER, CXX_COMPILER = "gcc=13", "gxx=13"


@dataclass(frozen=True)
class SetupRequest:
    """A change whose tests are to run. `selected` are files or test ids to run in place of them all."""

    event: SourceEvent
    test_files: TestFiles
    selected: Sequence[str]
    cutoff: datetime
    # The author's own conda-forge packages and pip requirements.
    packages: Sequence[str] = ()
    pip: Sequence[str] = ()

    @property
    def before(self) -> Snapshot:
        return self.event.before.below(self.event.project)

    @property
    def after(self) -> Snapshot:
        return self.event.after.below(self.event.project)

    def in_project(self, command: Sequence[str]) -> list[str]:
        """Return a command that runs in the project's own folder."""
        return ["env", f"--chdir={self.event.project}", *command] if self.event.project else list(command)


@dataclass
class Setup:
    """The parts of a case that follow from its project.

    Attributes:
        environment: The `[environment]` table.
        variables: The `[variables]` table.
        command: The oracle's test command. It is empty if the kind of project is not known.
        wrapper: The words at the start of `command` that any other test command needs too.
        installed: The text of each file below `INSTALLED`. Those in `bin/` are programs.
        oracle_files: Files from after the fix that the oracle needs besides the tests.
        notices: What the author should be told.
        cutoff: The date by which a missing dependency must have been released.
        own_modules: The names that belong to the project, and so are never taken from an index.
        declared: The words in the project's lists of requirements, as package names.
        node_install: The `prepare` command that installs all of a Node project's packages.
    """

    environment: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    command: list[str] = field(default_factory=list)
    wrapper: list[str] = field(default_factory=list)
    installed: dict[str, str] = field(default_factory=dict)
    oracle_files: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    cutoff: datetime | None = None
    own_modules: frozenset[str] = frozenset()
    declared: frozenset[str] = frozenset()
    node_install: list[str] = field(default_factory=list)

    @property
    def search_path(self) -> str | None:
        """The `PATH` of a root made from packages, if the project has programs to add to it."""
        has_programs = any(path.startswith("bin/") for path in self.installed)
        return f"/input/{INSTALLED}/bin:/opt/prepared/bin:/opt/env/bin" if has_programs else None

    def add(self, key: str, requirements: Sequence[str]) -> None:
        """Add requirements to a list in `environment`. Each replaces any of the same name."""
        if by_name := {package_name(each): each for each in (*self.environment.get(key, ()), *requirements)}:
            self.environment[key] = list(by_name.values())

    def has(self, name: str) -> bool:
        """Whether the environment names a package."""
        lists = (self.environment.get(key, ()) for key in ("packages", "pip", "tools", "pip_tools"))
        return any(package_name(requirement) == name for each in lists for requirement in each)

    def write_input(self, folder: Path) -> None:
        """Write `installed` into a case's input folder."""
        for path, text in self.installed.items():
            kind, content = Kind.EXECUTABLE if path.startswith("bin/") else Kind.FILE, text.encode()
            entry = Entry(f"{INSTALLED}/{path}".encode(), kind, len(content), chunks=(content,))
            write_entries([entry], folder)


def package_name(requirement: str) -> str:
    """Return the name in a conda or pip requirement, in its normal form."""
    return re.sub(r"[_.]", "-", re.split(r"[^\w.-]", requirement)[0].lower())


def script(name: str) -> str:
    """Return one of the programs in `scripts/`, which run only in a sandbox."""
    return (resources.files(__package__) / "scripts" / name).read_text("utf-8")
