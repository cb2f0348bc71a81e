"""The agent or implementation under test."""

import re
from typing import Annotated, Literal, Self, cast, get_args

from pydantic import AfterValidator, model_validator

from ambit_replay.formats.case import Command, EnvironmentIdentity, Variables
from ambit_replay.formats.digests import Digest, Salt
from ambit_replay.formats.document import Archive, Document, Name
from ambit_replay.formats.environment import EnvironmentLock, Word
from ambit_replay.formats.tape import MODEL_NAME_PATTERN, ModelApi

MODEL_VARIABLE = "AMBIT_MODEL"


def split_model(model: str) -> tuple[ModelApi, str]:
    """Split `API/NAME` into the API and the provider's name for the model. Raises `ValueError`."""
    api, _, name = model.partition("/")
    if api not in get_args(ModelApi) or not re.fullmatch(MODEL_NAME_PATTERN, name) or not name[0].isalnum():
        raise ValueError(f"{model!r} is not API/NAME, where API is one of {', '.join(get_args(ModelApi))}")
    return cast(ModelApi, api), name


Model = Annotated[str, AfterValidator(lambda model: "/".join(split_model(model)))]


class CandidateDefinition(Document):
    """All that defines a candidate.

    The digest of its canonical bytes names the candidate.
    """

    format: Literal["ambit-replay/candidate/1"] = "ambit-replay/candidate/1"
    name: Name
    command: Command
    files: Digest
    environment: EnvironmentIdentity | None = None
    variables: Variables = {}
    models: tuple[ModelApi, ...] = ()
    # What it is told to call, in `MODEL_VARIABLE`.
    model: Model | None = None
    capabilities: tuple[Name, ...] = ()
    postures: dict[Name, str] = {}
    about: dict[Name, str] = {}
    # The paths and settings that its author means to share, though they look secret.
    allow_secrets: tuple[str, ...] | None = None
    # Only a case's control has one. Without it, this public digest would confirm a guess at the answer.
    salt: Salt | None = None

    @model_validator(mode="after")
    def _can_reach_its_model(self) -> Self:
        if self.model and split_model(self.model)[0] not in self.models:
            raise ValueError(f"the API of {self.model} is not among its models")
        return self


class CandidatePackage(Document):
    """A candidate's definition, and where its parts are stored."""

    format: Literal["ambit-replay/candidate-package/1"] = "ambit-replay/candidate-package/1"
    definition: CandidateDefinition
    files: Archive
    environment: EnvironmentLock | None = None
    # Packages whose licences forbid passing them on.
    fetch_only: tuple[Word, ...] | None = None

    def archives(self) -> tuple[Archive, ...]:
        return (self.files, *(self.environment.archives() if self.environment else ()))
