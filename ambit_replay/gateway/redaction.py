"""Takes the operator's key out of whatever an upstream sends back."""

import base64
import re
from collections.abc import Iterator
from urllib.parse import quote

MARK = b"[redacted]"
# A shorter key is a placeholder such as "ollama", and a word that an answer may well use.
_SHORTEST_SECRET = 12
_ANSWER_FRAGMENT = 16
_ERROR_FRAGMENT = 8
_NEEDLESS_ESCAPE = re.compile(rb"\\\\|\\/|\\u00([2-7][0-9a-fA-F])")
# Providers quote a bad key with its middle starred out, and name the account in a rate limit.
_ACCOUNT_DETAIL = re.compile(rb"(?<![\w*-])[\w-]*\*{4,}[\w-]*|\b(?:org-|proj_)[A-Za-z0-9]{20,}")


class Redactor:
    """Give it whole bodies or whole events: a key cannot then straddle two of them."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._is_secret = len(key) >= _SHORTEST_SECRET
        self._spellings = _spellings(key) if self._is_secret else []
        self._fragment = min(len(key), _ANSWER_FRAGMENT)
        # Any fragment long enough to matter holds one of these, and looking for them is quick.
        step = self._fragment // 2
        self._clues = [
            spelling[start : start + step]
            for spelling in self._spellings
            for start in range(0, len(spelling) - step + 1, step)
        ]

    def answer(self, data: bytes) -> bytes:
        plain = _NEEDLESS_ESCAPE.sub(_unescape, data)
        if not any(clue in plain for clue in self._clues):
            return data
        redacted = self._without_fragments(plain, self._fragment)
        return data if redacted == plain else redacted

    def error(self, data: bytes) -> bytes:
        """Stricter than `answer`, since nothing is lost by spoiling a word of an error."""
        data = self._without_fragments(_NEEDLESS_ESCAPE.sub(_unescape, data), _ERROR_FRAGMENT)
        if self._key:
            data = re.sub(rb'(?<!\w)%s(?!\w|":)' % re.escape(self._key.encode()), MARK, data)
        return _ACCOUNT_DETAIL.sub(MARK, data)

    def is_begun_by(self, text: str) -> bool:
        """Whether streamed text ends as the key starts, so that the next event may carry on with it."""
        return self._is_secret and any(text.endswith(self._key[:size]) for size in range(3, self._fragment))

    def is_spelt_by(self, text: str) -> bool:
        return self._is_secret and self._key[: self._fragment] in text

    def _without_fragments(self, data: bytes, size: int) -> bytes:
        fragments = {
            spelling[start : start + size]
            for spelling in self._spellings
            for start in range(len(spelling) - size + 1)
        }
        starts = sorted(start for fragment in fragments for start in _places(fragment, data))
        kept: list[bytes] = []
        end = 0
        for start in starts:
            if start > end or not kept:
                kept.append(data[end:start])
            end = start + size
        return MARK.join([*kept, data[end:]])


def _places(fragment: bytes, data: bytes) -> Iterator[int]:
    start = -1
    while (start := data.find(fragment, start + 1)) >= 0:
        yield start


def _spellings(key: str) -> list[bytes]:
    raw = key.encode()
    in_json = raw.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    spellings = {raw, in_json, quote(key, safe="").encode(), raw.hex().encode()}
    # Base64 has one spelling for each place in a group of three at which the key may start.
    spellings |= {base64.b64encode(raw[skipped:]).rstrip(b"=") for skipped in range(3)}
    return sorted(spellings)


def _unescape(found: re.Match[bytes]) -> bytes:
    if found[0] == b"\\/":
        return b"/"
    character = bytes.fromhex(found[1].decode()) if found[1] else b"\\"
    return found[0] if character in b'\\"' else character
