"""Lists pending runs and signs a person's rulings: the `adjudicate` command."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import case_keys, find_cases, require_result_folder
from ambit_replay.errors import InputError
from ambit_replay.formats.digests import to_hex
from ambit_replay.formats.oracle import CriterionStatus, Findings
from ambit_replay.formats.plan import Slot
from ambit_replay.options import Options
from ambit_replay.results.findings import findings_on
from ambit_replay.results.folder import ResultFolder
from ambit_replay.results.records import Records
from ambit_replay.results.verify import require_closed, verify_records
from ambit_replay.runs.adjudication import Brief, Ruling, WaitingRun, add_ruling, brief_on, waiting_runs
from ambit_replay.runs.verdicts import close_plan
from ambit_replay.store.files import locked_folder

_SHORTEST_RUN = 4


@dataclass(frozen=True)
class AdjudicationReport:
    """What `adjudicate` found.

    `waiting` are the runs still pending. `brief` is on the run that was named, after any ruling.
    """

    result: Path
    waiting: tuple[WaitingRun, ...]
    brief: Brief | None = None
    ruling: Ruling | None = None


def adjudicate(
    result: PathLike,
    run: str | None = None,
    *,
    ruling: Ruling | None = None,
    reason: str = "",
    met: Sequence[str] = (),
    missed: Sequence[str] = (),
    bundles: Paths = (),
    options: Options | None = None,
) -> AdjudicationReport:
    """List a result's pending runs, show one without naming its candidate, or rule on it.

    Args:
        result: A result folder.
        run: The run's id, from the list. Without it, the pending runs are listed.
        ruling: Your decision. Without it, the run is only shown.
        reason: Why you ruled that way. It is encrypted with the case key.
        met: The criteria that you find satisfied.
        missed: The criteria that you find not satisfied.
        bundles: Where to find the cases, if they are not in your store.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    path = Path(result)
    require_result_folder(path)
    _require_whole_request(run, ruling, reason, met, missed)
    with CommandContext(options) as context, locked_folder(path) if ruling else contextlib.nullcontext():
        verifier = context.keyring.verifier()
        records = verify_records(ResultFolder(path), verifier)
        require_closed(records)
        cases = find_cases(records, path_list(bundles), verifier, context.home)
        if run is None:
            return AdjudicationReport(path, tuple(waiting_runs(records)))
        slot = _slot_of(run, records)
        key = case_keys(records, cases, context.keyring).get(slot.case_id)
        if ruling:
            earlier = _findings_to_rule_on(slot, records, findings_on(slot, records, key), context)
            decided: dict[str, CriterionStatus] = dict.fromkeys(met, "met")
            decided.update(dict.fromkeys(missed, "missed"))
            add_ruling(slot, records, ruling, reason, decided, earlier, context.keyring.identity())
            close_plan(records, context.keyring.identity())
        brief = brief_on(slot, records, cases.get(slot.case_id), findings_on(slot, records, key))
        return AdjudicationReport(path, tuple(waiting_runs(records)), brief, ruling)


def _require_whole_request(
    run: str | None, ruling: Ruling | None, reason: str, met: Sequence[str], missed: Sequence[str]
) -> None:
    if ruling is None:
        if reason or met or missed:
            raise InputError("--reason, --met and --missed need a ruling.", "Add --rule.")
    elif ruling not in get_args(Ruling):
        raise InputError(f"{ruling} is not a ruling.", f"Give one of {', '.join(get_args(Ruling))}.")
    elif run is None or not reason.strip():
        raise InputError("A ruling needs a run and a reason.", "Name the run, and add --reason TEXT.")
    elif both := set(met) & set(missed):
        raise InputError(f"{min(both)} cannot be both met and missed.")


def _slot_of(run: str, records: Records) -> Slot:
    start = to_hex(run.lower())
    attempts = records.attempts
    found = [slot for slot in attempts if to_hex(attempts.digests(slot)[-1]).startswith(start)]
    if len(found) != 1 or len(start) < _SHORTEST_RUN:
        raise InputError(
            f"{run} does not name one run of {records.folder.path}.",
            f"`ambit-replay adjudicate {records.folder.path}` lists the pending runs.",
        )
    return found[0]


def _findings_to_rule_on(
    slot: Slot, records: Records, findings: Findings | None, context: CommandContext
) -> Findings:
    case = records.cases[slot.case_id]
    if not case.may_adjudicate(context.keyring.identity().signer):
        named = ", ".join(case.seal.predicate.profile.adjudicators or (case.seal.signer,))
        raise InputError(f"You are not an adjudicator of the case {case.name}.", f"It names {named}.")
    if records.verdict(slot) is None:
        raise InputError(
            "That run has not been judged yet, so there is no verdict to rule on.",
            "Have it judged with `ambit-replay judge`.",
        )
    if slot.case_id in records.withheld.findings:
        raise InputError(f"The findings on {case.name} are withheld.", "Ask for the whole result.")
    if findings is None:
        raise InputError(
            f"You do not hold the key of the case {case.name}, so you cannot read what you would rule on.",
            "Have its author run `ambit-replay grant BUNDLE --to FILE`, and name that bundle with --bundle.",
        )
    return findings
