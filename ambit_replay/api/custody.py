"""Reports the status of each case in a bundle: the `custody` command."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike
from ambit_replay.cases.bundle import Bundle, open_bundle
from ambit_replay.cases.custody.amber import export_amber
from ambit_replay.cases.verify import SealedCase
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import require_bundle
from ambit_replay.errors import InputError, try_each
from ambit_replay.formats.custody import alias
from ambit_replay.formats.digests import to_hex
from ambit_replay.formats.document import iso
from ambit_replay.options import Options
from ambit_replay.store.config_files import unknown_name

_SHORTEST_ID = 8


@dataclass(frozen=True)
class CaseCustody:
    """One case's status.

    Times are UTC, in ISO 8601. `key` is there if it is public, and opens `vault` with stock age.
    """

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
    """The status of a bundle's cases.

    `index` is the digest of the bundle's signed index, and `version` its number.
    """

    bundle: Path
    index: str
    version: int
    cases: tuple[CaseCustody, ...]
    exported: tuple[Path, ...] = ()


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
    """Report each case's status, after checking the bundle for a rollback or a fork.

    Args:
        bundle: The bundle's folder.
        cases: Names, aliases or ids of the cases. By default, all.
        amber: A folder in which to write AMBER's manifests and summaries.
        spec: With `amber`, your copy of AMBER's Core specification.
        protocol: With `amber`, your copy of its distribution protocol.
        unknown_signer: Check everything except who signed.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    path = Path(bundle)
    require_bundle(path)
    with CommandContext(options) as context:
        opened, store = (
            open_bundle(path, context.keyring.verifier(unknown_signer=unknown_signer)),
            context.case_store(),
        )
        store.follow(opened, path)
        chosen = list(map(store.up_to_date, chosen_cases(opened, path, cases, not cases, context)))
        if amber is None:
            return custody_report(path, opened, chosen)
        if spec is None or protocol is None:
            raise InputError(
                "AMBER's documents pin its Core specification and its distribution protocol by digest.",
                "Name your copies of those two files with --spec and --protocol.",
            )
        written = export_amber(
            chosen,
            opened.index,
            Path(amber),
            Path(spec),
            Path(protocol),
            context.keyring,
            context.home,
            context.say,
        )
        return custody_report(path, opened, chosen, written)


def chosen_cases(
    bundle: Bundle, path: Path, names: Sequence[str], all_cases: bool, context: CommandContext
) -> list[SealedCase]:
    """Return the cases of a bundle that --case or --all selects."""
    if names and all_cases:
        raise InputError("Both --case and --all were given.", "Give one of them.")
    if not names:
        if not all_cases and len(bundle.cases) > 1:
            raise InputError(
                f"{path} has {len(bundle.cases)} cases.", "Say which, with --case NAME or --all."
            )
        return list(bundle.cases)
    found = try_each(names, lambda name: _named(bundle, path, name, context))
    return list({case.case_id: case for case in found}.values())


def _named(bundle: Bundle, path: Path, name: str, context: CommandContext) -> SealedCase:
    """Find a case by its name, alias or id. A superseded case has only the last two."""

    def is_meant(case_id: str) -> bool:
        by_id = len(to_hex(name)) >= _SHORTEST_ID and to_hex(case_id).startswith(to_hex(name))
        return by_id or name == alias(case_id)

    found = [case for case in bundle.cases if case.name == name]
    found = found or [case for case in bundle.cases if is_meant(case.case_id)]
    if not found:
        store, earlier = context.case_store(), bundle.index.predicate.superseded
        reader = store.reader(context.keyring.verifier(unknown_signer=True))
        for case_id in {entry.case_id for entry in earlier if is_meant(entry.case_id)}:
            found += store.find(case_id, reader, bundle.index.signer)[:1]
    if len(found) > 1:
        raise InputError(f"{name} could mean several cases of {path}.", "Give the whole case id.")
    if not found:
        raise InputError(f"{path}: {unknown_name('case', name, [case.name for case in bundle.cases])}")
    return found[0]


def custody_report(
    path: Path, bundle: Bundle, cases: Sequence[SealedCase], exported: Sequence[Path] = ()
) -> CustodyReport:
    """Describe the status of some of a bundle's cases."""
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
