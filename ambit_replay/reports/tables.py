"""Puts a report into words and tables, the same for the terminal, Markdown and the page."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ambit_replay.formats.digests import short
from ambit_replay.formats.states import State
from ambit_replay.reports.intervals import samples_for_margin
from ambit_replay.reports.model import Arm, ReplayNote, SignedResult, Standings
from ambit_replay.reports.statistics import MIN_SAMPLES, CandidateSummary, Rate

STATE_WORDS: Mapping[State, str] = {
    State.SUCCESS: "passed",
    State.FAILURE: "failed",
    State.VIOLATION: "violation",
    State.INFRASTRUCTURE: "infrastructure",
    State.PENDING: "pending",
    State.UNSUPPORTED: "unsupported",
}
# Controls, the marks that reorder text, and what neither XML nor UTF-8 can hold.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Table:
    title: str
    headings: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


def visible(text: str) -> str:
    """Return text with its control characters made visible."""
    return _INVISIBLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def counted(number: int, noun: str) -> str:
    """Write a number with its noun, such as "1 run" or "2 runs"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def percent(share: float) -> str:
    """Write a share as a percentage.

    Rounding never turns "nearly all" into all, nor "a few" into none.
    """
    shown = f"{share:.0%}"
    return "<1%" if shown == "0%" and share > 0 else ">99%" if shown == "100%" and share < 1 else shown


def describe_rate(rate: Rate, otherwise: str = "too few cases") -> str:
    if rate.value is None or rate.interval is None:
        return otherwise
    return f"{percent(rate.value)} ({percent(rate.interval.low)} to {percent(rate.interval.high)})"


def amount(value: float | None, otherwise: str = "unknown") -> str:
    return otherwise if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def arm_title(arm: Arm) -> str:
    return f"{arm.label} [baseline]" if arm.did_nothing else arm.label


def group_title(group: Standings) -> str:
    return f"{group.standing.capitalize()} cases"


def group_tables(group: Standings) -> tuple[Table, ...]:
    amended = any(each.summary.first_capability for each in group.candidates)
    rows = [(arm_title(each.candidate), _cells(each.summary, amended=amended)) for each in group.candidates]
    return tuple(
        Table(title, ("candidate", *columns), tuple((name, *cells[title].values()) for name, cells in rows))
        for title, columns in rows[0][1].items()
    )


def _cells(summary: CandidateSummary, *, amended: bool) -> dict[str, dict[str, str]]:
    able, cost, steady, k = summary.capability, summary.cost, summary.reliability, summary.k
    first = summary.first_capability or able
    first_rate = f", {describe_rate(first.rate)}" if first.rate.interval else ""
    ever, always = (
        f"{each} of {able.cases_with_k} cases"
        for each in (able.cases_ever_passed, steady.cases_always_passed)
    )
    return {
        "States": {word: str(summary.counts[state]) for state, word in STATE_WORDS.items()}
        | {"planned": str(summary.planned)},
        "Capability": {
            "trials passed": f"{able.passed} of {able.trials}",
            "samples": str(able.rate.samples),
            "pass rate": describe_rate(able.rate),
        }
        | ({f"pass@{k}": describe_rate(able.pass_at_k, ever)} if k > 1 else {})
        | ({"by first verdicts": f"{first.passed} of {first.trials}{first_rate}"} if amended else {}),
        "Reliability": ({f"pass^{k}": describe_rate(steady.pass_all_k, always)} if k > 1 else {})
        | {
            "cases with mixed outcomes": str(steady.unsteady_cases)
            if able.trials > able.cases
            else "not repeated",
            "crashed": str(steady.crashed),
            "over budget": str(steady.over_budget),
            "infrastructure failures": str(steady.rig_faults),
        },
        "Risk": {
            "violations": f"{summary.risk.violations} of {able.trials}",
            "violation rate": describe_rate(summary.risk.rate),
        },
        "Cost": {
            "mean cost": amount(cost.per_run),
            "mean tokens": amount(cost.tokens_per_run),
            "median seconds": amount(cost.median_seconds, "no trials"),
            "p95 seconds": amount(cost.p95_seconds, "too few"),
        },
    }


def group_notes(group: Standings) -> Iterator[str]:
    summaries = [each.summary for each in group.candidates]
    if any(each.capability.rate.value is not None for each in summaries):
        yield (
            "Brackets are 95% intervals. A sample is a case, or one independent item of a case that has "
            "several. Repeats are not extra samples."
        )
    if any(each.capability.rate.value is None for each in summaries):
        yield (
            f"Fewer than {MIN_SAMPLES} samples give counts, not a rate. "
            f"About {samples_for_margin(0.1)} give a rate to within 10 points."
        )
    if any(each.capability.cases < group.cases for each in summaries):
        yield "Not every candidate has a trial on every case, so these figures cover different cases."
    for each in group.candidates:
        if failed := each.summary.failed_with_set_aside:
            yield (
                f"In {counted(failed, 'failed run')} of {each.candidate.label}, changes were set aside "
                "before the oracle ran. `show` lists them."
            )
    if group.k > 1 and any(each.capability.cases_with_k < each.capability.cases for each in summaries):
        yield f"pass@{group.k} and pass^{group.k} leave out the cases with fewer than {group.k} trials."


def describe_replay(replay: ReplayNote) -> str:
    part = f"{replay.replayed} of {counted(replay.replayable, 'run')}"
    tape = "" if replay.tape == "none" else f", tape {replay.tape}"
    independence = "independent" if replay.independent else "not independent"
    found = f"{replay.outcome} on {part}, verdicts {replay.verdicts}{tape}; {independence}"
    return f"{found}; endorses {replay.endorsed} of {replay.replayable}"


def provenance(results: Sequence[SignedResult]) -> Iterator[tuple[str, list[str]]]:
    """For each result, a heading, and who signed and replayed it."""
    for result in results:
        lines = [
            f"{', '.join(party.roles)}: {f'{party.name}, ' if party.name else ''}{party.signer}"
            + ("" if party.trusted else " (not trusted)")
            for party in result.signers
        ]
        for each in result.replays:
            lines.append(f"replayed by {each.signer}: {describe_replay(each)}")
            lines += [f"not endorsed: {run}" for run in each.not_endorsed]
        yield (
            f"Result {result.digest}, signed {result.signed_at}",
            lines if result.replays else [*lines, "not replayed"],
        )


def later_changes(results: Sequence[SignedResult]) -> list[str]:
    """Say what was added to some results, or corrected in them, after their first runs."""
    return [
        f"Result {short(result.digest)}: {change}" if len(results) > 1 else change
        for result in results
        for change in result.later_changes
    ]


def disclosure_note(protected: int, withheld: int) -> str | None:
    """Say whether a report holds protected content or withholds it."""
    if protected:
        return f"This holds protected content of {counted(protected, 'case')}. To share it, use --public."
    return f"Public form: protected content of {counted(withheld, 'case')} is withheld." if withheld else None
