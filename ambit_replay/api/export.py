"""Writes a result and all that its replay needs to one file: the `export` command."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.api.replay import require_nothing_withheld
from ambit_replay.cases.verify import SealedCase
from ambit_replay.context import CommandContext
from ambit_replay.distribution.kit import is_kit
from ambit_replay.distribution.kit_writer import write_kit
from ambit_replay.distribution.open import find_cases, find_versions, open_source, require_cases
from ambit_replay.distribution.thin_downloads import lacks_packages
from ambit_replay.errors import InputError
from ambit_replay.options import Options
from ambit_replay.trust.policy import TrustPolicy

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MissingKeys:
    """The cases whose verdicts a reader of a kit cannot recheck. `reader` is None for anyone else."""

    reader: str | None
    cases: tuple[str, ...]


@dataclass(frozen=True)
class ExportReport:
    """What `export` wrote.

    `recheckers` can recheck every verdict; None means anyone. `discloses` are the kit's protected cases.
    `fetch_only` are the packages that their licences keep out of it, which a replay fetches by hash.
    """

    kit: Path
    size: int
    thin: bool
    recheckers: tuple[str, ...] | None
    discloses: tuple[str, ...]
    fetch_only: tuple[str, ...] = ()
    cannot_recheck: tuple[MissingKeys, ...] = ()


def export(
    result: PathLike,
    output: PathLike,
    *,
    bundles: Paths = (),
    thin: bool = False,
    options: Options | None = None,
) -> ExportReport:
    """Write a kit: one file with everything needed to replay a result.

    Args:
        result: A result folder or a kit.
        output: The file to write.
        bundles: Where to find the cases, if they are not in your store.
        thin: Leave out what can be downloaded again by its hash.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    output, bundles = Path(output), path_list(bundles)
    with CommandContext(options) as context:
        if output.exists() and not (output.is_file() and (is_kit(output) or not output.stat().st_size)):
            raise InputError(f"{output} already exists, and is not a kit.", "Name a new file.")
        verifier = context.keyring.verifier()
        source = open_source(Path(result), verifier, context.home)
        require_nothing_withheld(source.records)
        if not thin and lacks_packages(source.records):
            raise InputError(
                f"{result} is a thin kit, and lacks the packages that the mirrors served.",
                "Add --thin, or export the result itself.",
            )
        cases = find_cases(source.records, bundles, verifier, context.home, source.kit)
        require_cases(source.records, cases, bundles)
        _log.info("Writing the kit %s, with %d cases", output, len(cases))
        earlier = (version for case in source.records.cases.values() for version in case.versions()[:-1])
        replaced = list(find_versions(earlier, verifier, context.case_store()).values())
        fetch_only = write_kit(output, source.records, cases, replaced, context.runtime, thin=thin)
        closed = [case for case in cases.values() if case.status.key is None]
        lacking = _cases_lacked(closed, verifier.policy)
        return ExportReport(
            kit=output,
            size=output.stat().st_size,
            thin=thin,
            recheckers=tuple(reader for reader, names in lacking.items() if reader and not names)
            if closed
            else None,
            discloses=tuple(case.name for case in closed if case.seal.predicate.exposure == "protected"),
            fetch_only=tuple(fetch_only),
            cannot_recheck=tuple(MissingKeys(reader, names) for reader, names in lacking.items() if names),
        )


def _cases_lacked(closed: Sequence[SealedCase], policy: TrustPolicy) -> dict[str | None, tuple[str, ...]]:
    """Name the cases that each holder of a grant cannot open, and under None those that nobody else can."""
    holders = [{grant.predicate.to_signer for grant in case.grants if case.has_vault} for case in closed]
    readers = {
        f"{known.name} ({signer})" if (known := policy.status(signer)) else signer: signer
        for signer in set().union(*holders)
    }
    lacking: dict[str | None, tuple[str, ...]] = {
        reader: tuple(case.name for case, own in zip(closed, holders, strict=True) if signer not in own)
        for reader, signer in sorted(readers.items())
    }
    return lacking | {None: tuple(case.name for case in closed)}
