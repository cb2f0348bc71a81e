"""Compares a replay's requests with the taped ones, and keeps the log of how they differed."""

import re
import time

from ambit_replay.formats.tape import Difference
from ambit_replay.gateway.dialects.json_access import encodable, shared_length
from ambit_replay.gateway.replay.drift import TAPED_ONLY, output_changes, prompt_changes
from ambit_replay.gateway.replay.names import RandomNames
from ambit_replay.gateway.replay.noise import MEASURES, Change, Setting
from ambit_replay.gateway.replay.request import Conversation, Part

Changes = list[tuple[Part, Change]]
_MAX_LOGGED, _MAX_QUOTED = 1000, 2000
_IN_THE_BACKGROUND = re.compile(r"_background: true|write_stdin|subagent_type|(?m:[^&]&(?:$| echo| sleep))")


class Comparison:
    """The log of how a replay's requests differed from the tape."""

    def __init__(self) -> None:
        self._setting, self._names = Setting(time.time(), set()), RandomNames()
        # A conversation repeats its history, so each pair of texts is compared and logged once.
        self._compared: dict[int, list[Change]] = {}
        self._log: dict[Change, tuple[int, str]] = {}
        self._answers: set[str] = set()
        # It stands for the history of a request that has none, as when the provider keeps it.
        self._last_answer = ""

    def changes(self, taped: Conversation, replayed: Conversation) -> Changes:
        found: Changes = []
        for key, part in (replayed.parts | taped.parts).items():
            old, new = (side.parts[key].text if key in side.parts else "" for side in (taped, replayed))
            if old != new and (pair := hash((old, new, part.is_fixed))) not in self._compared:
                command = part.command or ("" if part.is_fixed else self._last_answer)
                measures = any(map(MEASURES.search, (command, *taped.answers)))
                setting = self._setting._replace(command=command, measures=measures)
                compare = prompt_changes if part.is_fixed else output_changes
                self._compared[pair] = list(compare(old, new, setting))
            found += [(part, change) for change in self._compared[pair]] if old != new else []
        return found

    def log(self, call: int, taped: Conversation, changes: Changes, request: str = "") -> None:
        """Note each change where it first appears. A taped name in the replay's `request` is not unique."""
        self._answers.update(taped.answers)
        for part, change in (each for each in changes if each[1] not in self._log):
            self._log[change] = call, part.place
            if change.kind == "process" or (change.kind == "name" and change.recorded not in request):
                self._names.learn(change.recorded, change.replayed)

    def answer(self, call: int, response: str) -> str:
        """The taped response, with the replay's own random names in it."""
        self._last_answer, substituted = self._names.substitute(response)
        self._setting.names.update(substituted)
        for pair in substituted:
            self._log.setdefault(Change("substituted", *pair), (call, "the answer"))
        return self._last_answer

    def differences(self) -> tuple[tuple[Difference, ...], int, int]:
        """Those to keep, unexplained ones first; how many were left out; and how many are unexplained."""
        taped = [change.recorded for change in self._log if change.kind == TAPED_ONLY]
        extra = [change.replayed for change in self._log if change.is_real and change.kind != TAPED_ONLY]
        moved, answers = set(), "\n".join(self._answers)
        if taped and _IN_THE_BACKGROUND.search(answers):
            # A background command's output lands in whichever turn it is ready for. A line that an answer
            # wrote does not count: it could be a hint, which the replay prints only once the model took it.
            rest = output_changes("\n".join(taped), "\n".join(extra), self._setting)
            moved = {line for line in taped if line.strip("+- \t") not in answers}
            moved -= {each.recorded for each in rest if each.is_real}
        found = []
        for change, (call, at) in self._log.items():
            kind = "moved" if change.kind == TAPED_ONLY and change.recorded in moved else change.kind
            old, new, place = _quote(change.recorded, extra), _quote(change.replayed, taped), _quote(at, [])
            found.append(Difference(call=call, kind=kind, place=place, recorded=old, replayed=new))
        kept = tuple(sorted(found, key=lambda each: each.kind != TAPED_ONLY)[:_MAX_LOGGED])
        return kept, len(found) - len(kept), len(taped) - len(moved)


def _quote(line: str, others: list[str]) -> str:
    """A line short enough to keep. Of a long one, the part where it leaves the closest of `others`."""
    if len(line) > _MAX_QUOTED:
        start = max([0, *(shared_length(line, other) - 80 for other in others[:50])])
        line = f"{'...' * bool(start)}{line[start : start + _MAX_QUOTED]}..."
    return encodable(line)
