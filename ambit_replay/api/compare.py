"""Compares two candidates case by case: the `compare` command."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.api.report import open_for_report
from ambit_replay.context import CommandContext
from ambit_replay.errors import InputError
from ambit_replay.formats.custody import Standing
from ambit_replay.options import Options
from ambit_replay.reports.collect import gather
from ambit_replay.reports.compare import FailWhen, Gate, Pairing, aliased, choose_sides, pair, shared_cases
from ambit_replay.reports.model import Arm, ReportData
from ambit_replay.reports.public_view import closed_cases
from ambit_replay.reports.tables import later_changes
from ambit_replay.results.summary import listed


@dataclass(frozen=True)
class Comparison:
    """How two candidates compare.

    `left_out` counts the cases that only one side has. `gate` is the worst gate among `standings`, which has
    an entry for each category of case.
    """

    before: Arm
    after: Arm
    budgets_differ: bool
    standings: tuple[Pairing, ...]
    left_out: int
    margin: float | None
    gate: Gate | None
    trusted: bool
    # What was added or amended after the first runs, and any versions of cases that are left out.
    notes: tuple[str, ...] = ()


def compare(
    first: PathLike,
    second: PathLike | None = None,
    *,
    more: Paths = (),
    before: str | None = None,
    after: str | None = None,
    common: bool = False,
    margin: float | None = None,
    fail_when: FailWhen = "observed",
    public: bool = False,
    unknown_signer: bool = False,
    options: Options | None = None,
) -> Comparison:
    """Compare two candidates case by case.

    Args:
        first: A result or a kit.
        second: Another, unless `first` has both candidates.
        more: Further results. All are then pooled, as in `report`, and each candidate has its runs from all.
        before: The earlier candidate's name or digest, if there is a choice.
        after: The later candidate's name or digest, if there is a choice.
        common: Leave out cases that only one candidate ran. Otherwise they are an error.
        margin: The drop in pass rate to tolerate, such as 0.05.
        fail_when: What must exceed the margin: the measured drop ("observed"), its whole interval ("certain")
            or any part of its interval ("possible").
        public: Refer to protected cases by their aliases.
        unknown_signer: Check everything except who signed.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    if margin is not None and not 0 <= margin < 1:
        raise InputError(f"The margin {margin} is not from 0 up to 1.", "Write five points as 0.05.")
    if fail_when not in get_args(FailWhen) or (margin is None and fail_when != "observed"):
        raise InputError("--fail-when is observed, certain or possible, and needs a --margin.")
    with CommandContext(options) as context:
        opened = [
            open_for_report(Path(path), context, unknown_signer)
            for path in (first, second, *path_list(more))
            if path is not None
        ]
        groups = [opened] if len(opened) > 2 else [[each] for each in opened]
        studies = [gather(group) for group in groups]
        notes = _notes([gather(group, public=True) for group in groups] if public else studies)
        old, new = choose_sides(studies, before, after)
        if public:
            old, new = (aliased(side, closed_cases(opened)) for side in (old, new))
    if old.arms == new.arms and old.results[0].digest == new.results[0].digest:
        raise InputError(
            "Both sides are the same runs.", "Name two results, or two candidates with --before and --after."
        )
    cases = shared_cases(old, new, common=common)
    by_standing = ([case for case in cases if case.standing == standing] for standing in get_args(Standing))
    standings = tuple(pair(old, new, group, margin, fail_when) for group in by_standing if group)
    order: tuple[Gate, ...] = ("regressed", "undecided", "passed")
    return Comparison(
        before=old.arms[0],
        after=new.arms[0],
        budgets_differ=old.arms[0].budget != new.arms[0].budget,
        standings=standings,
        left_out=len(old.cases) + len(new.cases) - 2 * len(cases),
        margin=margin,
        gate=next((gate for gate in order if any(each.gate == gate for each in standings)), None),
        trusted=all(party.trusted for each in opened for party in each.signers),
        notes=notes,
    )


def _notes(studies: Sequence[ReportData]) -> tuple[str, ...]:
    notes = later_changes(list({each.digest: each for study in studies for each in study.results}.values()))
    if older := [name for study in studies for name in study.older_versions]:
        notes.append(
            f"A case counts once, so runs on superseded versions of these are left out: {listed(older)}."
        )
    return tuple(notes)
