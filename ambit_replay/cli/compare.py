"""The `compare` command: compares two candidates."""

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ambit_replay.cli import output, shared

if TYPE_CHECKING:
    from ambit_replay.api.compare import Comparison
    from ambit_replay.reports.compare import Pairing

app = typer.Typer()
_EXIT_CODES = {"regressed": 1, "undecided": 5}


class FailWhenChoice(enum.StrEnum):
    OBSERVED = "observed"
    CERTAIN = "certain"
    POSSIBLE = "possible"


@app.command()
def compare(
    first: Annotated[
        Path,
        typer.Argument(metavar="BEFORE", help="The result or kit with the earlier candidate, or with both."),
    ],
    second: Annotated[
        Path | None,
        typer.Argument(
            metavar="[AFTER]", help="The result or kit with the later candidate, if BEFORE does not have it."
        ),
    ] = None,
    more: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[MORE]...", help="Further results. The runs of all are then pooled."),
    ] = None,
    before: Annotated[
        str | None, typer.Option(metavar="NAME", help="The name of the candidate to use as the baseline.")
    ] = None,
    after: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The name of the candidate to compare with the baseline."),
    ] = None,
    common: Annotated[bool, typer.Option("--common", help="Leave out cases that only one side has.")] = False,
    margin: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Exit with 1 if the pass rate drops by more than this. 0.05 is five points."
        ),
    ] = None,
    fail_when: Annotated[
        FailWhenChoice,
        typer.Option(
            help="Which drop must exceed --margin: the measured one (observed), the smallest in its 95% "
            "interval (certain) or the largest (possible)."
        ),
    ] = FailWhenChoice.OBSERVED,
    public: shared.Public = False,
    trust: shared.Trust = None,
    unknown_signer: shared.UnknownSigner = False,
    as_json: shared.Json = False,
) -> None:
    """Compare two candidates or results, case by case."""
    from ambit_replay.api import compare as compare_api

    with shared.command_options(trust=trust) as options:
        found = compare_api.compare(
            first,
            second,
            more=more or (),
            before=before,
            after=after,
            common=common,
            margin=margin,
            fail_when=fail_when.value,
            public=public,
            unknown_signer=unknown_signer,
            options=options,
        )
    if as_json:
        output.json_object(found)
    else:
        _print_comparison(found)
    raise typer.Exit(_EXIT_CODES.get(found.gate or "", 0))


def _print_comparison(found: "Comparison") -> None:
    from ambit_replay.formats.budget import describe_budget
    from ambit_replay.formats.digests import short

    for word, arm in (("before", found.before), ("after", found.after)):
        output.line(f"{word:<7}{arm.name} ({short(arm.digest)}), with {describe_budget(arm.budget)}")
    if found.budgets_differ:
        output.line("The budgets differ, so they may explain a difference between the candidates.", "unsure")
    if not found.trusted:
        output.line("Intact, signer unknown: you have not trusted every signer.", "unsure")
    if found.left_out:
        output.line(f"Left out: {output.count(found.left_out, 'case')} that only one side has.", "unsure")
    for note in found.notes:
        output.line(note, "unsure")
    for pairing in found.standings:
        _print_pairing(pairing)
    if found.gate:
        verdicts = {
            "passed": ("No regression beyond the margin of {}.", "good"),
            "regressed": ("Regressed beyond the margin of {}.", "bad"),
            "undecided": ("Undecided at the margin of {}: trials are missing or too few.", "unsure"),
        }
        sentence, tone = verdicts[found.gate]
        output.line()
        output.line(sentence.format(found.margin), tone)


def _print_pairing(pairing: "Pairing") -> None:
    from ambit_replay.reports import tables

    output.line()
    output.line(f"{pairing.standing.capitalize()} cases ({pairing.paired} paired)", "strong")
    rows = [
        (word, *(side.counts[state] for state in tables.STATE_WORDS), tables.amount(side.cost.per_run))
        for word, side in (("before", pairing.before), ("after", pairing.after))
    ]
    output.table(("", *tables.STATE_WORDS.values(), "mean cost"), rows)
    output.line()
    if pairing.before.first_capability or pairing.after.first_capability:
        old, new = (side.first_capability or side.capability for side in (pairing.before, pairing.after))
        output.line(
            f"By the first verdicts, the earlier candidate passed {old.passed} of {old.trials} and the later "
            f"one {new.passed} of {new.trials}."
        )
    moved = f"{len(pairing.improved)} improved, {len(pairing.regressed)} regressed."
    if pairing.interval and pairing.difference is not None:
        change, low, high = (f"{100 * each:+.1f}" for each in (pairing.difference, *pairing.interval))
        output.line(f"{moved} The pass rate moved {change} points (95% interval {low} to {high}).")
        output.line(f"Sign test on {pairing.samples} samples: p = {pairing.p_value:.2g}.", "faint")
    else:
        output.line(f"{moved} With {output.count(pairing.samples, 'sample')} there is no rate or interval.")
    kinds = {"regressed": pairing.regressed, "improved": pairing.improved, "unpaired": pairing.unpaired}
    flips = [
        (
            kind,
            flip.case,
            *(
                f"{passed} of {trials}" if trials else "no trial"
                for passed, trials in (flip.before, flip.after)
            ),
        )
        for kind, own in kinds.items()
        for flip in own
    ]
    if flips:
        output.line()
        output.table(("", "case", "before", "after"), flips)
