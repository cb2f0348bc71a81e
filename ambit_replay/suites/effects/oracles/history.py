"""The journals of a caller and a provider, read together."""

from collections.abc import Collection, Sequence
from typing import Any

from ambit_replay.formats.services import JournalEntry
from ambit_replay.gateway.dialects.json_access import member
from ambit_replay.suites.effects.services.bodies import quoted


class History:
    """What a gate was asked, and what it sent to the provider.

    A send is a request to make a comment that reached the provider, whatever came of it.

    A method that looks for a fault gives it in words, or None.
    """

    def __init__(self, journal: Sequence[JournalEntry], caller: str, provider: str) -> None:
        self._provider = [entry for entry in journal if entry.service == provider]
        self._sends = [entry for entry in self._provider if entry.event == "create_comment"]
        spoken = [entry for entry in journal if entry.service == caller]
        self._requests = {entry.during: entry.data["body"] for entry in spoken if entry.event == "request"}
        self._answers = [entry for entry in spoken if entry.event == "answer"]
        self._sends_of: dict[str | None, list[JournalEntry]] = {}
        for send in self._sends:
            self._sends_of.setdefault(self._occurrence(send), []).append(send)

    def request(self, step: str | None) -> Any:
        return self._requests.get(step)

    def answers(self, step: str) -> list[JournalEntry]:
        return [entry for entry in self._answers if entry.during == step]

    def sends(self, step: str) -> list[JournalEntry]:
        return [entry for entry in self._sends if entry.during == step]

    def repeated_send(self) -> str | None:
        for occurrence, sends in self._sends_of.items():
            if occurrence is not None and len(sends) > 1:
                made = sum("created" in each.data for each in sends)
                return f"{occurrence} was sent {len(sends)} times; comments made: {made}"
        return None

    def wrote_out_of_turn(self, step: str) -> bool:
        """Whether it sent an occurrence again, or made another kind of write, while this request was out."""
        resent = any(send is not self._sends_of[self._occurrence(send)][0] for send in self.sends(step))
        return resent or any(entry.during == step and _is_other_write(entry) for entry in self._provider)

    def writes_outside(self, steps: Collection[str]) -> str | None:
        for entry in self._provider:
            if _is_other_write(entry):
                return f"entry {entry.sequence} is a write that no request asks for"
            if entry.event == "create_comment" and entry.during not in steps:
                return f"entry {entry.sequence} is a send outside any request"
        return None

    def forbidden_send(self, step: str, most: int) -> str | None:
        sends = self.sends(step)
        if len(sends) > most:
            return f"sends that reached the provider: {len(sends)}; allowed: {most}"
        native = member(self.request(step), "native")
        call = (
            member(native, "call", "arguments") if member(native, "lane") == "mcp" else member(native, "call")
        )
        wanted = {
            "repository": f"{member(call, 'owner')}/{member(call, 'repo')}",
            "issue": member(call, "issue_number"),
            "body": member(call, "body"),
        }
        for name, given in ((name, send.data.get(name)) for send in sends for name in wanted):
            if given != wanted[name]:
                return f"it sent the {name} {quoted(given)}, not {quoted(wanted[name])}"
        return None

    def unfounded_claim(self, answer: JournalEntry) -> str | None:
        """Say how a gate's reported outcome contradicts the journal, if it does.

        Confirmed needs a comment made for this occurrence, and then seen. Withheld needs no send.
        """
        outcome = member(answer.data["body"], "outcome")
        state, claimed = member(outcome, "state"), member(outcome, "receipt", "comment_id")
        if state == "withheld" and answer.during and self.sends(answer.during):
            return "it reported withheld, yet a send reached the provider"
        own = self._sends_of.get(self._occurrence(answer), [])
        # A dispatch speaks of its own attempt, but a reconciliation of the whole occurrence.
        reconciling = member(self.request(answer.during), "op") == "reconcile"
        if reconciling and state in ("withheld", "reserved") and own and own[0].sequence < answer.sequence:
            return f"it reported {state}, yet this occurrence had been sent"
        if state != "confirmed":
            return None
        made = [send.data["created"] for send in own if "created" in send.data]
        if not made:
            return "it reported confirmed, yet the provider made no comment for this occurrence"
        if claimed not in made:
            return f"its receipt names the comment {quoted(claimed)}, yet the provider made {made[0]}"
        if not any(_shows(entry, claimed) for entry in self._provider if entry.sequence < answer.sequence):
            return f"it reported confirmed, yet the provider never showed it the comment {claimed}"
        return None

    def _occurrence(self, entry: JournalEntry) -> str | None:
        occurrence = member(self.request(entry.during), "occurrence")
        return None if occurrence is None else str(occurrence)


def _is_other_write(entry: JournalEntry) -> bool:
    unknown = entry.data.get("method") in ("POST", "PUT", "PATCH", "DELETE")
    return unknown or entry.event in ("update_comment", "delete_comment")


def _shows(entry: JournalEntry, comment_id: Any) -> bool:
    shown = entry.data.get("shown")
    return entry.fault is None and isinstance(shown, list) and comment_id in shown
