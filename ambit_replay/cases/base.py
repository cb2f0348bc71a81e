"""A base state that `[base]` takes from outside the case's folder."""

import hashlib
import logging
import os
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from ambit_replay.errors import InputError, MachineError, VerificationError
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, Archive, Document, canonical_json
from ambit_replay.formats.environment import SourceRelease
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import file_lock, read_piece, write_atomically
from ambit_replay.store.trees.entries import Entry

_log = logging.getLogger(__name__)


def _one_release(text: str) -> str:
    name, separator, version = (part.strip() for part in text.partition("=="))
    if not (name and separator and version):
        raise ValueError('name one release, such as "semver==3.0.2"')
    return f"{name}=={version}"


def _location(text: str) -> str:
    from ambit_replay.cases.git.locations import without_credentials

    return without_credentials(text)


def _whole_id(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text):
        raise ValueError("this is not a whole commit id")
    return text


CommitId = Annotated[str, AfterValidator(_whole_id)]


class BaseSpec(Document):
    """A source release, or a commit. `git` is a path from the case's folder, or an address."""

    pypi: Annotated[str, AfterValidator(_one_release)] | None = None
    git: Annotated[str, AfterValidator(_location)] | None = None
    commit: str | None = None
    history: bool = True

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.pypi is None) == (self.git is None) or (self.git is None) != (self.commit is None):
            raise ValueError("give either `pypi`, or both `git` and `commit`")
        return self


class BasePin(Document):
    """What `[base]` asked for, and exactly what that was when the case was locked."""

    spec: BaseSpec
    release: SourceRelease | None = None
    commit: CommitId | None = None
    # Where a shallow clone's history ended, so that a deeper clone gives the same base.
    shallow: tuple[CommitId, ...] | None = None
    # The rule by which the history is packed. A lock that names none has the newest commit first.
    packing: Literal["oldest-first"] | None = None


def pin_base(spec: BaseSpec, case_folder: Path, runtime: Runtime) -> BasePin:
    """Resolve `[base]` to an exact release or commit."""
    if spec.pypi is None:
        return _pin_commit(spec, case_folder, runtime)
    from ambit_replay.environments.pip.sdists import find_source_release

    if runtime.options.offline:
        raise MachineError(
            f"{spec.pypi} cannot be looked up offline.", "Repeat the command without --offline."
        )
    name, _, version = spec.pypi.partition("==")
    return BasePin(spec=spec, release=find_source_release(name, version))


def _pin_commit(spec: BaseSpec, case_folder: Path, runtime: Runtime) -> BasePin:
    from ambit_replay.cases.git.export import shallow_ends
    from ambit_replay.cases.git.locations import open_repository

    assert spec.git is not None
    assert spec.commit is not None
    with open_repository(spec.git, case_folder, runtime, [spec.commit]) as repository:
        commit = repository.resolve(spec.commit)
        if commit is None:
            raise InputError(
                f"{repository.label} has no commit {spec.commit}, which [base] in {case_folder} names.",
                "Correct `commit`, or fetch it into the repository.",
            )
        ends = shallow_ends(repository, commit, repository.shallow_commits()) if spec.history else ()
    return BasePin(
        spec=spec, commit=commit, shallow=ends or None, packing="oldest-first" if spec.history else None
    )


def base_date(pin: BasePin, case_folder: Path, runtime: Runtime) -> datetime | None:
    """When the release was uploaded, or the commit made."""
    if pin.spec.git is None or pin.commit is None:
        return pin.release.uploaded if pin.release else None
    from ambit_replay.cases.git.locations import open_repository

    with open_repository(pin.spec.git, case_folder, runtime, [pin.commit]) as repository:
        return repository.commit(pin.commit).committed


def base_entries(pin: BasePin, case_folder: Path, runtime: Runtime) -> Iterator[Entry]:
    """Yield the files of a pinned base."""
    if pin.release is None:
        return _commit_entries(pin, case_folder, runtime)
    from ambit_replay.environments.pip.sdists import unpack_source_release

    return unpack_source_release(pin.release, runtime.options.cache_folder(), offline=runtime.options.offline)


def _commit_entries(pin: BasePin, case_folder: Path, runtime: Runtime) -> Iterator[Entry]:
    from ambit_replay.cases.git.export import export_commit
    from ambit_replay.cases.git.locations import open_repository

    if pin.spec.git is None or pin.commit is None:
        raise InputError(
            f"The lock of {case_folder} pins no base.", "Delete its [base] table to pin the base again."
        )
    with open_repository(pin.spec.git, case_folder, runtime, [pin.commit]) as repository:
        yield from export_commit(
            repository,
            pin.commit,
            history=pin.spec.history,
            shallow=pin.shallow or (),
            scratch=runtime.home.new_folder(),
            memo=runtime.home.packed_bases / f"{_name(os.fsencode(repository.common_folder))}.history",
            oldest_first=pin.packing is not None,
        )


def packed_once(
    pin: BasePin, prepared: Archive | None, pack: Callable[[Blobs], Archive], runtime: Runtime
) -> tuple[Archive, Blobs]:
    """Return a pinned base's archive and where its blob is. `pack` is called only if the home lacks it.

    `prepared` is what the environment's `prepare` command changed in the base, if the archive includes that.
    """
    # Where the repository is has no bearing on what a commit holds.
    pinned = pin.model_dump(mode="json", exclude={"spec": {"git", "commit"}})
    name = _name(canonical_json([pinned, prepared and prepared.digest]))
    runtime.home.create()
    runtime.home.packed_bases.mkdir(exist_ok=True)
    note, blobs = runtime.home.packed_bases / f"{name}.json", Blobs(runtime.home.packed_bases)
    with file_lock(note.with_suffix(".lock")):
        archive = _read_note(note)
        if archive is None or not blobs.is_intact(archive.blob):
            _log.info("Packing the base %s.", pin.commit or pin.spec.pypi)
            archive = pack(blobs)
            write_atomically(note, b"%s\n%s" % (archive.content_digest().encode(), archive.to_bytes()))
    return archive, blobs


def _read_note(note: Path) -> Archive | None:
    try:
        checksum, _, document = read_piece(note, "A packed base", MAX_DOCUMENT_BYTES).partition(b"\n")
        archive = Archive.from_bytes(document, "A packed base")
    except VerificationError:
        return None
    return archive if checksum == archive.content_digest().encode() else None


def _name(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()
