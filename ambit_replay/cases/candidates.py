"""A packed candidate, as a result stores it."""

from dataclasses import dataclass

from ambit_replay.errors import VerificationError
from ambit_replay.formats.candidate import CandidateDefinition, CandidatePackage, split_model
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import Blob
from ambit_replay.formats.plan import PlannedCandidate
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import check_archive


@dataclass(frozen=True)
class Candidate:
    """A packed candidate. Its files, and the built parts of its environment, are in `blobs`."""

    package: CandidatePackage
    blobs: Blobs

    @property
    def definition(self) -> CandidateDefinition:
        return self.package.definition

    def with_model(self, name: str, model: str) -> "Candidate":
        """The same files and environment as a new candidate, which is told to call `model`."""
        apis = tuple(dict.fromkeys((*self.definition.models, split_model(model)[0])))
        definition = self.definition.model_copy(update={"name": name, "model": model, "models": apis})
        return Candidate(self.package.model_copy(update={"definition": definition}), self.blobs)

    def with_salt(self, salt: str | None) -> "Candidate":
        """Return the same candidate under a digest that cannot be guessed, or with None a plain one."""
        definition = self.definition.model_copy(update={"salt": salt})
        return Candidate(self.package.model_copy(update={"definition": definition}), self.blobs)

    def copy_to(self, blobs: Blobs) -> None:
        for archive in self.package.archives():
            blobs.copy_from(self.blobs, archive.blob, f"The files of the candidate {self.definition.name}")
        blobs.put(self.package.to_bytes())

    def planned(self) -> PlannedCandidate:
        definition, package = self.definition, self.package.to_bytes()
        return PlannedCandidate(
            name=definition.name,
            digest=definition.content_digest(),
            package=Blob(digest=digest_of(package), size=len(package)),
            models=definition.models,
            model=definition.model,
            capabilities=definition.capabilities,
            postures=definition.postures,
        )


def open_candidate(planned: PlannedCandidate, blobs: Blobs) -> Candidate:
    """The candidate that a signed plan names, with every part checked."""
    piece = f"The candidate {planned.name}"
    package = CandidatePackage.from_bytes(blobs.read(planned.package.digest, piece), piece)
    definition, lock = package.definition, package.environment
    declared = (definition.name, definition.models, definition.capabilities, definition.postures)
    if (
        definition.content_digest() != planned.digest
        or declared != (planned.name, planned.models, planned.capabilities, planned.postures)
        or definition.model != planned.model
        or definition.files != package.files.digest
        or not (
            definition.environment.matches(lock)
            if definition.environment and lock
            else definition.environment is None and lock is None
        )
    ):
        raise VerificationError(f"{piece} is not what the plan says that it is.")
    for archive in package.archives():
        check_archive(archive, blobs, f"A part of the candidate {planned.name}")
    return Candidate(package, blobs)
