"""Opens what a command names: a result or a kit, and the cases that a result refers to."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.cases.bundle import Bundle, open_bundle
from ambit_replay.cases.case_key import find_case_key
from ambit_replay.cases.custody.known_state import RollbackError
from ambit_replay.cases.store import CaseStore
from ambit_replay.cases.verify import SealedCase
from ambit_replay.distribution.kit import Kit, unpack_kit
from ambit_replay.errors import InputError, VerificationError, try_each
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import CaseRecord, Records
from ambit_replay.results.verify import VerifiedResult, verify_result
from ambit_replay.store.home import Home
from ambit_replay.store.oci.layout import is_layout
from ambit_replay.trust.encryption import SecretKey
from ambit_replay.trust.keyring import Keyring
from ambit_replay.trust.verifier import Verifier

CLAIM_FILE = "claim.sigstore.json"


@dataclass(frozen=True)
class ResultSource:
    """A verified result, and the kit that it came in, if any."""

    verified: VerifiedResult
    kit: Kit | None = None

    @property
    def records(self) -> Records:
        return self.verified.records


def open_source(
    path: Path,
    verifier: Verifier,
    home: Home,
    *,
    replays: Sequence[Path] = (),
    may_be_replay: bool = False,
) -> ResultSource:
    """Verify a result's folder, or a whole kit. Its records gain the notices that this home knows."""
    if path.is_file():
        kit = unpack_kit(path, home.new_folder())
        verified = verify_result(kit.result, verifier, replays=replays, is_thin=kit.index.thin)
        kit.verify(verified.records, verifier)
        for case_id, case in kit.cases.items():
            verified.records.cases[case_id].learn(case.notices)
    else:
        require_result_folder(path)
        kit, verified = None, verify_result(path, verifier, replays=replays, may_be_replay=may_be_replay)
    _add_known_notices(verified.records, CaseStore.to_read(home, verifier.roots))
    return ResultSource(verified, kit)


def _add_known_notices(records: Records, store: CaseStore) -> None:
    for record in records.case_versions():
        record.learn(store.known_state.notices_on(record.seal))


def is_claim(path: Path) -> bool:
    """Say whether a path is a claim's folder, or one of the claim's own files in it."""
    named = path.name in (CLAIM_FILE, "claim.json", "claim.md")
    return ((path.parent if named and not path.is_dir() else path) / CLAIM_FILE).exists()


def require_result_folder(path: Path) -> None:
    if not ResultFolder.is_at(path):
        cause = "is not a result" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}.", "Name the folder that `run -o` wrote.")


def require_bundle(path: Path) -> None:
    if not is_layout(path):
        cause = "is not a bundle" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}.", "Name the folder that `seal -o` wrote.")


def open_bundle_cases(path: Path, verifier: Verifier) -> tuple[SealedCase, ...]:
    """Verify a bundle, and return its cases."""
    require_bundle(path)
    return open_bundle(path, verifier).cases


def find_cases(
    records: Records, bundles: Sequence[Path], verifier: Verifier, home: Home, kit: Kit | None = None
) -> dict[str, SealedCase]:
    """Find the version that each case is judged by, with every grant known here, by planned id."""
    store = CaseStore.of(home, verifier.roots)
    store_bundles(records, bundles, verifier, store)
    for case in (*kit.cases.values(), *kit.replaced) if kit else ():
        store.add(case)
    found = find_versions(records.cases.values(), verifier, store)
    for version in records.case_versions():
        store.known_state.remember_notices(version.notices)
        version.learn(store.known_state.notices_on(version.seal))
    return {
        case_id: store.up_to_date(found[record.case_id])
        for case_id, record in records.cases.items()
        if record.case_id in found
    }


def store_bundles(
    records: Records, paths: Sequence[Path], verifier: Verifier, store: CaseStore
) -> list[Bundle]:
    """Verify some bundles, and add to the store each version of a case that a result names."""
    named, bundles = {version.case_id for version in records.case_versions()}, []
    for path in paths:
        require_bundle(path)
        bundles.append(bundle := open_bundle(path, verifier))
        # An old result may need an old bundle, whose notices can only add to those known.
        with contextlib.suppress(RollbackError):
            store.follow(bundle, path)
        for case in (each for each in (*bundle.cases, *bundle.earlier) if each.case_id in named):
            store.add(case)
    return bundles


def find_versions(
    versions: Iterable[CaseRecord], verifier: Verifier, store: CaseStore
) -> dict[str, SealedCase]:
    """Find those of some versions that are in the store, as their authors sealed them, by their own ids."""
    reader, found = store.reader(verifier), {}
    for version in versions:
        if copies := store.find(version.case_id, reader, version.seal.signer):
            recipient = version.seal.predicate.recipient
            case = max(copies, key=lambda each: each.seal.predicate.recipient == recipient)
            found[version.case_id] = case.with_grants(version.grants)
    return found


def require_cases(records: Records, found: dict[str, SealedCase], bundles: Sequence[Path]) -> None:
    """Raise an error that names each of a result's cases that was not found."""

    def require(case_id: str) -> None:
        if case_id in found:
            return
        missing = f"The case {records.cases[case_id].name} ({records.cases[case_id].case_id})"
        if bundles:
            raise VerificationError(
                f"{missing}, as its author sealed it, is not whole in {', '.join(map(str, bundles))}.",
                "Name the bundle that the result was run on.",
            )
        raise InputError(f"{missing} is not in this home's store.", "Name its bundle with --bundle.")

    try_each(records.cases, require)


def case_keys(records: Records, cases: Mapping[str, SealedCase], keyring: Keyring) -> dict[str, SecretKey]:
    """The keys that the user holds to a result's findings. A public case's needs no bundle."""
    keys = {}
    for case_id, record in records.cases.items():
        case = cases.get(case_id) or SealedCase(
            record.seal, tuple(record.grants), None, False, records.folder.blobs, record.notices
        )
        key = find_case_key(case, keyring.existing_identity())
        if key and key.recipient == record.seal.predicate.recipient:
            keys[case_id] = key
    return keys
