"""The `verify` command: checks signed files offline."""

import enum
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ambit_replay
from ambit_replay.cli import output, shared
from ambit_replay.cli.signers import print_signers, print_witness

if TYPE_CHECKING:
    from ambit_replay.api.verify import ReplaySummary, Verification
    from ambit_replay.trust.time_evidence import TimeEvidence

app = typer.Typer()
_MAX_LISTED = 20


class KindChoice(enum.StrEnum):
    BUNDLE = "bundle"
    RESULT = "result"
    KIT = "kit"
    REPLAY = "replay"


@app.command()
def verify(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="The bundle, result, replay, kit or claim to check.")
    ],
    trust: shared.Trust = None,
    unknown_signer: shared.UnknownSigner = False,
    replays: Annotated[
        list[Path] | None,
        typer.Option(
            "--replay", metavar="DIR", help="Also check someone's replay of this result. May be repeated."
        ),
    ] = None,
    expect: Annotated[KindChoice | None, typer.Option(help="Fail unless PATH is of this kind.")] = None,
    as_json: shared.Json = False,
) -> None:
    """Check a bundle, a result, a kit or a claim, offline, and say what that does and does not prove."""
    from ambit_replay.distribution.open import is_claim

    with shared.command_options(trust=trust) as options:
        if expect is None and is_claim(path):
            from ambit_replay.cli.claim import show_check

            checked = ambit_replay.check_claim(
                path, replays=replays or (), unknown_signer=unknown_signer, options=options
            )
            show_check(checked, as_json=as_json)
            return
        found = ambit_replay.verify(
            path,
            replays=replays or (),
            expect=expect.value if expect else None,
            unknown_signer=unknown_signer,
            options=options,
        )
    answer = "verified" if found.trusted else "intact, signer unknown"
    if as_json:
        output.json_object(found, answer=answer)
        return
    output.line(
        f"The {found.kind} at {path} is {answer}: nothing has changed since it was signed.",
        "good" if found.trusted else "unsure",
    )
    print_signers(found.signers)
    for overlap in found.overlaps:
        who, roles = overlap.name or overlap.signers[0], " and ".join(overlap.roles)
        output.line(f"One party, {who}, is {roles}, so those roles do not check each other.", "unsure")
    _print_contents(found)
    _print_times(found.times)
    _print_list("Withheld from this copy:", found.withheld)
    _print_list("This does not prove:", found.does_not_prove)


def _print_contents(found: "Verification") -> None:
    cases = [f"{case.name} ({case.standing}, {case.exposure}) {case.case_id}" for case in found.cases]
    _print_list(f"{output.count(len(cases), 'case')}:", cases)
    if found.counts:
        counts = ", ".join(f"{number} {state}" for state, number in found.counts.items() if number)
        seen = found.witness.summary if found.witness else None
        is_later = (
            found.earlier_plans or found.restarts or (seen and (seen.plan_number > 1 or seen.unexplained))
        )
        caveat = ", but it is not a first try" if is_later else ""
        output.line(f"Every planned run is accounted for{caveat}: {counts}.")
        _print_earlier_tries(found)
        _print_later_changes(found)
    if found.witness:
        print_witness(found.witness)
    if found.budget:
        from ambit_replay.formats.budget import describe_budget

        changed = describe_budget(found.budget)
        output.line(f"Its plan replaces the cases' own budgets: {changed}.", "unsure")
    for replay in found.replays:
        output.line(_describe_replay(replay, of_another=found.kind == "replay"))
        _print_list("Not endorsed:", replay.not_endorsed)


def _print_earlier_tries(found: "Verification") -> None:
    if plans := found.earlier_plans:
        runs, failures = sum(each.runs for each in plans), sum(each.failures for each in plans)
        output.line(
            f"Its runner had already made {output.count(runs, 'run')} of these candidates on these cases, in "
            f"{output.count(len(plans), 'earlier plan')}, and {failures} had failed. "
            "They are not counted here.",
            "unsure",
        )
    if found.restarts:
        output.line(
            f"Runs were interrupted and started again {output.count(found.restarts, 'time')}.", "unsure"
        )


def _print_later_changes(found: "Verification") -> None:
    for change in found.later_changes:
        output.line(change, "unsure")
    if found.first_counts:
        counts = ", ".join(f"{number} {state}" for state, number in found.first_counts.items() if number)
        output.line(f"By the first verdicts: {counts}.", "unsure")


def _print_times(times: Sequence["TimeEvidence"]) -> None:
    if any(each.existed_by or each.unpinned_timestamps for each in times):
        _print_list("Evidence of time:", [f"{each.of} {_describe_time(each)}" for each in times])
    else:
        output.line("Nothing here has a timestamp or a log entry: each time is its signer's own word.")


def _describe_time(evidence: "TimeEvidence") -> str:
    if not evidence.existed_by:
        unpinned = "; its timestamp is from no authority that you have pinned"
        word = f"has only its signer's word for {evidence.claimed}"
        return word + unpinned if evidence.unpinned_timestamps else word
    words = {"timestamp": "an RFC 3161 timestamp", "log entry": "a transparency log entry"}
    holder = f"is named by {evidence.through}, which has" if evidence.through else "has"
    kinds = " and ".join(words[kind] for kind in evidence.kinds)
    return f"{holder} {kinds}, so it existed by {evidence.existed_by} (root: {evidence.root})"


def _describe_replay(replay: "ReplaySummary", *, of_another: bool) -> str:
    found = f"{replay.outcome}, verdicts {replay.verdicts}, {replay.replayed} of {replay.replayable} runs"
    found += "" if replay.tape == "none" else f", tape {replay.tape}"
    stance = f"It endorses {replay.endorsed} of {output.count(replay.replayable, 'run')}"
    if of_another:
        return f"It replays the result {replay.result}: {found}. {stance}."
    independence = "An independent replay" if replay.independent else "A replay, not independent,"
    return f"{independence} by {replay.signer}: {found}. {stance}."


def _print_list(heading: str, items: Sequence[str]) -> None:
    if items:
        output.line(heading)
    for item in items[:_MAX_LISTED]:
        output.line(f"  - {item}")
    if len(items) > _MAX_LISTED:
        output.line(f"  and {len(items) - _MAX_LISTED} more, which --json lists")
