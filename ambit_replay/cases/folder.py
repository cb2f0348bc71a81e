"""A case as its author writes it: `case.toml` beside `base/`, `input/`, `oracle/` and `controls/`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from ambit_replay.cases.base import BaseSpec
from ambit_replay.cases.scope_rules import scope_conflicts
from ambit_replay.errors import InputError, try_each
from ambit_replay.formats.budget import Budget
from ambit_replay.formats.case import (
    Argument,
    CaseClass,
    Exposure,
    Mirror,
    Process,
    Profile,
    Scope,
    TopFolder,
    Variables,
    require_fit_for_scope,
)
from ambit_replay.formats.document import Document, Name, Timestamp
from ambit_replay.formats.environment import EnvironmentSpec, Platform
from ambit_replay.formats.oracle import OracleRules, Source
from ambit_replay.formats.services import Phase, Service
from ambit_replay.oracles.base import Oracle
from ambit_replay.oracles.registry import make_oracle
from ambit_replay.services.registry import check_services
from ambit_replay.store.config_files import read_settings, validate_settings
from ambit_replay.store.trees.entries import Entry, walk

CASE_FILE = "case.toml"
REFERENCE = "reference"


class CaseFile(Document):
    """The contents of `case.toml`."""

    name: Name
    case_class: CaseClass = Field(alias="class")
    exposure: Exposure = "protected"
    cutoff: Timestamp
    tags: tuple[str, ...] = ()
    platform: Platform = "linux/amd64"
    scope: Scope = "workspace"
    mirrors: tuple[Mirror, ...] = ()
    oracle_folders: tuple[TopFolder, ...] = Field((), max_length=16)
    requires: tuple[Name, ...] = ()
    arguments: tuple[Argument, ...] = ()
    source: Source | None = None
    base: BaseSpec | None = None
    environment: EnvironmentSpec = EnvironmentSpec()
    # Whether the image's entry point and health check run before the processes.
    entrypoint: bool = False
    variables: Variables = {}
    processes: tuple[Process, ...] = ()
    services: tuple[Service, ...] = ()
    phases: tuple[Phase, ...] = ()
    budget: Budget = Budget()
    profile: Profile = Profile()
    oracle: dict[str, Any]
    # Paths and settings to pack though they look secret. The case id leaves it out.
    allow_secrets: tuple[str, ...] = ()

    @field_validator("cutoff", mode="before")
    @classmethod
    def _is_an_instant(cls, value: object) -> object:
        try:
            moment = datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
        except ValueError:
            moment = None
        if isinstance(moment, datetime) and moment.tzinfo:
            return moment
        lacks = "has no time zone" if isinstance(moment, date) else "is not an ISO 8601 date and time"
        raise ValueError(f"{value} {lacks}; write it as 2025-01-17T00:00:00Z")

    @field_validator("processes")
    @classmethod
    def _names_differ(cls, processes: tuple[Process, ...]) -> tuple[Process, ...]:
        if len({process.name for process in processes}) < len(processes):
            raise ValueError("two processes have the same name")
        return processes

    @model_validator(mode="after")
    def _entrypoint_has_a_machine(self) -> Self:
        if self.entrypoint and not (self.scope == "machine" and self.environment.brings_root):
            raise ValueError('`entrypoint` needs scope = "machine", and an image or a containerfile')
        return self

    @model_validator(mode="after")
    def _core_has_a_source(self) -> Self:
        if self.case_class == "core" and self.source is None:
            raise ValueError(
                "a core case needs [source], with its real `event` and the `evidence` for its cutoff"
            )
        return self

    @model_validator(mode="after")
    def _fits_its_scope(self) -> Self:
        require_fit_for_scope(self.scope, self.services, self.phases, self.oracle_folders)
        return self


@dataclass(frozen=True)
class CaseFolder:
    """A case's folder and its parsed `case.toml`."""

    path: Path
    file: CaseFile
    oracle: Oracle[Any]

    @classmethod
    def read(cls, path: Path) -> "CaseFolder":
        origin = path / CASE_FILE
        if not origin.exists():
            raise InputError(f"{path} has no {CASE_FILE}.", "Start a case with `ambit-replay case new DIR`.")
        file = read_settings(origin, CaseFile)
        check_services(file.services, file.phases, str(origin))
        oracle = _read_oracle(file.oracle, origin)
        for cause, remedy in scope_conflicts(oracle.rules, is_machine=file.scope == "machine"):
            raise InputError(f"{origin}: {cause}.", remedy)
        try:
            oracle.check_files(path / "oracle")
        except ValueError as error:
            raise InputError(f"{origin}: {error}.", "Correct it, then run the command again.") from None
        return cls(path, file, oracle)

    def entries(self, part: str) -> Iterator[Entry]:
        """One of the case's folders. A missing one is empty."""
        folder = self.path / part
        if not os.path.lexists(folder):
            return iter(())
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder.", "Make it one, or remove it.")
        return walk(folder)

    def controls(self) -> dict[str, Path]:
        folder = self.path / "controls"
        return (
            {path.name: path for path in sorted(folder.iterdir()) if path.is_dir()} if folder.is_dir() else {}
        )


def _read_oracle(table: dict[str, Any], origin: Path) -> Oracle[Any]:
    shared = {key: value for key, value in table.items() if key in OracleRules.model_fields}
    own = {key: value for key, value in table.items() if key not in shared}
    # Without a kind no other key has an owner, and one of them may be `kind` misspelt.
    rules = validate_settings(shared if "kind" in table else table, OracleRules, str(origin), prefix="oracle")
    if rules.subject is not None and rules.isolation != "black-box":
        raise InputError(
            f"{origin}: `oracle.subject` is for a black-box oracle.", 'Set isolation = "black-box".'
        )
    return make_oracle(rules, own, str(origin))


def find_case_folders(paths: Sequence[Path]) -> list[CaseFolder]:
    """Every case at or below each path. A case's own files are not searched for more."""
    found = {folder.resolve(): folder for below in try_each(paths, _require_cases_below) for folder in below}
    by_name: dict[str, CaseFolder] = {}

    def read(path: Path) -> CaseFolder:
        folder = CaseFolder.read(path)
        if (other := by_name.setdefault(folder.file.name, folder)) is not folder:
            raise InputError(
                f"{other.path} and {folder.path} are both named {folder.file.name}.", "Rename one of them."
            )
        return folder

    return try_each(found.values(), read)


def _require_cases_below(path: Path) -> list[Path]:
    below = list(_folders_with_a_case(path.parent if path.name == CASE_FILE and path.is_file() else path))
    if not below:
        cause = f"there is no {CASE_FILE} at or below it" if path.exists() else "it does not exist"
        raise InputError(f"{path} holds no case: {cause}.", "Start one with `ambit-replay case new DIR`.")
    return below


def _folders_with_a_case(path: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(path):
        subfolders[:] = [] if CASE_FILE in files else sorted(name for name in subfolders if name[0] != ".")
        if CASE_FILE in files:
            yield Path(folder)
