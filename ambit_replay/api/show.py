"""Gives the details of one run: the `show` command."""

from dataclasses import dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike, Paths, path_list
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import case_keys, find_cases, open_source
from ambit_replay.errors import InputError
from ambit_replay.formats.plan import Slot
from ambit_replay.options import Options
from ambit_replay.reports.transcript.run import RunDetail, detail_run
from ambit_replay.results.records import Records
from ambit_replay.trust.verifier import Party

_LONGEST_TEXT = 4000
_MAX_CHOICES = 20


@dataclass(frozen=True)
class ShowReport:
    """One run's details, and who signed its result."""

    run: RunDetail
    signers: tuple[Party, ...]


def show(
    result: PathLike,
    *,
    case: str | None = None,
    candidate: str | None = None,
    repeat: int | None = None,
    attempt: int | None = None,
    full: bool = True,
    bundles: Paths = (),
    unknown_signer: bool = False,
    options: Options | None = None,
) -> ShowReport:
    """Verify a result and return the details of one run.

    Args:
        result: A result folder, a replay or a kit.
        case: The case's name, if there are several.
        candidate: The candidate's name, if there are several.
        repeat: Which repeat, counting from 1, if there are several.
        attempt: Which attempt, counting from 1. By default, the last.
        full: Whether to keep long texts whole.
        bundles: Where to find the cases, if they are not in your store.
        unknown_signer: Check everything except who signed.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    with CommandContext(options) as context:
        verifier = context.keyring.verifier(unknown_signer=unknown_signer)
        source = open_source(Path(result), verifier, context.home, may_be_replay=True)
        records, signers = source.records, verifier.parties()
        slot = _chosen(records, case, candidate, repeat)
        attempts = len(records.attempts.get(slot, ()))
        if attempt is not None and not 1 <= attempt <= attempts:
            raise InputError(f"{records.describe(slot)} has no attempt {attempt}: it has {attempts}.")
        cases = find_cases(records, path_list(bundles), verifier, context.home, source.kit)
        key = case_keys(records, cases, context.keyring).get(slot.case_id)
        longest = None if full else _LONGEST_TEXT
        return ShowReport(detail_run(records, slot, cases.get(slot.case_id), key, attempt, longest), signers)


def _chosen(records: Records, case: str | None, candidate: str | None, repeat: int | None) -> Slot:
    """Find the one run that the options select. Cases and candidates go by name or digest."""
    slots = [slot for slot, _ in records.slots()]
    picks = {"--case": case, "--candidate": candidate, "--repeat": None if repeat is None else str(repeat)}

    def names(slot: Slot) -> dict[str, tuple[str, ...]]:
        record = records.cases[slot.case_id]
        return {
            "--case": (record.name, slot.case_id, record.case_id),
            "--candidate": (records.candidate(slot).name, slot.candidate),
            "--repeat": (str(slot.repeat),),
        }

    for flag, wanted in picks.items():
        matching = [slot for slot in slots if wanted is None or wanted in names(slot)[flag]]
        if not matching:
            choices = _listed([names(slot)[flag][0] for slot in slots])
            raise InputError(f"No run matches {flag} {wanted}.", f"Choose from: {choices}.")
        slots = matching
    if len(slots) == 1:
        return slots[0]
    open_choices = []
    for flag in picks:
        options = list(dict.fromkeys(names(slot)[flag] for slot in slots))
        share_names = len({option[0] for option in options}) < len(options)
        if len(options) > 1:
            open_choices.append(f"{flag} ({_listed([each[-1 if share_names else 0] for each in options])})")
    raise InputError(f"There are {len(slots)} runs to show.", f"Pick one with {' and '.join(open_choices)}.")


def _listed(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MAX_CHOICES} more" if len(distinct) > _MAX_CHOICES else ""
    return ", ".join(distinct[:_MAX_CHOICES]) + more
