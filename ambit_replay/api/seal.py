"""Seals cases into bundles and shares their keys: the `seal` and `grant` commands."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.authoring.check.check import check_draft
from ambit_replay.authoring.check.task_coverage import require_real_task
from ambit_replay.authoring.check.test_lists import with_test_lists
from ambit_replay.cases.bundle import Bundle, open_bundle, write_bundle
from ambit_replay.cases.case_key import find_case_key
from ambit_replay.cases.custody.notices import inherited_retirement
from ambit_replay.cases.definition import Draft, draft_case
from ambit_replay.cases.folder import CaseFolder, find_case_folders
from ambit_replay.cases.seal import grant_case, seal_draft
from ambit_replay.cases.secrets.check import refuse_secrets
from ambit_replay.cases.summary import CaseSummary
from ambit_replay.cases.verify import SealedCase
from ambit_replay.cases.versions import is_version_of
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import require_bundle
from ambit_replay.errors import InputError, VerificationError, try_each
from ambit_replay.formats.custody import Notice
from ambit_replay.options import Options
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.config_files import unknown_name
from ambit_replay.store.files import atomic_folder, locked_folder, require_vacant
from ambit_replay.store.oci.layout import is_layout
from ambit_replay.trust.attestation import Attestation
from ambit_replay.trust.keys import read_exported_keys

_log = logging.getLogger(__name__)
_PARTS = ("base", "input", "oracle", "controls")


@dataclass(frozen=True)
class SealReport:
    """What `seal` wrote.

    `kept` names the bundle's other cases, which were there before.
    """

    bundle: Path
    cases: tuple[CaseSummary, ...]
    kept: tuple[str, ...]


@dataclass(frozen=True)
class GrantReport:
    """The cases that `grant` shared, and with whom."""

    bundle: Path
    to: str
    cases: tuple[CaseSummary, ...]
    # The versions of those cases that were sealed before, which older results name.
    earlier_versions: tuple[CaseSummary, ...] = ()


def seal(cases: Paths, output: PathLike, *, options: Options | None = None) -> SealReport:
    """Encrypt the oracles of some cases, and sign the cases into a bundle.

    Args:
        cases: Case folders, or folders that contain them.
        output: A new folder, or a bundle of yours, in which cases of the same names are replaced.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    output = Path(output)
    with CommandContext(options) as context:
        folders = find_case_folders(path_list(cases))
        for folder in folders:
            if any(output.resolve().is_relative_to((folder.path / part).resolve()) for part in _PARTS):
                raise InputError(
                    f"{output} is inside the files of the case {folder.file.name}.", "Put it elsewhere."
                )
        refuse_secrets(folders, (), context.runtime)
        if not is_layout(output):
            require_vacant(output, "a bundle")
            sealed = seal_folders(folders, context)
            _log.info("Signing the index of the new bundle %s", output)
            with atomic_folder(output) as staged:
                written = write_bundle(staged, sealed, context.keyring.identity(), None)
            context.case_store().follow(written, output)
            return SealReport(output, tuple(map(CaseSummary.of, sealed)), ())
        with own_bundle(output, context) as previous:
            sealed = seal_folders(folders, context, previous.cases)
            replaced = {label for case in sealed for label in (case.name, case.case_id)}
            kept = [case for case in previous.cases if not {case.name, case.case_id} & replaced]
            update_bundle(output, sorted([*kept, *sealed], key=lambda case: case.name), previous, context)
        return SealReport(output, tuple(map(CaseSummary.of, sealed)), tuple(case.name for case in kept))


def grant(
    bundle: PathLike, to: PathLike, *, cases: Sequence[str] = (), options: Options | None = None
) -> GrantReport:
    """Give someone the keys of a bundle's cases, so that they can judge runs and recheck verdicts.

    The grant also covers each earlier version of those cases that is in your store.

    Args:
        bundle: A bundle that you sealed.
        to: The file that their `key export` wrote.
        cases: The names of the cases. By default, all.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    bundle, person = Path(bundle), read_exported_keys(Path(to))
    with CommandContext(options) as context, own_bundle(bundle, context) as previous:
        author, store = context.keyring.identity(), context.case_store()
        names = [case.name for case in previous.cases]

        def require_known(name: str) -> None:
            if name not in names:
                raise InputError(f"{bundle}: {unknown_name('case', name, names)}")

        try_each(cases, require_known)
        chosen = [case for case in previous.cases if not cases or case.name in cases]
        grants = try_each(chosen, lambda case: grant_case(case, author, person), lambda case: case.name)
        granted = {case.case_id: case for case in grants}
        earlier = [grant_case(case, author, person) for case in _earlier_versions(chosen, previous, context)]
        current = [granted.get(case.case_id, case) for case in previous.cases]
        update_bundle(bundle, current, previous, context, earlier=earlier)
        for case in (*grants, *earlier):
            store.add(case)
        summaries = (tuple(map(CaseSummary.of, each)) for each in (grants, earlier))
        return GrantReport(bundle, person.signing.fingerprint, *summaries)


def _earlier_versions(
    cases: Sequence[SealedCase], bundle: Bundle, context: CommandContext
) -> list[SealedCase]:
    """Find the versions of some cases that their author sealed before, in the store or in the bundle."""
    store, author = context.case_store(), context.keyring.identity()
    for kept in bundle.earlier:
        store.add(kept)
    reader, named = store.reader(context.keyring.verifier()), {case.name: case for case in cases}
    current = {case.case_id for case in bundle.cases}
    return [
        stored
        for case_id, name in store.names().items()
        if case_id not in current and (case := named.get(name))
        for stored in store.find(case_id, reader, author.signer)
        if is_version_of(case, stored) and _came_before(stored, case) and find_case_key(stored, author)
    ]


def _came_before(stored: SealedCase, case: SealedCase) -> bool:
    """Granting an old bundle must not give away a newer oracle."""
    superseded = case.index.predicate.superseded if case.index else ()
    is_older = stored.seal.predicate.signed_at < case.seal.predicate.signed_at
    return is_older or any(entry.case_id == stored.case_id for entry in superseded)


def seal_folders(
    folders: Sequence[CaseFolder],
    context: CommandContext,
    earlier: Sequence[SealedCase] = (),
    *,
    check: bool = False,
) -> list[SealedCase]:
    """Seal into the home's store. A case that has not changed keeps its seal.

    With `check`, a core case that has no current check is checked first.
    """
    author, store, blobs = (
        context.keyring.identity(),
        context.case_store(),
        Blobs(context.home.new_folder()),
    )
    reader, in_bundle = store.reader(context.keyring.verifier()), {case.case_id: [case] for case in earlier}
    sealed: dict[str, SealedCase] = {}

    def seal_one(folder: CaseFolder) -> None:
        _log.info("Locking and packing the case %s", folder.file.name)
        require_real_task(folder)
        draft = with_test_lists(draft_case(folder, blobs, context.runtime), context.runtime)
        if check and folder.file.case_class == "core" and draft.check is None:
            draft = _checked(draft, context)
        try:
            stored = store.find(draft.case_id, reader, author.signer)
        except VerificationError:
            # Sealing again is what repairs a damaged store.
            stored = []
        before = [*in_bundle.get(draft.case_id, ()), *stored]
        case = store.up_to_date(seal_draft(draft, author, before))
        if retirement := inherited_retirement(case, before, store.known_state, author):
            context.say(f"{case.name} is sealed as retired: {retirement.predicate.reason}.")
            case = case.with_notices([retirement])
        if (twin := sealed.setdefault(case.case_id, case)) is not case:
            raise InputError(
                f"{twin.name} and {case.name} are one case under two names.",
                f"Remove one, or delete {folder.path / 'case.lock'} if you meant to have both.",
            )
        store.add(case)
        _log.info("Sealed the case %s as %s", case.name, case.case_id)

    try_each(sorted(folders, key=lambda each: each.file.name), seal_one, lambda each: each.file.name)
    return list(sealed.values())


def _checked(draft: Draft, context: CommandContext) -> Draft:
    context.say(f"Checking the core case {draft.folder.file.name}, which has no current check.")
    draft, report = check_draft(draft, context.runtime)
    if not report.ok:
        raise InputError(
            f"The core case {report.name} failed its check, so nothing was run.",
            f"`ambit-replay case check {report.folder}` says why.",
        )
    return draft


@contextlib.contextmanager
def own_bundle(path: Path, context: CommandContext) -> Iterator[Bundle]:
    """Open and lock the user's own bundle.

    Only its newest version may be changed, or its index would fork.
    """
    require_bundle(path)
    with locked_folder(path):
        bundle, identity = (
            open_bundle(path, context.keyring.verifier(unknown_signer=True)),
            context.keyring.existing_identity(),
        )
        if identity is None or bundle.index.signer != identity.signer:
            raise InputError(
                f"{path} can be changed only with the key of its author, {bundle.index.signer}.",
                "Use the home or AMBIT_REPLAY_KEY that sealed it, or seal to a new folder.",
            )
        context.case_store().follow(bundle, path)
        yield bundle


def update_bundle(
    path: Path,
    cases: Sequence[SealedCase],
    previous: Bundle,
    context: CommandContext,
    notices: Sequence[Attestation[Notice]] = (),
    earlier: Sequence[SealedCase] = (),
) -> Bundle:
    """Write the next version, which also gains the notices that the user signed in other bundles."""
    store = context.case_store()
    _log.info("Signing the next version of the index of %s", path)
    written = write_bundle(
        path, list(map(store.up_to_date, cases)), context.keyring.identity(), previous, notices, earlier
    )
    store.follow(written, path)
    return written
