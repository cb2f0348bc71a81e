"""A Harbor task's folder and its `task.toml`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from ambit_replay.errors import InputError
from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.store.config_files import read_text, read_toml, validate_settings
from ambit_replay.store.trees.entries import Entry, walk

TASK_FILE = "task.toml"
_SCRIPTS = (b".sh", b".bash", b".py", b".R", b"Dockerfile")
_MAX_SCRIPT_BYTES = 4 * 2**20
_CANARY_LINES = re.compile(
    r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|\Z))*(?:[ \t]*\n)*", re.I
)


class TomlTable(BaseModel):
    """A table of `task.toml`.

    Only the keys that carry over are fields. The rest are kept, to be listed.
    """

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)


class AgentSection(TomlTable):
    user: str | None = None
    timeout_sec: float | None = None
    network_mode: str | None = None


class HealthCheck(TomlTable):
    command: str
    interval_sec: float = 5
    timeout_sec: float = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3

    @property
    def seconds(self) -> float:
        """The longest that Harbor would wait for it to pass."""
        return self.start_period_sec + max(self.retries, 1) * (self.interval_sec + self.timeout_sec)


class EnvironmentSection(TomlTable):
    docker_image: str | None = None
    os: str = "linux"
    workdir: str | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    memory: str | None = None
    storage: str | None = None
    env: dict[str, str] = {}
    network_mode: str = "public"
    allow_internet: bool = True
    build_timeout_sec: float | None = None
    healthcheck: HealthCheck | None = None


class VerifierSection(TomlTable):
    timeout_sec: float = 600
    env: dict[str, str] = {}
    network_mode: str | None = None
    environment_mode: str | None = None
    environment: EnvironmentSection | None = None


class SolutionSection(TomlTable):
    env: dict[str, str] = {}


class TaskFile(TomlTable):
    """The contents of `task.toml`."""

    schema_version: str = ""
    version: str = ""
    source: str = ""
    task: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    agent: AgentSection = Field(default_factory=AgentSection)
    verifier: VerifierSection = Field(default_factory=VerifierSection)
    environment: EnvironmentSection = Field(default_factory=EnvironmentSection)
    solution: SolutionSection = Field(default_factory=SolutionSection)
    artifacts: list[str | dict[str, Any]] = []
    steps: list[Any] = []

    def unused_keys(self) -> Iterator[str]:
        tables = {"agent.": self.agent, "verifier.": self.verifier, "environment.": self.environment}
        for prefix, table in {"": self, **tables, "solution.": self.solution}.items():
            for key, value in (table.model_extra or {}).items():
                if value:
                    yield prefix + key


@dataclass(frozen=True)
class HarborTask:
    """A Harbor task's folder and its settings."""

    folder: Path
    settings: TaskFile

    @classmethod
    def read(cls, folder: Path) -> "HarborTask":
        origin = _inside(folder, TASK_FILE)
        settings = validate_settings(read_toml(origin), TaskFile, str(origin))
        if settings.steps:
            raise InputError("It has several steps, and a case has one.", "Make each step a task of its own.")
        if settings.environment.os.lower() != "linux":
            raise InputError(f"It is for {settings.environment.os}, and the sandboxes run Linux.")
        return cls(folder, settings)

    @property
    def has_separate_verifier(self) -> bool:
        verifier = self.settings.verifier
        return verifier.environment_mode == "separate" or verifier.environment is not None

    @property
    def allows_network(self) -> bool:
        """Whether Harbor would give the agent a network."""
        environment = self.settings.environment
        mode = self.settings.agent.network_mode or environment.network_mode
        return mode != "no-network" and environment.allow_internet

    @property
    def instruction(self) -> str:
        return _CANARY_LINES.sub("", self.text("instruction.md"))

    def has(self, path: str) -> bool:
        return os.path.lexists(self.folder / path)

    def text(self, path: str) -> str:
        return read_text(_inside(self.folder, path))

    def entries(self, part: str) -> Iterator[Entry]:
        """One of its folders. `.harborignore` filters the tests and the solution."""
        lines = self.text(".harborignore").splitlines() if self.has(".harborignore") else []
        patterns = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
        if part == "environment":
            patterns = []
        ignored = Patterns(line for line in patterns if not line.startswith("!"))
        kept = Patterns(line[1:] for line in patterns if line.startswith("!"))

        def skip(path: bytes) -> bool:
            whole = part.encode() + b"/" + path
            return ignored.match(whole) and not kept.match(whole)

        return walk(_inside(self.folder, part), skip=skip) if self.has(part) else iter(())

    def scripts(self, part: str) -> dict[str, str]:
        """The text of each script and Dockerfile in one of its folders, by its path in the task."""
        return {
            f"{part}/{os.fsdecode(entry.path)}": b"".join(entry.chunks).decode(errors="replace")
            for entry in self.entries(part)
            if entry.path.endswith(_SCRIPTS) and entry.kind.has_content and entry.size <= _MAX_SCRIPT_BYTES
        }


def find_tasks(source: Path) -> list[Path]:
    """List the Harbor tasks at or below a folder."""
    found = []
    for folder, subfolders, files in os.walk(source.parent if source.name == TASK_FILE else source):
        subfolders[:] = [] if TASK_FILE in files else sorted(name for name in subfolders if name[0] != ".")
        if TASK_FILE in files:
            found.append(Path(folder))
    if not found:
        cause = f"there is no {TASK_FILE} at or below it" if source.exists() else "it does not exist"
        raise InputError(f"{source} holds no Harbor task: {cause}.", "Name a task, or a folder of tasks.")
    return found


def _inside(folder: Path, path: str) -> Path:
    """Return a path in the task, and refuse a link that leads out of it.

    A link in a stranger's task must not bring one of the user's own files into a case.
    """
    if not Path(os.path.realpath(folder / path)).is_relative_to(folder.resolve()):
        raise InputError(f"{folder / path} is a link that leads out of the task.", "Replace it with a copy.")
    return folder / path
