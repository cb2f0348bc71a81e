"""Puts the replay's own random names, such as a temporary folder's, into the answers that reuse them."""

import re

_SHORTEST, _MAX_NAMES = 6, 10_000
# The JSON strings that a stream sends piece by piece, so that a name may be split between two.
_PIECE = re.compile(r'"(?:content|text|arguments|partial_json|delta)":\s*"((?:[^"\\]|\\.)*+)"')
# A process's number is too short to be unique, so it is replaced only where it must be one.
_BEFORE_A_PROCESS = re.compile(r'(?:session_id\\*": ?|/proc/|(?:\b|\\n)(?:kill|wait|ps)(?: -\w+| \d+)* )$')


class RandomNames:
    """Pairs the random names on a tape with those in the replay."""

    def __init__(self) -> None:
        self._replacements: dict[str, str] = {}

    def learn(self, recorded: str, replayed: str) -> None:
        if re.fullmatch(rf"\d+|\S{{{_SHORTEST},}}", recorded) and len(self._replacements) < _MAX_NAMES:
            # Models abbreviate commit ids.
            for length in (None, *range(7, 13)) if len(recorded) == 40 else (None,):
                self._replacements.setdefault(recorded[:length], replayed[:length])

    def substitute(self, response: str) -> tuple[str, list[tuple[str, str]]]:
        """The response with the replay's names in it, and each taped name with what replaced it."""
        if not self._replacements:
            return response, []
        # The pieces are searched as one text, and the rest after them.
        order = [index for found in _PIECE.finditer(response) for index in range(*found.span(1))]
        order += sorted(set(range(len(response))).difference(order))
        text, characters, pairs = "".join(response[index] for index in order), list(response), []
        names = sorted((name for name in self._replacements if name in text), key=len, reverse=True)
        for found in re.finditer(rf"(?:{'|'.join(map(re.escape, names))})(?!\d)", text) if names else ():
            name, (start, end) = found[0], found.span()
            if not re.fullmatch(r"\d{1,6}", name) or _BEFORE_A_PROCESS.search(
                text, max(start - 200, 0), start
            ):
                pairs.append((name, self._replacements[name]))
                for index in order[start:end]:
                    characters[index] = self._replacements[name] if index == order[start] else ""
        return "".join(characters), pairs
