"""The agent or implementation under test."""

from typing import Literal

from ambit_replay.formats.case import Command, EnvironmentIdentity, Variables
from ambit_replay.formats.digests import Digest
from ambit_replay.formats.document import Archive, Document, Name
from ambit_replay.formats.environment import EnvironmentLock
from ambit_replay.formats.tape import ModelApi


class CandidateDefinition(Document):
    """The digest of its canonical bytes names the candidate."""

    format: Literal["ambit-replay/candidate/1"] = "ambit-replay/candidate/1"
    name: Name
    command: Command
    files: Digest
    environment: EnvironmentIdentity | None = None
    variables: Variables = {}
    models: tuple[ModelApi, ...] = ()
    capabilities: tuple[Name, ...] = ()
    postures: dict[Name, str] = {}
    about: dict[Name, str] = {}


class CandidatePackage(Document):
    """A candidate's definition, and where its parts are stored."""

    format: Literal["ambit-replay/candidate-package/1"] = "ambit-replay/candidate-package/1"
    definition: CandidateDefinition
    files: Archive
    environment: EnvironmentLock | None = None

    def archives(self) -> tuple[Archive, ...]:
        return (self.files, *(self.environment.archives() if self.environment else ()))
