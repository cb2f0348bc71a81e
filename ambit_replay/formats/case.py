"""A sealed case's documents that its runner may read. The oracle's are in `oracle.py`."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from ambit_replay.formats.budget import Budget, Seconds
from ambit_replay.formats.digests import Digest, Salt
from ambit_replay.formats.document import Archive, Document, Name, Timestamp
from ambit_replay.formats.environment import EnvironmentLock, EnvironmentSpec, Platform, WorkingFolder
from ambit_replay.formats.services import Phase, Service

CaseClass = Literal["core", "synthetic_supplement"]
Exposure = Literal["protected", "hidden-oracle", "public"]
Isolation = Literal["shared", "black-box"]
# What a candidate may change: /workspace alone, or as root the whole machine.
Scope = Literal["workspace", "machine"]
# A package index that a run may read through the gateway.
Mirror = Literal["pypi", "debian", "conda-forge"]
TopFolder = Annotated[str, StringConstraints(pattern=r"^/\w[\w.-]*$", max_length=128)]
Argument = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=100_000)]
Command = Annotated[tuple[Argument, ...], Field(min_length=1, max_length=10_000)]
Variables = dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], Argument]

_TAKEN_FOLDERS = ("candidate", "dev", "input", "oracle", "output", "proc", "sys", "verdict", "workspace")


class Process(Document):
    """A program that starts afresh inside each sandbox. The job waits until `ready` exits 0."""

    name: Name
    command: Command
    ready: Command
    seconds: Seconds = 30


class Profile(Document):
    """What AMBER Core §5.8 has every profile declare. `adjudicators` are signers; none means the author."""

    name: Name = "default"
    independence: str = "The oracle was sealed before any run, and runs apart from the candidate."
    adjudicators: tuple[str, ...] = ()
    longest_wait_days: Annotated[int, Field(ge=1, le=3650)] = 30


class EnvironmentIdentity(Document):
    """The environment, as the case id covers it."""

    spec: EnvironmentSpec
    root: Digest
    variables: Variables
    # The image's own, in a machine case. None is /workspace.
    working_folder: WorkingFolder | None = None

    @classmethod
    def of(cls, spec: EnvironmentSpec, lock: EnvironmentLock) -> "EnvironmentIdentity":
        folder = lock.image_settings.working_folder if lock.image_settings else None
        return cls(spec=spec, root=lock.root, variables=lock.variables, working_folder=folder)

    def matches(self, lock: EnvironmentLock) -> bool:
        return (self.root, self.variables) == (lock.root, lock.variables)


class OracleCommitment(Document):
    """What the case id says about the oracle, without revealing it."""

    kind: Name
    isolation: Isolation
    commitment: Digest


def require_fit_for_scope(
    scope: Scope | None, services: Sequence[Service], phases: Sequence[Phase], oracle_folders: Sequence[str]
) -> None:
    """Raise `ValueError` if a case asks for what its scope cannot give."""
    if oracle_folders and scope != "machine":
        raise ValueError('`oracle_folders` needs scope = "machine"')
    for folder in (
        each for each in oracle_folders if each[1:] in _TAKEN_FOLDERS or each.startswith("/ambit-")
    ):
        raise ValueError(f"`oracle_folders` names {folder}, which the sandbox itself provides")
    if scope == "machine" and (services or phases):
        raise ValueError(
            'scope = "machine" cannot be combined with [[services]] or [[phases]]; '
            "to give the machine a server of the case's own, use [[processes]]"
        )


class CaseDefinition(Document):
    """All that can decide an outcome. The digest of its canonical bytes is the case id."""

    format: Literal["ambit-replay/case/1"] = "ambit-replay/case/1"
    salt: Salt
    platform: Platform
    case_class: CaseClass = Field(alias="class")
    cutoff: Timestamp
    base: Digest
    input: Digest
    environment: EnvironmentIdentity
    budget: Budget
    variables: Variables
    processes: tuple[Process, ...]
    services: tuple[Service, ...]
    phases: tuple[Phase, ...]
    requires: tuple[Name, ...]
    arguments: tuple[Argument, ...]
    profile: Profile
    oracle: OracleCommitment
    provenance: Digest
    # These are absent at their defaults, so that cases without them keep their ids.
    scope: Literal["machine"] | None = None
    mirrors: Annotated[tuple[Mirror, ...], Field(min_length=1)] | None = None
    oracle_folders: Annotated[tuple[TopFolder, ...], Field(min_length=1, max_length=16)] | None = None

    @model_validator(mode="after")
    def _fits_its_scope(self) -> Self:
        require_fit_for_scope(self.scope, self.services, self.phases, self.oracle_folders or ())
        return self

    def changes_from(self, earlier: "CaseDefinition") -> list[str]:
        """Name the fields that differ from an earlier version's, apart from those hidden from a candidate."""
        hidden = {"salt", "oracle", "provenance"}
        ours, theirs = (each.model_dump(exclude=hidden) for each in (self, earlier))
        return [field for field in ours if ours[field] != theirs[field]]


class CaseContents(Document):
    """Where the parts that a definition names are stored, and the labels that the case id leaves out."""

    format: Literal["ambit-replay/contents/1"] = "ambit-replay/contents/1"
    salt: Salt
    name: Name
    tags: tuple[str, ...]
    base: Archive
    input: Archive
    environment: EnvironmentLock
