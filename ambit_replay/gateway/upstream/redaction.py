"""Takes the operator's key out of whatever an upstream sends back.

A candidate can have its guesses echoed, and see which are redacted. Were any short piece of the key enough,
it could slide along from the public prefix, a character a call. So redaction starts only from one of a few
fixed blocks, each too long to guess, and spreads from there.
"""

import base64
import re
from collections.abc import Iterator
from urllib.parse import quote

from ambit_replay.gateway.dialects.json_access import shared_length

MARK = b"[redacted]"
# A shorter key is a placeholder such as "ollama", and a word that an answer may well use.
_SHORTEST_SECRET = 12
_PUBLIC_PREFIX = 14
_BLOCK = 10
OPENING = _PUBLIC_PREFIX + _BLOCK
_PIECE = 6
_NEEDLESS_ESCAPE = re.compile(rb"\\\\|\\/|\\u00([2-7][0-9a-fA-F])")
# Providers quote a bad key with its middle starred out, and name the account in a rate limit.
_ACCOUNT_DETAIL = re.compile(rb"(?<![\w*-])[\w-]*\*{4,}[\w-]*|\b(?:org-|proj_|wrkspc_)[A-Za-z0-9]{20,}")


class Redactor:
    """Removes the operator's key from responses.

    Give it whole bodies or whole events: a key cannot then straddle two of them.
    """

    def __init__(self, key: str) -> None:
        self._key = key
        self._is_secret = len(key) >= _SHORTEST_SECRET
        self._encodings = _encodings(key) if self._is_secret else []
        self._blocks = [block for encoding in self._encodings for block in _blocks(encoding, len(key))]

    def answer(self, data: bytes) -> bytes:
        if not self._blocks:
            return data
        plain = _NEEDLESS_ESCAPE.sub(_unescape, data)
        redacted = _without(plain, self._blocks)
        return data if redacted == plain else redacted

    def error(self, data: bytes, *, is_last: bool = False) -> bytes:
        """Remove every part of the key from an error.

        Stricter than `answer`. Nobody can guess again after a plan's last error, so any piece goes.
        """
        blocks = self._blocks
        if is_last:
            blocks = [
                (text, at, at + _PIECE) for text in self._encodings for at in range(len(text) - _PIECE + 1)
            ]
        data = _without(_ACCOUNT_DETAIL.sub(MARK, _NEEDLESS_ESCAPE.sub(_unescape, data)), blocks)
        if self._key and not self._is_secret:
            data = re.sub(rb'(?<!\w)%s(?!\w|":)' % re.escape(self._key.encode()), MARK, data)
        return data

    def may_be_begun_by(self, text: str) -> bool:
        """Whether streamed text must wait for what follows. A delay shows, so it turns on "sk-" alone."""
        return self._is_secret and self._key[:3] in text[-OPENING:]

    def is_spelt_by(self, text: str) -> bool:
        return self._is_secret and self._key[:OPENING] in text


# A encoding of the key, and where in it the block starts and ends.
Block = tuple[bytes, int, int]


def _blocks(encoding: bytes, key_size: int) -> list[Block]:
    prefix, size = (count * len(encoding) // key_size for count in (_PUBLIC_PREFIX, _BLOCK))
    if len(encoding) < prefix + size:
        return [(encoding, 0, len(encoding))]
    starts = {*range(prefix, len(encoding) - size, size), len(encoding) - size}
    return [(encoding, start, start + size) for start in starts]


def _without(data: bytes, blocks: list[Block]) -> bytes:
    kept: list[bytes] = []
    done = 0
    for start, end in sorted({span for block in blocks for span in _spans(data, *block)}):
        if start > done or not kept:
            kept.append(data[done:start])
        done = max(done, end)
    return MARK.join([*kept, data[done:]])


def _spans(data: bytes, encoding: bytes, first: int, last: int) -> Iterator[tuple[int, int]]:
    """Each place where the block is, widened for as long as the data goes on like the key."""
    found = -1
    while (found := data.find(encoding[first:last], found + 1)) >= 0:
        before = shared_length(encoding[:first][::-1], data[max(0, found - first) : found][::-1])
        yield found - before, found + shared_length(encoding[first:], data[found : found + len(encoding)])


def _encodings(key: str) -> list[bytes]:
    raw = key.encode()
    in_json = raw.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    encodings = {raw, in_json, quote(key, safe="").encode(), raw.hex().encode()}
    # Base64 has one encoding for each place in a group of three at which the key may start.
    encodings |= {base64.b64encode(raw[skipped:]).rstrip(b"=")[:-1] for skipped in range(3)}
    return sorted(encodings)


def _unescape(found: re.Match[bytes]) -> bytes:
    if found[0] == b"\\/":
        return b"/"
    character = bytes.fromhex(found[1].decode()) if found[1] else b"\\"
    return found[0] if character in b'\\"' else character
