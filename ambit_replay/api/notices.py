"""`retire`, `reveal` and `hold`: an author's notices on their cases."""

from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Literal

from ambit_replay.api.arguments import PathLike
from ambit_replay.api.custody import CustodyReport, chosen_cases, custody_report
from ambit_replay.api.seal import own_bundle, update_bundle
from ambit_replay.cases.case_key import find_case_key
from ambit_replay.cases.custody.notices import require_fit_reason, unknown_leak_date
from ambit_replay.cases.verify import SealedCase
from ambit_replay.context import CommandContext
from ambit_replay.errors import InputError, try_each
from ambit_replay.formats.custody import Notice
from ambit_replay.formats.document import now
from ambit_replay.options import Options
from ambit_replay.trust.attestation import sign


def retire(
    bundle: PathLike,
    *,
    cases: Sequence[str] = (),
    all_cases: bool = False,
    leaked: datetime | Literal["unknown"] | None = None,
    reason: str = "",
    options: Options | None = None,
) -> CustodyReport:
    """Remove cases from Core results permanently.

    Args:
        bundle: A bundle that you sealed.
        cases: Names, aliases or ids of the cases. Not needed if the bundle has only one.
        all_cases: Choose every case in the bundle.
        leaked: When the cases may have become public. Runs that finished later need a ruling.
        reason: Why. This is public, so do not describe a protected case.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """
    if isinstance(leaked, datetime) and (leaked.tzinfo is None or leaked.replace(microsecond=0) > now()):
        raise InputError(f"The date of a leak must have a time zone and be in the past, but it is {leaked}.")

    def notice_on(case: SealedCase, _context: CommandContext) -> Notice | None:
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
    """Retire cases and add their keys to the bundle, so that `publish` sends them in full.

    Args:
        bundle: A bundle that you sealed.
        cases: Names, aliases or ids of the cases. Not needed if the bundle has only one.
        all_cases: Choose every case in the bundle.
        reason: Why. This is public, so do not describe a protected case.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """

    def notice_on(case: SealedCase, context: CommandContext) -> Notice | None:
        if case.status.key:
            return None
        key = find_case_key(case, context.keyring.identity())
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
    """Count every run of some cases as pending, until they are released or ruled on.

    Args:
        bundle: A bundle that you sealed.
        cases: Names, aliases or ids of the cases. Not needed if the bundle has only one.
        all_cases: Choose every case in the bundle.
        release: End the hold instead.
        reason: Why. This is public, so do not describe a protected case.
        options: Shared settings, such as the home, the sandbox and whom to trust.
    """

    def notice_on(case: SealedCase, _context: CommandContext) -> Notice | None:
        holds = case.status.holds
        if bool(holds) != release:
            return None
        action: Literal["release", "hold"] = "release" if release else "hold"
        return Notice(signed_at=now(), case_id=case.case_id, action=action, reason=reason, releases=holds)

    return _give_notice(Path(bundle), cases, all_cases, reason, notice_on, options)


def _give_notice(
    path: Path,
    names: Sequence[str],
    all_cases: bool,
    reason: str,
    notice_on: Callable[[SealedCase, CommandContext], Notice | None],
    options: Options | None,
) -> CustodyReport:
    with CommandContext(options) as context, own_bundle(path, context) as previous:
        store = context.case_store()
        chosen = list(map(store.up_to_date, chosen_cases(previous, path, names, all_cases, context)))
        require_fit_reason(reason, previous.cases)
        notices = try_each(chosen, lambda case: notice_on(case, context), lambda case: case.name)
        wanted = [notice for notice in notices if notice]
        signed = [sign(notice, context.keyring.identity()) for notice in wanted]
        known = [notice for case in chosen for notice in case.notices]
        written = update_bundle(path, previous.cases, previous, context, [*known, *signed])
        chosen = list(map(store.up_to_date, chosen))
        for case in chosen:
            store.known_state.remember_leaks(case)
        return custody_report(path, written, chosen)
