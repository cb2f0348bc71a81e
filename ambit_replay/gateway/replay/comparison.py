"""Compares a replay's requests with the taped ones, and keeps the log of how they differed."""

import re
import time

from ambit_replay.formats.tape import Difference
from ambit_replay.gateway.dialects.json_access import encodable, shared_length
from ambit_replay.gateway.replay.drift import (
    REPLAYED_ONLY,
    TAPED_ONLY,
    Change,
    output_changes,
    prompt_changes,
)
from ambit_replay.gateway.replay.noise import MEASURES, Setting
from ambit_replay.gateway.replay.request import Conversation, Part

Changes = list[tuple[Part, Change]]
_MAX_LOGGED, _MAX_QUOTED = 1000, 2000
_IN_THE_BACKGROUND = re.compile(r"_background: true|write_stdin|subagent_type|(?m:[^&>]&(?: |$))")


class Comparison:
    def __init__(self) -> None:
        self._started = time.time()
        # A conversation repeats its history, so each pair of texts is compared and logged once.
        self._compared: dict[int, list[Change]] = {}
        self._seen: set[int] = set()
        self._log: dict[Change, tuple[int, str]] = {}
        self._answers: set[str] = set()

    def changes(self, taped: Conversation, replayed: Conversation) -> Changes:
        found: Changes = []
        for key, part in (replayed.parts | taped.parts).items():
            old, new = (side.parts[key].text if key in side.parts else "" for side in (taped, replayed))
            # An agent that drops old turns to save space may drop them a turn sooner or later.
            if old == new or (not (old and new) and key[1] and hash((old, new)) in self._seen):
                continue
            if (pair := hash((old, new, part.is_fixed))) not in self._compared:
                setting = Setting(self._started, part.command, any(map(MEASURES.search, taped.answers)))
                compare = prompt_changes if part.is_fixed else output_changes
                self._compared[pair] = list(compare(old, new, setting))
            found += [(part, change) for change in self._compared[pair]]
        return found

    def accept(self, taped: Conversation, replayed: Conversation) -> None:
        self._seen |= {hash((part.text, "")) for part in taped.parts.values()}
        self._seen |= {hash(("", part.text)) for part in replayed.parts.values()}
        self._answers.update(taped.answers)

    def log(self, call: int, place: str, change: Change) -> bool:
        """Note a change where it first appears, and say whether this is that place."""
        return self._log.setdefault(change, (call, place)) == (call, place)

    def differences(self) -> tuple[list[Difference], int, int]:
        """Those to keep, taped-only lines first; how many were left out; how many lines are taped-only."""
        taped = [change.recorded for change in self._log if change.kind == TAPED_ONLY]
        extra = [change.replayed for change in self._log if change.kind == REPLAYED_ONLY]
        unexplained, answers = set(taped), "\n".join(self._answers)
        if taped and _IN_THE_BACKGROUND.search(answers):
            # A background command's output lands in whichever turn it is ready for. A line that an answer
            # wrote does not count: it could be a hint, which the replay prints only once the model took it.
            rest = output_changes("\n".join(taped), "\n".join(extra), Setting(self._started))
            unexplained = {change.recorded for change in rest if change.kind == TAPED_ONLY}
            unexplained |= {line for line in taped if line.strip("+- \t") in answers}
        kept = []
        for change in sorted(self._log, key=lambda change: change.recorded not in unexplained)[:_MAX_LOGGED]:
            (call, place), is_moved = self._log[change], change.recorded not in unexplained
            kind = "moved" if change.kind == TAPED_ONLY and is_moved else change.kind
            old, new = quote(change.recorded, extra[:50]), quote(change.replayed, taped[:50])
            kept.append(Difference(call=call, kind=kind, place=quote(place, []), recorded=old, replayed=new))
        return kept, len(self._log) - len(kept), len(unexplained)


def quote(line: str, others: list[str]) -> str:
    """A line short enough to keep. Of a long one, the part where it leaves the closest of `others`."""
    if len(line) > _MAX_QUOTED:
        start = max(max((shared_length(line, other) for other in others), default=0) - 80, 0)
        line = f"{'...' * bool(start)}{line[start : start + _MAX_QUOTED]}..."
    return encodable(line)


def describe(changes: Changes) -> str:
    """The lines that only one side has, as a diff."""
    lines, last = ["--- recorded", "+++ replayed"], None
    real = [(part, change) for part, change in changes if change.kind in (TAPED_ONLY, REPLAYED_ONLY)]
    extra = [change.replayed for _, change in real[:50]]
    for part, change in real[:_MAX_LOGGED]:
        lines += [f"@@ {quote(part.place, [])} @@"] * (part is not last)
        is_taped, last = change.kind == TAPED_ONLY, part
        lines.append(f"-{quote(change.recorded, extra)}" if is_taped else f"+{quote(change.replayed, [])}")
    return "\n".join(lines)
