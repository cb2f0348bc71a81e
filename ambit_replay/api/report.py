"""Summarises results as tables, a page or an export: the `report` command."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import case_keys, find_cases, open_source
from ambit_replay.errors import InputError
from ambit_replay.options import Options
from ambit_replay.reports.collect import find_arms, gather, narrowed
from ambit_replay.reports.exports import inspect_log
from ambit_replay.reports.exports import text as exports
from ambit_replay.reports.headline import Headline, headlines
from ambit_replay.reports.model import ReportData, SignedResult, Standings
from ambit_replay.reports.page import to_page
from ambit_replay.reports.public_view import OpenResult
from ambit_replay.results.folder import ResultFolder
from ambit_replay.store.files import write_atomically

_SUFFIXES = {
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".xml": "junit",
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".intoto.json": "in-toto",
    ".eval": "inspect",
    ".json": "json",
}


@dataclass(frozen=True)
class Report:
    """A summary of some results.

    `protected` counts the cases whose protected content it holds; `withheld`, those it leaves out.
    """

    output: Path | None
    format: str | None
    results: tuple[SignedResult, ...]
    standings: tuple[Standings, ...]
    protected: int
    withheld: int
    notes: tuple[str, ...]
    headlines: tuple[Headline, ...] = ()


def report(
    results: Paths,
    output: PathLike | None = None,
    *,
    format: str | None = None,  # noqa: A002
    public: bool = False,
    with_outputs: bool = False,
    candidates: Sequence[str] = (),
    k: int | None = None,
    replays: Paths = (),
    bundles: Paths = (),
    unknown_signer: bool = False,
    options: Options | None = None,
) -> Report:
    """Verify results and summarise them, optionally as a web page or an export.

    Args:
        results: Result folders or kits.
        output: The file to write. Its suffix chooses the format.
        format: The format's name, if the suffix does not give it.
        public: Withhold protected content, as `publish` does.
        with_outputs: With `public`, keep the candidates' answers to hidden-oracle cases.
        candidates: The names of the candidates to include. By default, all.
        k: The k of pass@k and pass^k. By default, the number of repeats.
        replays: Folders of other people's replays of the result.
        bundles: Where to find the cases, if they are not in your store.
        unknown_signer: Check everything except who signed.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    paths, target = path_list(results), None if output is None else Path(output)
    chosen, beside = _format_for(target, format, paths), path_list(replays)
    if not paths:
        raise InputError("There is no result to report on.", "Name the folder that `run -o` wrote.")
    if beside and len(paths) > 1:
        raise InputError(
            "--replay can be used with only one result.", "Put each replay in its result with `publish`."
        )
    if with_outputs and not public:
        raise InputError("--with-outputs needs --public.", "Give --public too, or neither.")
    if k is not None and k < 1:
        raise InputError(f"k is {k}, and must be at least 1.")
    with CommandContext(options) as context:
        opened = [
            open_for_report(path, context, unknown_signer, path_list(bundles), beside) for path in paths
        ]
        report_data = gather(opened, public=public, outputs=with_outputs, k=k)
        if candidates:
            report_data = narrowed(
                report_data, [arm for name in candidates for arm in find_arms(report_data, name)]
            )
        made = Report(
            target,
            chosen,
            report_data.results,
            report_data.standings,
            report_data.protected,
            report_data.withheld,
            report_data.notes,
            headlines(report_data),
        )
        if target and chosen:
            write_atomically(
                target, _written(report_data, made, chosen, target), private=report_data.protected > 0
            )
        return made


def _format_for(target: Path | None, named: str | None, results: Sequence[Path]) -> str | None:
    formats = ", ".join(dict.fromkeys(_SUFFIXES.values()))
    if named is not None and named not in _SUFFIXES.values():
        raise InputError(f"There is no format {named}.", f"Choose from: {formats}.")
    if target is None:
        if named:
            raise InputError("--format says what to write to a file.", "Name the file with -o.")
        return None
    if target.is_dir():
        raise InputError(f"{target} is a folder.", "Name a file, such as report.html.")
    place = target.resolve()
    for source in map(Path.resolve, results):
        if place == source or (
            ResultFolder.is_at(source)
            and source in place.parents
            and (place.parent != source or place.name.endswith(".json"))
        ):
            raise InputError(f"Writing {target} could damage the result {source}.", "Name a file outside it.")
    found = named or next(
        (each for suffix, each in _SUFFIXES.items() if target.name.lower().endswith(suffix)), None
    )
    if found is None:
        raise InputError(
            f"The name {target.name} does not say which format to write.",
            f"End it in one of {', '.join(_SUFFIXES)}, or give --format: {formats}.",
        )
    if found == "inspect" and target.suffix not in (".eval", ".json"):
        raise InputError(f"Inspect would not open a log named {target.name}.", "End it in .eval or .json.")
    return found


def _written(report_data: ReportData, made: Report, chosen: str, target: Path) -> bytes:
    if chosen == "json":
        report_fields = asdict(made)
        del report_fields["output"], report_fields["format"]
        return json.dumps(report_fields, indent=2).encode() + b"\n"
    writers: Mapping[str, Callable[[ReportData], bytes]] = {
        "html": to_page,
        "markdown": exports.to_markdown,
        "junit": exports.to_junit,
        "csv": exports.to_csv,
        "jsonl": exports.to_json_lines,
        "in-toto": exports.to_in_toto,
        "inspect": inspect_log.to_inspect_archive
        if target.suffix == ".eval"
        else inspect_log.to_inspect_json,
    }
    return writers[chosen](report_data)


def open_for_report(
    path: Path,
    context: CommandContext,
    unknown_signer: bool,
    bundles: Sequence[Path] = (),
    replays: Sequence[Path] = (),
) -> OpenResult:
    """Verify a result, and find those of its cases and keys that the user has."""
    verifier = context.keyring.verifier(unknown_signer=unknown_signer)
    source = open_source(path, verifier, context.home, replays=replays)
    signers = verifier.parties()
    cases = find_cases(source.records, bundles, verifier, context.home, source.kit)
    return OpenResult(source.verified, signers, cases, case_keys(source.records, cases, context.keyring))
