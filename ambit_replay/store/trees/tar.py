"""The one tar encoding of a tree, whose SHA-256 is the tree's digest.

Any tar program reads it. It is written here because `tarfile` is several times slower on many small
files, and because a reader that accepts only this encoding has no dialects to be confused by.

An entry with attributes has the POSIX magic in place of GNU's, its own mode and time, and its link group
as the minor device number. The fields for an owner are always 0.
"""

import re
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator

from ambit_replay.errors import VerificationError
from ambit_replay.store.trees.entries import (
    CHUNK_BYTES,
    MAX_ENTRIES,
    MAX_PATH_BYTES,
    NANOSECONDS,
    PLAIN_MODES,
    TREE_MTIME,
    Attributes,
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
# No tree holds a device. A deletion is a character device, as in overlayfs, and a touch is a block device.
_FLAGS = {
    Kind.FILE: b"0",
    Kind.EXECUTABLE: b"0",
    Kind.LINK: b"2",
    Kind.DELETED: b"3",
    Kind.TOUCHED: b"4",
    Kind.FOLDER: b"5",
    Kind.PIPE: b"6",
}
_KINDS: dict[bytes, Kind] = {flag: kind for kind, flag in _FLAGS.items() if kind is not Kind.EXECUTABLE}
_MODE_FIELDS = {kind: b"%07o\0" % mode for kind, mode in {**PLAIN_MODES, Kind.DELETED: 0}.items()}
_PLAIN_KINDS = {(_FLAGS[kind], field): kind for kind, field in _MODE_FIELDS.items()}
_OWNER = b"0000000\0" * 2
_MTIME = b"%011o\0" % TREE_MTIME
_PLAIN_MAGIC, _ATTRIBUTES_MAGIC = b"ustar  \0", b"ustar\x0000"
_BLANK_CHECKSUM = sum(b" " * 8)
_MAGIC_AT, _MINOR_DEVICE_AT = 257, 337
_ATTRIBUTE_FIELDS = re.compile(rb".{100}000([0-7]{4})\0.{28}([0-7]{11})\0.{189}([0-7]{7})\0", re.DOTALL)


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
    if entry.attributes is None:
        mode, tail = _MODE_FIELDS[entry.kind], _PLAIN_MAGIC
    else:
        mode, stamp = b"%07o\0" % entry.mode, b"%011o\0" % (entry.attributes.mtime_ns // NANOSECONDS)
        tail = _ATTRIBUTES_MAGIC.ljust(_MINOR_DEVICE_AT - _MAGIC_AT, b"\0")
        tail += b"%07o\0" % entry.attributes.link_group
    header = _header(entry.path, _FLAGS[entry.kind], mode, entry.size, entry.target, stamp, tail)
    if len(entry.path) > _NAME_BYTES:
        header = _long_value(_LONG_NAME, entry.path) + header
    if len(entry.target) > _NAME_BYTES:
        header = _long_value(_LONG_TARGET, entry.target) + header
    return header


def _long_value(flag: bytes, value: bytes) -> bytes:
    value += b"\0"
    header = _header(b"././@LongLink", flag, b"0000644\0", len(value), b"", _MTIME, _PLAIN_MAGIC)
    return header + value + bytes(-len(value) % _BLOCK)


def _header(
    name: bytes, flag: bytes, mode: bytes, size: int, target: bytes, stamp: bytes, tail: bytes
) -> bytes:
    size_field = b"%011o\0" % size if size < 8**11 else b"\x80" + size.to_bytes(11)
    front = name[:_NAME_BYTES].ljust(_NAME_BYTES, b"\0") + mode + _OWNER + size_field + stamp
    back = flag + target[:_NAME_BYTES].ljust(_NAME_BYTES, b"\0")
    # Adler-32's low half is one more than the sum of the bytes, and 249 of them cannot overflow it.
    checksum = (zlib.adler32(front + back) & 0xFFFF) - 1 + sum(tail) + _BLANK_CHECKSUM
    return front + b"%06o\0 " % checksum + back + tail.ljust(_BLOCK - _MAGIC_AT, b"\0")


def read_tar(read: Callable[[int], bytes], piece: str) -> Iterator[Entry]:
    """The entries of a canonical tar. Any other encoding, and any path that could escape, is refused."""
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


def _kind_and_attributes(header: bytes) -> tuple[Kind | None, Attributes | None]:
    flag = header[156:157]
    if not header.startswith(_ATTRIBUTES_MAGIC, _MAGIC_AT) or not (fields := _ATTRIBUTE_FIELDS.match(header)):
        return _PLAIN_KINDS.get((flag, header[100:108])), None
    mode, seconds, link_group = (int(field, 8) for field in fields.groups())
    kind = _KINDS.get(flag)
    if kind is Kind.DELETED or (kind is Kind.TOUCHED and mode) or (link_group and kind is not Kind.FILE):
        return None, None
    if kind is Kind.FILE and mode & stat.S_IXUSR:
        kind = Kind.EXECUTABLE
    return kind, Attributes(mode, seconds * NANOSECONDS, link_group)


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
        encoding = header = self.take(_BLOCK)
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
                encoding += value + header
        kind, attributes = _kind_and_attributes(header)
        if kind is None:
            raise self.malformed("it holds a hard link, a device or a special mode")
        entry = Entry(long_values.get(_LONG_NAME) or header[:_NAME_BYTES].rstrip(b"\0"), kind)
        entry.attributes = attributes
        if kind.has_content:
            entry.size = self._size(header)
            entry.chunks = self._chunks(entry.size)
        elif kind is Kind.LINK:
            entry.target = long_values.get(_LONG_TARGET) or header[157:257].rstrip(b"\0")
        self._check(entry, encoding)
        return entry

    def _check(self, entry: Entry, encoding: bytes) -> None:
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
        if _headers(entry, _MTIME) != encoding:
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
