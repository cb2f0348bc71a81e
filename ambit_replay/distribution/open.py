"""Opens what a command names: a result or a kit, and the cases that a result refers to."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.cases.bundle import open_bundle
from ambit_replay.cases.case_key import find_case_key
from ambit_replay.cases.custody.known_state import RollbackError
from ambit_replay.cases.store import CaseStore
from ambit_replay.cases.verify import SealedCase
from ambit_replay.distribution.kit import Kit, unpack_kit
from ambit_replay.errors import InputError, VerificationError, try_each
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import Records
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
        verified = verify_result(kit.result, verifier, replays=replays)
        kit.verify(verified.records, verifier)
        for case_id, case in kit.cases.items():
            verified.records.cases[case_id].learn(case.notices)
    else:
        require_result_folder(path)
        kit, verified = None, verify_result(path, verifier, replays=replays, may_be_replay=may_be_replay)
    _add_known_notices(verified.records, CaseStore.to_read(home, verifier.roots))
    return ResultSource(verified, kit)


def _add_known_notices(records: Records, store: CaseStore) -> None:
    for record in records.cases.values():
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
    """Each of a result's cases that can be found, as its author sealed it, with every grant known here."""
    store = CaseStore.of(home, verifier.roots)
    offered: list[SealedCase] = []
    for path in bundles:
        require_bundle(path)
        bundle = open_bundle(path, verifier)
        # An old result may need an old bundle, whose notices can only add to those known.
        with contextlib.suppress(RollbackError):
            store.follow(bundle, path)
        offered += bundle.cases
    for case in (*offered, *(kit.cases.values() if kit else ())):
        if case.case_id in records.cases:
            store.add(case)
    reader, found = store.reader(verifier), {}
    for case_id, record in records.cases.items():
        store.known_state.remember_notices(record.notices)
        record.learn(store.known_state.notices_on(record.seal))
        copies = store.find(case_id, reader, record.seal.signer)
        recipient = record.seal.predicate.recipient
        if copies:
            found[case_id] = max(copies, key=lambda case: case.seal.predicate.recipient == recipient)
    return found


def require_cases(records: Records, found: dict[str, SealedCase], bundles: Sequence[Path]) -> None:
    """Raise an error that names each of a result's cases that was not found."""

    def require(case_id: str) -> None:
        if case_id in found:
            return
        missing = f"The case {records.cases[case_id].name} ({case_id})"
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
