"""Signing notices, and keeping a case retired when it is sealed again."""

import re
from collections.abc import Sequence
from datetime import datetime

from ambit_replay.cases.custody.known_state import KnownState
from ambit_replay.cases.verify import SealedCase
from ambit_replay.errors import InputError
from ambit_replay.formats.custody import Notice
from ambit_replay.formats.document import now
from ambit_replay.formats.status import ALWAYS
from ambit_replay.trust.attestation import Attestation, sign
from ambit_replay.trust.identity import Identity

MAX_REASON_CHARACTERS = 2000
_MORE_OPEN = {"protected": ("hidden-oracle", "public"), "hidden-oracle": ("public",), "public": ()}


def require_fit_reason(reason: str, cases: Sequence[SealedCase]) -> None:
    """Raise `InputError` if a reason is too long, is not printable or names a protected case."""
    if len(reason) > MAX_REASON_CHARACTERS or not reason.replace("\n", "").isprintable():
        raise InputError(f"A reason must be printable text of at most {MAX_REASON_CHARACTERS} characters.")
    for case in cases if reason else ():
        secret = case.task and case.seal.predicate.name is None and case.status.key is None
        if secret and re.search(rf"(?<!\w){re.escape(case.name)}(?!\w)", reason, re.IGNORECASE):
            raise InputError(
                f"The reason names the protected case {case.name}, and a reason is public.",
                f"Call it {case.seal.predicate.label}.",
            )


def unknown_leak_date(case: SealedCase | None) -> datetime:
    """Return the date to assume for a leak whose date is unknown.

    AMBER's default: the last leak check that passed. With none, no run is from before the leak.
    """
    check = case.seal.predicate.check if case else None
    return check.checked if check and check.ok else ALWAYS


def inherited_retirement(
    case: SealedCase, earlier: Sequence[SealedCase], ledger: KnownState, author: Identity
) -> Attestation[Notice] | None:
    """A retirement for a case just sealed, if its content is known to have been public."""
    summary = case.seal.predicate
    if case.standing == "retired" or summary.exposure == "public":
        return None
    dates = [notice.predicate.public_since for notice in ledger.leaks_of_kin(case)]
    reason = "it has the content of a case that was revealed or leaked"
    if not dates and summary.case_class == "core":
        seals = (each.seal.predicate for each in earlier)
        dates = [seal.signed_at for seal in seals if seal.exposure in _MORE_OPEN[summary.exposure]]
        reason = "it was sealed before with a wider exposure"
    if not dates:
        return None
    since = min(filter(None, dates))
    notice = Notice(signed_at=now(), case_id=case.case_id, action="retire", reason=reason, leaked_at=since)
    return sign(notice, author)
