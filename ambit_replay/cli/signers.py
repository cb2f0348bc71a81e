"""Who signed what was verified, and in which roles."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ambit_replay.cli import output

if TYPE_CHECKING:
    from ambit_replay.results.verify_witness import Witnessing
    from ambit_replay.trust.verifier import Party


_DEEDS = {
    "author": "sealed the cases",
    "runner": "planned and ran the runs",
    "judge": "judged runs",
    "adjudicator": "ruled on runs",
    "replayer": "replayed the runs",
}


def print_witness(witness: "Witnessing") -> None:
    summary = witness.summary
    is_clean = witness.counts and summary.plans == 1 and not summary.unexplained
    output.line(witness.describe(), "good" if is_clean else "unsure")
    if summary.providers:
        output.line(f"  It passed the calls to {', '.join(summary.providers)}.")


def print_signers(signers: Sequence["Party"]) -> None:
    """Print who signed, and in which roles."""
    for party in signers:
        who = f"{party.name} ({party.signer})" if party.name else party.signer
        caution = "" if party.trusted else ". You have not trusted them for that"
        output.line(f"  {who} {', '.join(_DEEDS[role] for role in party.roles)}{caution}.")
