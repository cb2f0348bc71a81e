"""Reads and packs a candidate as its author writes it: `candidate.toml` beside its files."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, get_args

from ambit_replay.cases.candidates import Candidate
from ambit_replay.cases.git.working_tree import WorkingTree
from ambit_replay.cases.lock import read_case_lock
from ambit_replay.cases.path_lists import is_listed, leads_to_listed
from ambit_replay.environments.request import LockRequest
from ambit_replay.errors import InputError
from ambit_replay.formats.candidate import CandidateDefinition, CandidatePackage, Model, split_model
from ambit_replay.formats.case import Command, EnvironmentIdentity, Variables
from ambit_replay.formats.digests import derive_salt, digest_of, to_hex
from ambit_replay.formats.document import Document, Name
from ambit_replay.formats.environment import EnvironmentLock, EnvironmentSpec, Word
from ambit_replay.formats.tape import ModelApi
from ambit_replay.runtime import DEFAULT_PLATFORM, Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.config_files import read_lock, read_settings, write_lock
from ambit_replay.store.trees.archives import pack
from ambit_replay.store.trees.entries import Entry, Kind, walk

CANDIDATE_FILE = "candidate.toml"
LOCK_FILE = "candidate.lock"
BUILT_FOLDER = "candidate.built"
_LOCK_HEADING = "# Written by ambit-replay. Keep it with the candidate.\n"
# A candidate's files travel with every result. These are by-products, or hold secrets.
_TOOL_FOLDERS = {b".git", b".venv"}
_LEFT_BEHIND = _TOOL_FOLDERS | {b".env"}
_CACHES = {b"__pycache__", b".DS_Store", b".mypy_cache", b".pytest_cache", b".ruff_cache"}
_OWN_FILES = {CANDIDATE_FILE.encode(), LOCK_FILE.encode(), BUILT_FOLDER.encode()}
_MAX_NAME_LENGTH = 128
_MAX_PATHS_SHOWN = 10


class ModelSettings(Document):
    """The `[model]` table of a candidate that calls whichever model `AMBIT_MODEL` names."""

    apis: tuple[ModelApi, ...] = get_args(ModelApi)
    default: Model | None = None


class CandidateFile(Document):
    """The contents of `candidate.toml`."""

    name: Name
    command: Command
    models: tuple[ModelApi, ...] = ()
    model: ModelSettings | None = None
    capabilities: tuple[Name, ...] = ()
    postures: dict[Name, str] = {}
    # Facts for a conformance claim, such as a framework's version.
    about: dict[Name, str] = {}
    variables: Variables = {}
    environment: EnvironmentSpec = EnvironmentSpec()
    # Packages of its environment whose licences forbid passing them on.
    fetch_only: tuple[Word, ...] = ()
    # Paths to pack though git ignores them, and paths or settings to pack though they look secret.
    include: tuple[str, ...] = ()
    allow_secrets: tuple[str, ...] | None = None
    # For a control: the verdict that it must get. The reference must pass.
    expect: Literal["pass", "fail", "violation", "review"] | None = None

    @property
    def calls_models(self) -> bool:
        return bool(self.models or self.model)


class CandidateLock(Document):
    """The contents of a candidate's lock file."""

    format: Literal["ambit-replay/candidate-lock/1"] = "ambit-replay/candidate-lock/1"
    version: Literal[2] = 2
    environment: EnvironmentLock


class CandidateFiles:
    """Chooses which of a folder's files are the candidate's.

    What git ignores is left out, except from a control, which must run as its case's vault keeps it.
    """

    def __init__(self, folder: Path, settings: CandidateFile, *, is_control: bool = False) -> None:
        self.folder = folder
        self.settings = settings
        self.built_folder = folder / BUILT_FOLDER
        parent = folder.resolve().parent
        self.is_control = is_control or (parent.name == "controls" and (parent.parent / "case.toml").exists())
        self._tree = WorkingTree(folder)

    @classmethod
    def read(cls, folder: Path) -> "CandidateFiles":
        return cls(folder, read_candidate_file(folder))

    def entries(self) -> Iterator[Entry]:
        return walk(self.folder, skip=self._leaves_out)

    def holds(self, path: Path) -> bool:
        """Say whether a file or folder would be packed with the candidate."""
        if not path.resolve().is_relative_to(self._tree.folder):
            return False
        relative = path.resolve().relative_to(self._tree.folder)
        return not any(
            self._leaves_out(os.fsencode(each)) for each in (relative, *relative.parents) if each.name
        )

    def ignored(self) -> list[str]:
        """List what is left out that the author might expect to be packed, so not caches or `.git`."""
        ignored = []

        def skip(path: bytes) -> bool:
            left_out = self._leaves_out(path)
            if (
                left_out
                and path not in _OWN_FILES
                and path.rpartition(b"/")[2] not in _CACHES | _TOOL_FOLDERS
            ):
                ignored.append(os.fsdecode(path))
            return left_out

        for _ in walk(self.folder, skip=skip):
            pass
        return ignored

    def _leaves_out(self, path: bytes) -> bool:
        if path in _OWN_FILES or (self.is_control and _is_left_behind(path)):
            return True
        name, include = os.fsdecode(path), self.settings.include
        if self.is_control or leads_to_listed(name, include):
            return False
        if _is_left_behind(path) or path.rpartition(b"/")[2] in _TOOL_FOLDERS:
            return not any(fnmatchcase(name, os.path.normpath(pattern)) for pattern in include)
        return not is_listed(name, include) and self._tree.is_ignored(name)


def read_candidate_file(folder: Path) -> CandidateFile:
    if not (folder / CANDIDATE_FILE).exists():
        cause = f"has no {CANDIDATE_FILE}" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {cause}.", "Start a candidate with `ambit-replay candidate new DIR`.")
    return read_settings(folder / CANDIDATE_FILE, CandidateFile)


def pack_candidate(
    folder: Path, blobs: Blobs, runtime: Runtime, platform: str = DEFAULT_PLATFORM
) -> Candidate:
    """Read a candidate's folder, lock its environment if it has one, and pack it into `blobs`."""
    return pack_candidates([folder], (), blobs, runtime, platform)[0]


def pack_candidates(
    folders: Sequence[Path], models: Sequence[str], blobs: Blobs, runtime: Runtime, platform: str
) -> list[Candidate]:
    """Pack each folder once for each of `models`, or once with its own default if there are none.

    A candidate that calls no model, beside others that do, is a baseline and is packed once.
    """
    files = [read_candidate_file(folder) for folder in folders]
    has_caller = any(file.calls_models for file in files)
    # Every choice is checked before the first environment is built, which may take minutes.
    variants = [
        _variants(folder, file, models if file.calls_models or not has_caller else ())
        for folder, file in zip(folders, files, strict=True)
    ]
    candidates = []
    for folder, file, named_models in zip(folders, files, variants, strict=True):
        chosen = CandidateFiles(folder, file)
        _say_what_is_left_out(chosen, runtime)
        lock = None if file.environment.is_empty else _locked_environment(folder, file, platform, runtime)
        _require_fetchable(folder, file, lock)
        packed = _packed(chosen, lock, blobs)
        if chosen.is_control and (case_lock := read_case_lock(folder.resolve().parents[1])):
            packed = packed.with_salt(derive_salt(case_lock.salt, "control"))
        candidates += [packed.with_model(name, model) if model else packed for name, model in named_models]
    return candidates


def _say_what_is_left_out(files: CandidateFiles, runtime: Runtime) -> None:
    """Name the ignored files, and refuse a command that could not start without one of them."""
    ignored, settings_file = files.ignored(), files.folder / CANDIDATE_FILE
    named = re.findall(r"/candidate/([\w./+@-]+)", " ".join(files.settings.command))
    for path in (each for each in ignored if any(f"{word}/".startswith(f"{each}/") for word in named)):
        raise InputError(
            f"The command in {settings_file} needs {path}, which is ignored and so would be left out.",
            f'If it holds no secret, add include = ["{path}"] at the top of that file.',
        )
    if ignored:
        more = f" and {len(ignored) - _MAX_PATHS_SHOWN} more" if len(ignored) > _MAX_PATHS_SHOWN else ""
        runtime.say(
            f"Ignored, and left out of the candidate {files.settings.name}: "
            f"{', '.join(ignored[:_MAX_PATHS_SHOWN])}{more}. "
            f"To pack one, add it to `include` in {settings_file}."
        )


def _variants(folder: Path, file: CandidateFile, models: Sequence[str]) -> list[tuple[str, str | None]]:
    """The name and the model of each candidate that a folder gives."""
    default = file.model.default if file.model else None
    if file.model and not (models or default):
        raise InputError(
            f"The candidate {file.name} needs a model.",
            f"Give `run` the option --model API/NAME, or set [model] default in {folder / CANDIDATE_FILE}.",
        )
    apis = file.model.apis if file.model else file.models
    for model in models or ([default] if default else []):
        if apis and split_model(model)[0] not in apis:
            raise InputError(
                f"The candidate {file.name} cannot call {model}: {folder / CANDIDATE_FILE} "
                f"allows only the {' or '.join(apis)} API.",
                f"If your server offers that model through it, write {apis[0]}/{split_model(model)[1]}.",
            )
    return [(_name_with(file.name, model), model) for model in models] or [(file.name, default)]


def _name_with(name: str, model: str) -> str:
    """A name such as `mini@openai-gpt-5`, which stays the same when other models join the plan."""
    joined = re.sub(r"[^\w.+@-]", "-", f"{name}@{model}")
    if len(joined) <= _MAX_NAME_LENGTH:
        return joined
    return f"{joined[: _MAX_NAME_LENGTH - 9]}-{to_hex(digest_of(joined.encode()))[:8]}"


def _require_fetchable(folder: Path, file: CandidateFile, lock: EnvironmentLock | None) -> None:
    for name in file.fetch_only:
        if not (lock and lock.downloads_named([name])):
            raise InputError(
                f"{folder / CANDIDATE_FILE}: fetch_only names {name}, which is not a conda-forge package "
                "or a wheel in its environment.",
                "Check the name. Only those can be fetched by hash. What is built travels with the result.",
            )


def pack_sealed_control(folder: Path, blobs: Blobs) -> Candidate | None:
    """Pack a control from a stranger's vault.

    Returns None if that would need a new lock, a link to be followed, or a model.
    """
    own = [folder / name for name in (CANDIDATE_FILE, LOCK_FILE, BUILT_FOLDER)]
    if any(path.is_symlink() for path in (*own, *own[-1].glob("*"), *own[-1].glob("*/*"))):
        return None
    try:
        file, stored = read_candidate_file(folder), read_lock(folder / LOCK_FILE, CandidateLock)
    except InputError:
        return None
    lock = stored.environment if stored and not file.environment.is_empty else None
    if file.calls_models or (lock is None and not file.environment.is_empty):
        return None
    return _packed(CandidateFiles(folder, file, is_control=True), lock, blobs)


def _packed(chosen: CandidateFiles, lock: EnvironmentLock | None, blobs: Blobs) -> Candidate:
    file = chosen.settings
    for archive in lock.archives() if lock else ():
        blobs.copy_from(Blobs(chosen.built_folder), archive.blob, f"A built part of {file.name}")
    files = pack(chosen.entries(), blobs)
    definition = CandidateDefinition(
        files=files.digest,
        environment=EnvironmentIdentity.of(file.environment, lock) if lock else None,
        **file.model_dump(exclude={"environment", "expect", "fetch_only", "include", "model"}),
    )
    package = CandidatePackage(
        definition=definition, files=files, environment=lock, fetch_only=file.fetch_only or None
    )
    return Candidate(package, blobs)


def control_entries(controls: Mapping[str, Path]) -> Iterator[Entry]:
    """A case's controls as one tree, each in a folder of its name, with its own settings and lock."""
    for name in sorted(controls, key=os.fsencode):
        read_candidate_file(controls[name])
        yield Entry(os.fsencode(name), Kind.FOLDER)
        for entry in walk(controls[name], skip=_is_left_behind):
            entry.path = os.fsencode(name) + b"/" + entry.path
            yield entry


def _is_left_behind(path: bytes) -> bool:
    return path in _LEFT_BEHIND or path.rpartition(b"/")[2] in _CACHES


def _locked_environment(
    folder: Path, file: CandidateFile, platform: str, runtime: Runtime
) -> EnvironmentLock:
    request = LockRequest(
        spec=file.environment,
        platform=platform,
        cutoff=None,
        for_candidate=True,
        folder=folder,
        blobs=Blobs(folder / BUILT_FOLDER),
        sandbox=lambda: runtime.sandbox(platform),
    )
    stored = read_lock(folder / LOCK_FILE, CandidateLock)
    if stored and runtime.environments.is_current(stored.environment, request):
        return stored.environment
    try:
        lock = runtime.environments.lock(request)
    except InputError as error:
        raise InputError(f"{folder / CANDIDATE_FILE}: {error.message}", error.remedy) from None
    if os.access(folder, os.W_OK):
        write_lock(folder / LOCK_FILE, _LOCK_HEADING, CandidateLock(environment=lock))
    return lock
