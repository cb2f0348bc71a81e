"""`retire`, `reveal`, `hold` and `custody`: an author's notices on their cases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from ambit_replay.api.arguments import PathLike
from ambit_replay.api.sealing import own_bundle, update_bundle
from ambit_replay.cases.amber import export_amber
from ambit_replay.cases.bundle import Bundle, open_bundle
from ambit_replay.cases.notices import require_fit_reason, unknown_leak_date
from ambit_replay.cases.sealed import SealedCase
from ambit_replay.cases.store import CaseStore
from ambit_replay.cases.vault import find_case_key
from ambit_replay.errors import InputError
from ambit_replay.formats.custody import Notice, alias
from ambit_replay.formats.digests import to_hex
from ambit_replay.formats.document import iso, now
from ambit_replay.options import Options
from ambit_replay.runs.sources import require_bundle
from ambit_replay.store.settings_files import unknown_name
from ambit_replay.trust.attestation import sign
from ambit_replay.workbench import Workbench

_SHORTEST_ID = 8


@dataclass(frozen=True)
class CaseCustody:
    """Times are UTC, in ISO 8601. `key` is there if it is public, and opens `vault` with stock age."""

    name: str
    case_id: str
    exposure: str
    standing: str
    retired_at: str | None
    leaked_at: str | None
    held: bool
    reasons: tuple[str, ...]
    key: str | None
    vault: Path | None


@dataclass(frozen=True)
class CustodyReport:
    """`index` is the digest of the bundle's signed index, and `version` its number."""

    bundle: Path
    index: str
    version: int
    cases: tuple[CaseCustody, ...]
    exported: tuple[Path, ...] = ()


def retire(
    bundle: PathLike,
    *,
    cases: Sequence[str] = (),
    all_cases: bool = False,
    leaked: datetime | Literal["unknown"] | None = None,
    reason: str = "",
    options: Options | None = None,
) -> CustodyReport:
    """Take cases out of Core results for good. Runs from `leaked` on are left to an adjudicator."""
    if isinstance(leaked, datetime) and (leaked.tzinfo is None or leaked.replace(microsecond=0) > now()):
        raise InputError(f"A leak's date must have a time zone, and be in the past: {leaked} is not so.")

    def notice_on(case: SealedCase, _bench: Workbench) -> Notice | None:
        since = unknown_leak_date(case) if leaked == "unknown" else leaked
        known = case.status.leaked_at
        if case.status.retired_at and (since is None or (known and known <= since)):
            return None
        since = since and since.replace(microsecond=0)
        return Notice(signed_at=now(), case_id=case.case_id, action="retire", reason=reason, leaked_at=since)

    return _give_notice(Path(bundle), cases, all_cases, reason, notice_on, options)


def reveal(
    bundle: PathLike,
    *,
    cases: Sequence[str] = (),
    all_cases: bool = False,
    reason: str = "",
    options: Options | None = None,
) -> CustodyReport:
    """Put cases' keys in their bundle, so that `publish` lets out all of them. This retires them."""

    def notice_on(case: SealedCase, bench: Workbench) -> Notice | None:
        if case.status.key:
            return None
        key = find_case_key(case, bench.identity())
        if key is None:
            raise InputError(
                f"You do not hold the key of the case {case.name}.",
                "Use the whole bundle, and the keys that sealed it.",
            )
        return Notice(
            signed_at=now(),
            case_id=case.case_id,
            action="reveal",
            reason=reason,
            key=key.reveal(),
            recipient=key.recipient,
        )

    return _give_notice(Path(bundle), cases, all_cases, reason, notice_on, options)


def hold(
    bundle: PathLike,
    *,
    cases: Sequence[str] = (),
    all_cases: bool = False,
    release: bool = False,
    reason: str = "",
    options: Options | None = None,
) -> CustodyReport:
    """Count every run of some cases as pending, until `release` or a ruling on that run."""

    def notice_on(case: SealedCase, _bench: Workbench) -> Notice | None:
        holds = case.status.holds
        if bool(holds) != release:
            return None
        action: Literal["release", "hold"] = "release" if release else "hold"
        return Notice(signed_at=now(), case_id=case.case_id, action=action, reason=reason, releases=holds)

    return _give_notice(Path(bundle), cases, all_cases, reason, notice_on, options)


def custody(
    bundle: PathLike,
    *,
    cases: Sequence[str] = (),
    amber: PathLike | None = None,
    spec: PathLike | None = None,
    protocol: PathLike | None = None,
    unknown_signer: bool = False,
    options: Options | None = None,
) -> CustodyReport:
    """Check a bundle's index against what this home has seen, and say where each case stands.

    With `amber`, also write there AMBER's manifests and summaries, which pin the files `spec` and `protocol`.
    """
    path = Path(bundle)
    require_bundle(path)
    with Workbench(options) as bench:
        opened, store = open_bundle(path, bench.verifier(unknown_signer=unknown_signer)), CaseStore.of(bench)
        store.follow(opened, path)
        chosen = list(map(store.up_to_date, _chosen(opened, path, cases, not cases, bench)))
        if amber is None:
            return _report(path, opened, chosen)
        if spec is None or protocol is None:
            raise InputError(
                "AMBER's documents pin its Core specification and its distribution protocol by digest.",
                "Name your copies of those two files with --spec and --protocol.",
            )
        written = export_amber(chosen, opened.index, Path(amber), Path(spec), Path(protocol), bench)
        return _report(path, opened, chosen, written)


def _give_notice(
    path: Path,
    names: Sequence[str],
    all_cases: bool,
    reason: str,
    notice_on: Callable[[SealedCase, Workbench], Notice | None],
    options: Options | None,
) -> CustodyReport:
    with Workbench(options) as bench, own_bundle(path, bench) as previous:
        store = CaseStore.of(bench)
        chosen = list(map(store.up_to_date, _chosen(previous, path, names, all_cases, bench)))
        require_fit_reason(reason, previous.cases)
        wanted = [notice for case in chosen if (notice := notice_on(case, bench))]
        signed = [sign(notice, bench.identity()) for notice in wanted]
        known = [notice for case in chosen for notice in case.notices]
        written = update_bundle(path, previous.cases, previous, bench, [*known, *signed])
        chosen = list(map(store.up_to_date, chosen))
        for case in chosen:
            store.ledger.remember_leaks(case)
        return _report(path, written, chosen)


def _chosen(
    bundle: Bundle, path: Path, names: Sequence[str], all_cases: bool, bench: Workbench
) -> list[SealedCase]:
    if names and all_cases:
        raise InputError("Both --case and --all were given.", "Give one of them.")
    if not names:
        if not all_cases and len(bundle.cases) > 1:
            raise InputError(
                f"{path} has {len(bundle.cases)} cases.", "Say which, with --case NAME or --all."
            )
        return list(bundle.cases)
    found = (_named(bundle, path, name, bench) for name in names)
    return list({case.case_id: case for case in found}.values())


def _named(bundle: Bundle, path: Path, name: str, bench: Workbench) -> SealedCase:
    """A case by its name, alias or id. One that has been superseded has only the last two."""

    def is_meant(case_id: str) -> bool:
        by_id = len(to_hex(name)) >= _SHORTEST_ID and to_hex(case_id).startswith(to_hex(name))
        return by_id or name == alias(case_id)

    found = [case for case in bundle.cases if case.name == name]
    found = found or [case for case in bundle.cases if is_meant(case.case_id)]
    if not found:
        store, earlier = CaseStore.of(bench), bundle.index.predicate.superseded
        reader = store.reader(bench.verifier(unknown_signer=True))
        for case_id in {entry.case_id for entry in earlier if is_meant(entry.case_id)}:
            found += store.find(case_id, reader, bundle.index.signer)[:1]
    if len(found) > 1:
        raise InputError(f"{name} could mean several cases of {path}.", "Give the whole case id.")
    if not found:
        raise InputError(f"{path}: {unknown_name('case', name, [case.name for case in bundle.cases])}")
    return found[0]


def _report(
    path: Path, bundle: Bundle, cases: Sequence[SealedCase], exported: Sequence[Path] = ()
) -> CustodyReport:
    index = bundle.index
    return CustodyReport(
        path, index.digest, index.predicate.sequence, tuple(map(_describe, cases)), tuple(exported)
    )


def _describe(case: SealedCase) -> CaseCustody:
    status, seal = case.status, case.seal.predicate
    notices = sorted(status.notices.values(), key=lambda notice: notice.signed_at)
    return CaseCustody(
        name=case.name,
        case_id=case.case_id,
        exposure=seal.exposure,
        standing=status.standing,
        retired_at=iso(status.retired_at) if status.retired_at else None,
        leaked_at=iso(status.leaked_at) if status.leaked_at else None,
        held=bool(status.holds),
        reasons=tuple(f"{notice.action}: {notice.reason}" for notice in notices if notice.reason),
        key=status.key,
        vault=case.blobs.path(seal.vault.digest) if case.has_vault else None,
    )
