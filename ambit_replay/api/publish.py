"""Sends a bundle, result or replay to a registry or folder: the `publish` command."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike
from ambit_replay.cases.bundle import Bundle, open_bundle
from ambit_replay.context import CommandContext
from ambit_replay.distribution.artifact import (
    Artifact,
    Audience,
    Kind,
    bundle_artifact,
    result_artifact,
    shared_with_protected,
)
from ambit_replay.distribution.open import open_source
from ambit_replay.distribution.to_folder import Traffic, deliver, head_in, kind_in, replay_path
from ambit_replay.distribution.to_registry import listing_of, push, replay_tag, require_private
from ambit_replay.errors import InputError
from ambit_replay.options import Options
from ambit_replay.results.folder import ResultFolder
from ambit_replay.store.oci.client import RegistryRepository
from ambit_replay.store.oci.layout import is_layout
from ambit_replay.store.oci.reference import Reference
from ambit_replay.trust.verifier import Verifier

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PublishReport:
    """What `publish` sent.

    `digest` is that of the signed index or result. `pinned` names this exact version in a registry.
    """

    kind: Kind
    destination: str
    pinned: str | None
    digest: str
    private: bool
    withheld: tuple[str, ...]
    replays: int
    moved: int
    moved_bytes: int
    present: int


def publish(
    path: PathLike,
    destination: PathLike,
    *,
    private: bool = False,
    allow_anonymous: bool = False,
    with_outputs: bool = False,
    replace: bool = False,
    unknown_signer: bool = False,
    options: Options | None = None,
) -> PublishReport:
    """Verify a bundle, a result or a replay, and send it to a registry or a folder.

    Args:
        path: The folder to publish.
        destination: `REGISTRY/NAME[:TAG]`, or a folder.
        private: Send everything. By default, protected cases and hidden oracles are withheld.
        allow_anonymous: With `private`, accept a registry that can be read without signing in.
        with_outputs: Also send the candidates' answers to hidden-oracle cases.
        replace: Overwrite the destination even if it is not an earlier version of the same thing.
        unknown_signer: Check everything except who signed.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    path, audience, traffic = Path(path), Audience(private, with_outputs), Traffic()
    with CommandContext(options) as context:
        reference = registry_reference(destination, context)
        if reference is None:
            require_apart(path, Path(destination))
        elif reference.digest:
            raise InputError(f"Nothing can be published to a digest: {reference}.", "Name a tag.")
        _log.info("Verifying %s, and choosing which parts to send", path)
        artifact, *replays = _artifacts(
            path, audience, context.keyring.verifier(unknown_signer=unknown_signer), context
        )
        _log.info(
            "Sending the %s and %d replays to %s", artifact.kind, len(replays), reference or destination
        )
        if reference is None:
            place, pinned = str(_to_folder(artifact, replays, Path(destination), traffic, replace)), None
        else:
            with RegistryRepository(reference, pushing=True) as repository:
                if private and not allow_anonymous:
                    require_private(repository)
                place, pinned = _to_registry(artifact, replays, repository, traffic, replace)
    return PublishReport(
        kind=artifact.kind,
        destination=place,
        pinned=pinned,
        digest=artifact.head,
        private=private,
        withheld=artifact.withheld,
        replays=len(replays),
        moved=traffic.moved,
        moved_bytes=traffic.moved_bytes,
        present=traffic.present,
    )


def registry_reference(place: PathLike, context: CommandContext) -> Reference | None:
    """Return the registry repository that `place` names, or None if it is a folder."""
    reference = Reference.parse(place)
    if reference and context.options.offline:
        raise InputError(f"{reference} is in a registry, and the network is turned off.", "Name a folder.")
    return reference


def require_apart(source: Path, target: Path) -> None:
    """Raise `InputError` if `target` is `source` or is inside it."""
    if target.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{target} is {source} itself, or inside it.", "Name a folder of its own.")


def _artifacts(
    path: Path, audience: Audience, verifier: Verifier, context: CommandContext
) -> Iterator[Artifact]:
    """Yield the verified artifact at `path`, and then those of its replays."""
    if is_layout(path):
        bundle = open_bundle(path, verifier)
        context.case_store().follow(bundle, path)
        _refuse_burn(bundle, audience, context)
        yield bundle_artifact(bundle, audience)
        return
    if not (path.is_file() or ResultFolder.is_at(path)):
        cause = "is not a bundle, a result or a replay" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}.", "Name what `seal`, `run` or `replay` wrote.")
    verified = open_source(path, verifier, context.home, may_be_replay=True).verified
    yield result_artifact(verified, audience)
    for replay in () if verified.countersignature else verified.records.folder.replays():
        yield result_artifact(
            open_source(replay, verifier, context.home, may_be_replay=True).verified, audience
        )


def _refuse_burn(bundle: Bundle, audience: Audience, context: CommandContext) -> None:
    for case, twin, parts in shared_with_protected(bundle.cases, audience):
        shared = f"The protected case {case.name} has the same {' and '.join(parts)} as {twin.name}"
        if len(parts) > 1:
            raise InputError(
                f"{shared}, whose task would be published. Nothing was sent.",
                f"Give {case.name} the same exposure, or reveal it too.",
            )
        context.say(f"{shared}, whose task is published. If that identifies its event, retire it.")


def _to_folder(
    artifact: Artifact, replays: list[Artifact], folder: Path, traffic: Traffic, replace: bool
) -> Path:
    if artifact.kind == "replay" and kind_in(folder) == "result":
        _require_replay_of(artifact, head_in(folder), folder)
        folder = replay_path(folder, artifact)
    deliver(artifact, folder, traffic, replace=replace)
    for replay in replays:
        deliver(replay, replay_path(folder, replay), traffic, replace=replace)
    return folder


def _to_registry(
    artifact: Artifact,
    replays: list[Artifact],
    repository: RegistryRepository,
    traffic: Traffic,
    replace: bool,
) -> tuple[str, str]:
    reference, tag = repository.reference, repository.reference.version
    if artifact.kind == "replay":
        # A replay goes beside the result, and never in its place.
        there = listing_of(repository, reference.tag) if reference.tag else None
        if there and there.kind == "result":
            _require_replay_of(artifact, there.head, reference)
        elif reference.tag:
            push(artifact, repository, reference.tag, traffic, replace=replace)
            # Its blobs have been counted.
            traffic = Traffic()
        tag = replay_tag(artifact)
    digest = push(artifact, repository, tag, traffic, replace=replace)
    for replay in replays:
        push(replay, repository, replay_tag(replay), traffic, replace=replace)
    return reference.at(tag), reference.at(digest)


def _require_replay_of(replay: Artifact, result: str, place: object) -> None:
    if replay.of_result != result:
        raise InputError(
            f"That is not a replay of the result in {place} as it now stands.",
            "Pull that result and replay it, or name another place.",
        )
