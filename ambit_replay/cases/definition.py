"""Turns a case's folder into its documents and its id. Nothing here is signed or encrypted yet."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

from ambit_replay.cases.base import BasePin, base_entries, packed_once, pin_base
from ambit_replay.cases.candidate_folder import control_entries, pack_candidate, read_candidate_file
from ambit_replay.cases.entrypoint import image_processes
from ambit_replay.cases.folder import CASE_FILE, REFERENCE, CaseFolder
from ambit_replay.cases.lock import CaseLock, TestLists, built_blobs, read_case_lock
from ambit_replay.environments.request import LockRequest
from ambit_replay.errors import InputError
from ambit_replay.formats.case import CaseContents, CaseDefinition, EnvironmentIdentity, OracleCommitment
from ambit_replay.formats.digests import derive_salt, digest_of, new_salt
from ambit_replay.formats.document import Archive
from ambit_replay.formats.environment import EnvironmentLock
from ambit_replay.formats.oracle import CheckRecord, OracleDefinition, Provenance
from ambit_replay.formats.states import OnLimit
from ambit_replay.oracles.kinds.tests import TestsSettings
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.trees.archives import archive_entries, pack, tree_digest
from ambit_replay.store.trees.changes import normalised
from ambit_replay.store.trees.entries import Tree, walk


@dataclass(frozen=True)
class Draft:
    """A case ready to seal. Its base, input and built parts are in `blobs`."""

    folder: CaseFolder
    lock: CaseLock
    blobs: Blobs
    base: Archive
    input: Archive
    oracle_files: str
    controls: str
    reference: str

    @functools.cached_property
    def definition(self) -> CaseDefinition:
        return self._definition_with(self.oracle)

    @functools.cached_property
    def case_id(self) -> str:
        return self.definition.content_digest()

    @functools.cached_property
    def oracle(self) -> OracleDefinition:
        lists = self.test_lists
        return self._oracle_with(lists.model_dump(mode="json", exclude={"inputs", "flaky"}) if lists else {})

    @property
    def contents(self) -> CaseContents:
        return CaseContents(
            salt=derive_salt(self.lock.salt, "contents"),
            name=self.folder.file.name,
            tags=self.folder.file.tags,
            base=self.base,
            input=self.input,
            environment=self.lock.environment.model_copy(update={"workspace": None}),
        )

    @property
    def provenance(self) -> Provenance:
        pin = self.lock.base
        return Provenance(
            salt=derive_salt(self.lock.salt, "provenance"),
            source=self.folder.file.source,
            release=pin.release if pin else None,
            commit=pin.commit if pin else None,
        )

    @property
    def on_limit(self) -> OnLimit:
        """The rule that case.toml sets, or else the stricter of its lock's and its kind of oracle's."""
        default = self.folder.oracle.default_on_limit if self.lock.on_limit == "judge" else "fail"
        return self.folder.file.budget.on_limit or default

    @property
    def derives_test_lists(self) -> bool:
        """Whether its test lists come from its controls, and not from case.toml."""
        settings = self.folder.oracle.settings
        return isinstance(settings, TestsSettings) and not settings.has_lists

    @functools.cached_property
    def test_list_inputs(self) -> str:
        return digest_of(self._definition_with(self._oracle_with({})).to_bytes() + self.reference.encode())

    @property
    def test_lists(self) -> TestLists | None:
        """The lock's lists, unless the case has changed since they were derived."""
        lists = self.lock.tests
        return lists if lists and self.derives_test_lists and lists.inputs == self.test_list_inputs else None

    @property
    def check(self) -> CheckRecord | None:
        """The lock's check, unless the case or its controls have changed since."""
        check = self.lock.check
        return check if check and (check.case_id, check.controls) == (self.case_id, self.controls) else None

    def with_lock(self, **changes: Any) -> "Draft":
        """The same case under a changed lock, which is not written."""
        return dataclasses.replace(self, lock=self.lock.model_copy(update=changes))

    def _oracle_with(self, derived: dict[str, Any]) -> OracleDefinition:
        return OracleDefinition(
            salt=derive_salt(self.lock.salt, "oracle"),
            files=self.oracle_files,
            rules=self.folder.oracle.rules,
            settings=self.folder.oracle.sealed_settings(self.on_limit) | derived,
        )

    def _definition_with(self, oracle: OracleDefinition) -> CaseDefinition:
        file, rules = self.folder.file, oracle.rules
        return CaseDefinition(
            salt=derive_salt(self.lock.salt, "definition"),
            platform=file.platform,
            case_class=file.case_class,
            cutoff=file.cutoff,
            base=self.base.digest,
            input=self.input.digest,
            environment=EnvironmentIdentity.of(file.environment, self.lock.environment),
            # "fail" is sealed as no value, which keeps the ids of the cases of 0.1.0.
            budget=file.budget.model_copy(
                update={
                    "on_limit": "judge" if self.on_limit == "judge" else None,
                    "downloads": file.budget.download_bytes if file.mirrors else None,
                }
            ),
            variables=file.variables,
            processes=(*(image_processes(self.lock.environment) if file.entrypoint else ()), *file.processes),
            services=file.services,
            phases=file.phases,
            requires=file.requires,
            arguments=file.arguments,
            profile=file.profile,
            oracle=OracleCommitment(
                kind=rules.kind, isolation=rules.isolation, commitment=oracle.content_digest()
            ),
            provenance=self.provenance.content_digest(),
            scope="machine" if file.scope == "machine" else None,
            mirrors=tuple(sorted(set(file.mirrors))) or None,
            oracle_folders=tuple(sorted(set(file.oracle_folders))) or None,
        )


def draft_case(folder: CaseFolder, blobs: Blobs, runtime: Runtime) -> Draft:
    """Lock whatever is not locked yet, and pack the base and input into `blobs`."""
    stored = read_case_lock(folder.path)
    pin = _pinned_base(folder, stored, runtime)
    environment = _locked_environment(folder, stored, pin, runtime)
    decided = {"platform": folder.file.platform, "base": pin, "environment": environment}
    lock = (
        stored.model_copy(update=decided)
        if stored
        else CaseLock.model_validate({"salt": new_salt(), "on_limit": "judge", **decided})
    )
    if lock != stored:
        lock.write(folder.path)
    built = built_blobs(folder.path)
    for archive in environment.archives():
        blobs.copy_from(built, archive.blob, f"A built part of the environment of {folder.file.name}")
    base = _packed_base(folder, pin, environment.workspace, blobs, runtime)
    controls = folder.controls()
    for control in controls.values():
        # Its lock is one of its files, so it must be written before they are digested.
        if not read_candidate_file(control).environment.is_empty:
            pack_candidate(control, blobs, runtime, folder.file.platform)
    reference = {name: path for name, path in controls.items() if name == REFERENCE}
    return Draft(
        folder=folder,
        lock=lock,
        blobs=blobs,
        base=base,
        input=pack(folder.entries("input"), blobs),
        oracle_files=tree_digest(folder.entries("oracle")),
        controls=tree_digest(control_entries(controls)),
        reference=tree_digest(control_entries(reference)),
    )


def _pinned_base(folder: CaseFolder, stored: CaseLock | None, runtime: Runtime) -> BasePin | None:
    spec = folder.file.base
    if spec is None:
        return None
    if next(folder.entries("base"), None):
        raise InputError(
            f"{folder.path} has both [base] in {CASE_FILE} and files in base/.", "Keep only one of them."
        )
    return (
        stored.base
        if stored and stored.base and stored.base.spec == spec
        else pin_base(spec, folder.path, runtime)
    )


def _packed_base(
    folder: CaseFolder, pin: BasePin | None, prepared: Archive | None, blobs: Blobs, runtime: Runtime
) -> Archive:
    """Pack the base into `blobs`, with the changes that `prepare` made to it."""

    def pack_into(target: Blobs) -> Archive:
        if prepared is None:
            return pack(base_entries(pin, folder.path, runtime) if pin else folder.entries("base"), target)
        from ambit_replay.environments.rootfs.tree_builder import TreeBuilder

        # Not in a folder, since the disk may ignore letter case.
        with runtime.home.temporary_folder() as scratch, TreeBuilder(scratch) as changed:
            changed.lay(walk(_unprepared_base(folder, pin, runtime).folder))
            changed.lay(
                normalised(archive_entries(prepared, built_blobs(folder.path), "What `prepare` left"))
            )
            return pack(changed.entries(), target)

    if pin is None:
        return pack_into(blobs)
    archive, kept = packed_once(pin, prepared, pack_into, runtime)
    blobs.copy_from(kept, archive.blob, f"The base of {folder.file.name}")
    return archive


def _unprepared_base(folder: CaseFolder, pin: BasePin | None, runtime: Runtime) -> Tree:
    runtime.home.create()
    if pin is None:
        return runtime.trees.provide(tree_digest(folder.entries("base")), lambda: folder.entries("base"))
    archive, kept = packed_once(
        pin, None, lambda target: pack(base_entries(pin, folder.path, runtime), target), runtime
    )
    return runtime.trees.provide_archive(archive, kept, f"The base of {folder.file.name}")


def _locked_environment(
    folder: CaseFolder, stored: CaseLock | None, pin: BasePin | None, runtime: Runtime
) -> EnvironmentLock:
    file = folder.file
    request = LockRequest(
        spec=file.environment,
        platform=file.platform,
        cutoff=file.cutoff,
        for_candidate=False,
        folder=folder.path,
        blobs=built_blobs(folder.path),
        sandbox=lambda: runtime.sandbox(file.platform),
        base=functools.cache(lambda: _unprepared_base(folder, pin, runtime)),
        has_history=bool(pin.commit and pin.spec.history) if pin else (folder.path / "base/.git").is_dir(),
        is_machine=file.scope == "machine",
        has_pypi_mirror="pypi" in file.mirrors,
    )
    if stored and runtime.environments.is_current(stored.environment, request):
        return stored.environment
    try:
        return runtime.environments.lock(request)
    except InputError as error:
        raise InputError(f"{folder.path / CASE_FILE}: {error.message}", error.remedy) from None
