"""Fetches and verifies a bundle, result or replay: the `pull` command."""

import contextlib
import dataclasses
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from ambit_replay.api.arguments import PathLike
from ambit_replay.api.publish import registry_reference, require_apart
from ambit_replay.cases.bundle import open_bundle
from ambit_replay.cases.custody.known_state import RollbackError, file_name_of
from ambit_replay.context import CommandContext
from ambit_replay.distribution.artifact import Artifact, Audience, Kind, bundle_artifact, result_artifact
from ambit_replay.distribution.open import open_source
from ambit_replay.distribution.to_folder import Traffic, deliver, kind_in, replay_path
from ambit_replay.distribution.to_registry import fetch, listing_of, replay_tags
from ambit_replay.errors import InputError, VerificationError
from ambit_replay.options import Options
from ambit_replay.results.folder import ResultFolder, Subfolder
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import locked_folder, open_piece, remove_tree
from ambit_replay.store.oci.client import RegistryRepository
from ambit_replay.store.oci.layout import is_layout
from ambit_replay.store.oci.reference import Reference
from ambit_replay.trust.verifier import Party, Verifier

_log = logging.getLogger(__name__)
_ALL_THAT_IS_THERE = Audience(private=True)


@dataclass(frozen=True)
class SkippedReplay:
    """A replay that `pull` left out, and the reason."""

    place: str
    reason: str


@dataclass(frozen=True)
class PullReport:
    """What `pull` fetched.

    `replays` are the folders of the replays that came with it. Any that fails verification is in `skipped`.
    """

    kind: Kind
    path: Path
    digest: str
    trusted: bool
    signers: tuple[Party, ...]
    withheld: tuple[str, ...]
    replays: tuple[Path, ...]
    skipped: tuple[SkippedReplay, ...]
    moved: int
    moved_bytes: int
    present: int


def pull(
    source: PathLike,
    output: PathLike,
    *,
    replays: bool = True,
    replays_from: Sequence[PathLike] = (),
    allow_older: bool = False,
    replace: bool = False,
    unknown_signer: bool = False,
    options: Options | None = None,
) -> PullReport:
    """Fetch a bundle, a result or a replay. Nothing is written to `output` until it is verified.

    Args:
        source: `REGISTRY/NAME[:TAG]`, or a folder.
        output: A new folder, or an earlier copy to update.
        replays: Whether to fetch a result's replays too.
        replays_from: Other places to look for its replays.
        allow_older: Accept a bundle that is older than one you have seen.
        replace: Overwrite the destination even if it is not an earlier version of the same thing.
        unknown_signer: Check everything except who signed.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    output = Path(output)
    with CommandContext(options) as context:
        puller = _Puller(context, output, unknown_signer, replace)
        verifier = context.keyring.verifier(unknown_signer=unknown_signer)
        place = registry_reference(source, context) or Path(source)
        _log.info("Fetching %s", place)
        with puller.local_copy(place) as folder:
            artifact = puller.bundle(folder, place, verifier, allow_older) if is_layout(folder) else None
            artifact = artifact or puller.result(folder, verifier)
            _log.info("The %s is verified. Writing it to %s", artifact.kind, output)
            puller.deliver(artifact, output, place)
        if artifact.kind == "result" and replays:
            for each in (source, *replays_from):
                puller.take_replays(registry_reference(each, context) or Path(each), artifact.head)
        return PullReport(
            kind=artifact.kind,
            path=output,
            digest=artifact.head,
            trusted=all(party.trusted for party in verifier.parties()),
            signers=verifier.parties(),
            withheld=artifact.withheld,
            replays=tuple(dict.fromkeys(puller.replays)),
            skipped=tuple(puller.skipped),
            moved=puller.traffic.moved,
            moved_bytes=puller.traffic.moved_bytes,
            present=puller.traffic.present,
        )


class _Puller:
    def __init__(self, context: CommandContext, output: Path, unknown_signer: bool, replace: bool) -> None:
        self._context = context
        self._output = output
        self._unknown_signer = unknown_signer
        self._replace = replace
        self._store = context.case_store()
        self.traffic = Traffic()
        self.replays: list[Path] = []
        self.skipped: list[SkippedReplay] = []

    @contextlib.contextmanager
    def local_copy(self, place: Reference | Path) -> Iterator[Path]:
        """Give a local folder with the source's content, downloading it if needed.

        Downloads wait in the home, where an interrupted pull finds them again.
        """
        if isinstance(place, Path):
            if kind_in(place) is None:
                cause = "is not a bundle, a result or a replay" if place.exists() else "does not exist"
                raise InputError(f"{place} {cause}.", "Name a folder, or REGISTRY/NAME[:TAG].")
            require_apart(place, self._output)
            yield place
            return
        with RegistryRepository(place) as repository:
            listing = listing_of(repository, place.version)
            if listing is None or listing.kind is None:
                cause = "is not a bundle, a result or a replay" if listing else "does not exist"
                raise InputError(f"{place} {cause}.", "Check the name and the tag.")
            folder = self._store.folder / "incoming" / file_name_of(f"{place} {self._output.absolute()}")
            folder.mkdir(parents=True, exist_ok=True)
            with locked_folder(folder):
                nearby = [Blobs(each) for each in (self._output, *ResultFolder(self._output).replays())]
                fetch(repository, listing, folder, [*nearby, self._store.blobs], self.traffic)
                yield folder
                remove_tree(folder)

    def bundle(self, folder: Path, place: object, verifier: Verifier, allow_older: bool) -> Artifact:
        bundle = open_bundle(folder, verifier)
        try:
            self._store.follow(bundle, place)
        except RollbackError as error:
            if not allow_older:
                remedy = f"{error.remedy} To replay an old result on it, add --allow-older."
                raise RollbackError(error.message, remedy) from None
        for case in (*bundle.cases, *bundle.earlier):
            self._store.add(case)
        return bundle_artifact(bundle, _ALL_THAT_IS_THERE)

    def result(self, folder: Path, verifier: Verifier) -> Artifact:
        """Verify a fetched result without its replays.

        Its replays are verified one by one later, so that a stranger's cannot stand in its way.
        """
        verified = open_source(
            self._without_replays(folder), verifier, self._context.home, may_be_replay=True
        )
        for case in verified.records.case_versions():
            self._store.known_state.remember_notices(case.notices)
        return result_artifact(verified.verified, _ALL_THAT_IS_THERE)

    def deliver(self, artifact: Artifact, folder: Path, origin: Reference | Path) -> None:
        # What came from a registry was counted as it arrived.
        traffic = self.traffic if isinstance(origin, Path) else Traffic()
        deliver(artifact, folder, traffic, replace=self._replace)

    def take_replays(self, place: Reference | Path, result: str) -> None:
        for origin in _replays_in(place, result):
            _log.info("Fetching the replay %s", origin)
            verifier = self._context.keyring.verifier(unknown_signer=self._unknown_signer)
            try:
                with self.local_copy(origin) as folder:
                    replay = self.result(folder, verifier)
                    if replay.of_result != result:
                        raise VerificationError("It is not a replay of this result.")
                    self.deliver(replay, replay_path(self._output, replay), origin)
                self.replays.append(replay_path(self._output, replay))
            except (VerificationError, InputError) as error:
                self.skipped.append(SkippedReplay(str(origin), error.message))

    def _without_replays(self, folder: Path) -> Path:
        if not ResultFolder(folder).replays():
            return folder
        view = self._context.home.new_folder()
        for pattern in ("*.json", "blobs/sha256/*", *(f"{shelf}/[!.]*" for shelf in get_args(Subfolder))):
            for path in folder.glob(pattern):
                _share(path, view / path.relative_to(folder))
        return view


def _share(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with open_piece(source, "A part of the result") as file:
        try:
            os.link(source, target, follow_symlinks=False)
        except OSError:
            with target.open("xb") as copy:
                shutil.copyfileobj(file, copy)


def _replays_in(place: Reference | Path, result: str) -> Sequence[Reference | Path]:
    if isinstance(place, Path):
        return ResultFolder(place).replays() if kind_in(place) == "result" else [place]
    with RegistryRepository(place) as repository:
        return [dataclasses.replace(place, tag=tag, digest=None) for tag in replay_tags(repository, result)]
