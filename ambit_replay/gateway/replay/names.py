"""Puts the replay's own random names, such as a temporary folder's, into the answers that reuse them."""

import re

_SHORTEST, _MAX_NAMES = 7, 10_000
# The JSON strings that a stream sends piece by piece, so that a name may be split between two.
_PIECE = re.compile(r'"(?:content|text|arguments|partial_json|delta)":\s*"((?:[^"\\]|\\.)*+)"')
# A process's number is too short to be unique, so it is replaced only where it must be one.
_BEFORE_A_PROCESS = r'(?:session_id\\*": ?|\bkill (?:-\w+ )?)'


class RandomNames:
    def __init__(self) -> None:
        # Both go from a taped name to the replay's.
        self._known: dict[str, str] = {}
        self.used: dict[str, str] = {}

    def learn(self, recorded: str, replayed: str, request: str) -> None:
        """A long name that the replay's `request` holds too is not unique to the recorded run."""
        is_name = len(recorded) >= _SHORTEST and recorded not in request
        if (is_name or recorded.isdigit()) and " " not in recorded and len(self._known) < _MAX_NAMES:
            # Models abbreviate commit ids.
            for length in (None, *range(12, _SHORTEST - 1, -1)) if len(recorded) == 40 else (None,):
                self._known.setdefault(recorded[:length], replayed[:length])

    def substitute(self, response: str) -> str:
        if not self._known:
            return response
        order = [index for found in _PIECE.finditer(response) for index in range(*found.span(1))]
        order += sorted(set(range(len(response))).difference(order))
        text, characters = "".join(response[index] for index in order), list(response)
        for found in _occurrences([name for name in self._known if name in text], text):
            name = found[found.lastindex or 0]
            first, *rest = order[found.end() - len(name) : found.end()]
            characters[first] = self.used[name] = self._known[name]
            for index in rest:
                characters[index] = ""
        return "".join(characters)

    def restore(self, request: str) -> str:
        """The request as it would read had nothing been substituted."""
        taped = {replayed: recorded for recorded, replayed in self.used.items()}
        for found in reversed(_occurrences(list(taped), request)):
            name = found[found.lastindex or 0]
            request = request[: found.end() - len(name)] + taped[name] + request[found.end() :]
        return request


def _occurrences(names: list[str], text: str) -> list[re.Match[str]]:
    patterns = [
        rf"{_BEFORE_A_PROCESS}({name})\b" if name.isdigit() and len(name) < _SHORTEST else re.escape(name)
        for name in sorted(names, key=len, reverse=True)
    ]
    return list(re.finditer("|".join(patterns), text)) if patterns else []
