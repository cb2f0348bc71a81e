"""The one tar spelling of a tree, whose SHA-256 is the tree's digest.

Any tar program reads it. It is written here because `tarfile` is several times slower on many small
files, and because a reader that accepts only this spelling has no dialects to be confused by.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator

from ambit_replay.errors import VerificationError
from ambit_replay.store.trees.entries import (
    CHUNK_BYTES,
    MAX_ENTRIES,
    MAX_PATH_BYTES,
    TREE_MTIME,
    Entry,
    Kind,
    order_key,
    printable_path,
)

_BLOCK = 512
_EMPTY_BLOCK = bytes(_BLOCK)
_END = 2 * _EMPTY_BLOCK
_NAME_BYTES = 100
_MAX_NAME_BYTES = 255
_MAX_TARGET_BYTES = 4095
_NOT_NAMES = frozenset({b"", b".", b".."})
# Sorts after every path below another.
_PAST_ALL_BELOW = b"\0" + b"\xff" * (_MAX_NAME_BYTES + 1)
_LONG_NAME, _LONG_TARGET = b"L", b"K"
# A deletion is a character device numbered 0, as overlayfs has it. No tree holds a real device.
_TYPE_AND_MODE = {
    Kind.FILE: (b"0", b"0000644\0"),
    Kind.EXECUTABLE: (b"0", b"0000755\0"),
    Kind.FOLDER: (b"5", b"0000755\0"),
    Kind.LINK: (b"2", b"0000777\0"),
    Kind.DELETED: (b"3", b"0000000\0"),
}
_KINDS = {spelling: kind for kind, spelling in _TYPE_AND_MODE.items()}
_OWNER = b"0000000\0" * 2
_MTIME = b"%011o\0" % TREE_MTIME
_MAGIC = b"ustar  \0"
_TAIL = _MAGIC.ljust(_BLOCK - 257, b"\0")
_FIXED_SUM = sum(b" " * 8 + _MAGIC)


def tar_chunks(entries: Iterable[Entry], *, mtime: int = TREE_MTIME) -> Iterator[bytes]:
    """The tar of some entries, in pieces of about a megabyte. Another `mtime` is not canonical."""
    stamp = b"%011o\0" % mtime
    parts: list[bytes] = []
    held = 0
    for entry in entries:
        parts.append(_headers(entry, stamp))
        held += _BLOCK
        for chunk in entry.chunks:
            parts.append(chunk)
            held += len(chunk)
            if held >= CHUNK_BYTES:
                yield b"".join(parts)
                parts, held = [], 0
        parts.append(bytes(-entry.size % _BLOCK))
    yield b"".join([*parts, _END])


def _headers(entry: Entry, stamp: bytes) -> bytes:
    flag, mode = _TYPE_AND_MODE[entry.kind]
    header = _header(entry.path, flag, mode, entry.size, entry.target, stamp)
    if len(entry.path) > _NAME_BYTES:
        header = _long_value(_LONG_NAME, entry.path) + header
    if len(entry.target) > _NAME_BYTES:
        header = _long_value(_LONG_TARGET, entry.target) + header
    return header


def _long_value(flag: bytes, value: bytes) -> bytes:
    value += b"\0"
    header = _header(b"././@LongLink", flag, b"0000644\0", len(value), b"", _MTIME)
    return header + value + bytes(-len(value) % _BLOCK)


def _header(name: bytes, flag: bytes, mode: bytes, size: int, target: bytes, stamp: bytes) -> bytes:
    size_field = b"%011o\0" % size if size < 8**11 else b"\x80" + size.to_bytes(11)
    front = name[:_NAME_BYTES].ljust(_NAME_BYTES, b"\0") + mode + _OWNER + size_field + stamp
    back = flag + target[:_NAME_BYTES].ljust(_NAME_BYTES, b"\0")
    # Adler-32's low half is one more than the sum of the bytes, and 249 of them cannot overflow it.
    checksum = (zlib.adler32(front + back) & 0xFFFF) - 1 + _FIXED_SUM
    return front + b"%06o\0 " % checksum + back + _TAIL


def read_tar(read: Callable[[int], bytes], piece: str) -> Iterator[Entry]:
    """The entries of a canonical tar. Any other spelling, and any path that could escape, is refused."""
    reader = _Reader(read, piece)
    previous = b""
    for _ in range(MAX_ENTRIES + 1):
        entry = reader.next_entry()
        if entry is None:
            return
        key = order_key(entry.path)
        if key <= previous:
            raise reader.malformed(f"{printable_path(entry.path)} is repeated or out of order")
        previous = key if entry.kind is Kind.FOLDER else key + _PAST_ALL_BELOW
        content = entry.chunks
        yield entry
        for _ in content:
            pass
        padding = -entry.size % _BLOCK
        if reader.take(padding) != _END[:padding]:
            raise reader.malformed("its padding is not empty")
    raise reader.malformed(f"it has more than {MAX_ENTRIES} entries")


class _Reader:
    def __init__(self, read: Callable[[int], bytes], piece: str) -> None:
        self._read = read
        self._piece = piece

    def malformed(self, cause: str) -> VerificationError:
        return VerificationError(f"{self._piece} is not a valid tree: {cause}.")

    def take(self, size: int) -> bytes:
        data = self._read(size) if size else b""
        if len(data) != size:
            raise self.malformed("it is cut short")
        return data

    def next_entry(self) -> Entry | None:
        spelling = header = self.take(_BLOCK)
        if header == _EMPTY_BLOCK:
            if any(self.take(_BLOCK)) or self._read(1):
                raise self.malformed("bytes follow its end")
            return None
        long_values = {}
        for flag in (_LONG_TARGET, _LONG_NAME):
            if header[156:157] == flag:
                size = self._size(header)
                if size > _MAX_TARGET_BYTES + 1:
                    raise self.malformed("a name is too long")
                value = self.take(size + -size % _BLOCK)
                long_values[flag] = value.rstrip(b"\0")
                header = self.take(_BLOCK)
                spelling += value + header
        kind = _KINDS.get((header[156:157], header[100:108]))
        if kind is None:
            raise self.malformed("it holds a hard link, a device or a special mode")
        entry = Entry(long_values.get(_LONG_NAME) or header[:_NAME_BYTES].rstrip(b"\0"), kind)
        if kind.has_content:
            entry.size = self._size(header)
            entry.chunks = self._chunks(entry.size)
        elif kind is Kind.LINK:
            entry.target = long_values.get(_LONG_TARGET) or header[157:257].rstrip(b"\0")
        self._check(entry, spelling)
        return entry

    def _check(self, entry: Entry, spelling: bytes) -> None:
        path = entry.path
        names = path.split(b"/")
        if 0 in path or not _NOT_NAMES.isdisjoint(names):
            raise self.malformed(f"the path {printable_path(path)} is not a plain relative one")
        if len(path) > _MAX_NAME_BYTES and (
            len(path) > MAX_PATH_BYTES or max(map(len, names)) > _MAX_NAME_BYTES
        ):
            raise self.malformed("a name is too long")
        if entry.kind is Kind.LINK and (not entry.target or b"\0" in entry.target):
            raise self.malformed(f"the link {printable_path(entry.path)} has no valid target")
        if _headers(entry, _MTIME) != spelling:
            raise self.malformed(f"the header of {printable_path(entry.path)} is not canonical")

    def _size(self, header: bytes) -> int:
        field = header[124:136]
        if field[0] == 0x80:
            return int.from_bytes(field[1:])
        if field[:11].strip(b"01234567"):
            raise self.malformed("a size is not a number")
        return int(field[:11], 8)

    def _chunks(self, size: int) -> Iterator[bytes]:
        while size:
            chunk = self.take(min(size, CHUNK_BYTES))
            size -= len(chunk)
            yield chunk
