"""The one tar encoding of a tree, whose SHA-256 is the tree's digest.

Any tar program reads it. It is written here because `tarfile` is several times slower on many small
files, and because a reader that accepts only this encoding has no dialects to be confused by.

An entry with attributes has the POSIX magic in place of GNU's, its own mode, owner and time, and its link
group as the minor device number.
"""

import re
import stat
import zlib
from collections.abc import Iterable, Iterator

from ambit_replay.errors import VerificationError
from ambit_replay.store.trees.entries import (
    CHUNK_BYTES,
    MACHINE_IDS,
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
_ATTRIBUTE_FIELDS = re.compile(
    rb".{100}000([0-7]{4})\0([0-7]{7})\0([0-7]{7})\0.{12}([0-7]{11})\0.{189}([0-7]{7})\0", re.DOTALL
)
# The whole header of a file without attributes. It gives the name, the size and the checksum.
_PLAIN_FILE = re.compile(
    rb"(.{100})0000(?:644|755)\x00%s([0-7]{11})\x00%s([0-7]{6})\x00 0\x00{100}%s\x00{247}"
    % (_OWNER, _MTIME, _PLAIN_MAGIC),
    re.DOTALL,
)
_CHECKSUM_AT = 148
_PLAIN_FILE_SUM = _BLANK_CHECKSUM + sum(_FLAGS[Kind.FILE] + _PLAIN_MAGIC) - 1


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
        access, tail = _MODE_FIELDS[entry.kind] + _OWNER, _PLAIN_MAGIC
    else:
        access = b"%07o\0%07o\0%07o\0" % (entry.mode, *entry.owner)
        stamp = b"%011o\0" % (entry.attributes.mtime_ns // NANOSECONDS)
        tail = _ATTRIBUTES_MAGIC.ljust(_MINOR_DEVICE_AT - _MAGIC_AT, b"\0")
        tail += b"%07o\0" % entry.attributes.link_group
    header = _header(entry.path, _FLAGS[entry.kind], access, entry.size, entry.target, stamp, tail)
    if len(entry.path) > _NAME_BYTES:
        header = _long_value(_LONG_NAME, entry.path) + header
    if len(entry.target) > _NAME_BYTES:
        header = _long_value(_LONG_TARGET, entry.target) + header
    return header


def _long_value(flag: bytes, value: bytes) -> bytes:
    value += b"\0"
    header = _header(b"././@LongLink", flag, b"0000644\0" + _OWNER, len(value), b"", _MTIME, _PLAIN_MAGIC)
    return header + value + bytes(-len(value) % _BLOCK)


def _header(
    name: bytes, flag: bytes, access: bytes, size: int, target: bytes, stamp: bytes, tail: bytes
) -> bytes:
    size_field = b"%011o\0" % size if size < 8**11 else b"\x80" + size.to_bytes(11)
    front = name[:_NAME_BYTES].ljust(_NAME_BYTES, b"\0") + access + size_field + stamp
    back = flag + target[:_NAME_BYTES].ljust(_NAME_BYTES, b"\0")
    # Adler-32's low half is one more than the sum of the bytes, and 249 of them cannot overflow it.
    checksum = (zlib.adler32(front + back) & 0xFFFF) - 1 + sum(tail) + _BLANK_CHECKSUM
    return front + b"%06o\0 " % checksum + back + tail.ljust(_BLOCK - _MAGIC_AT, b"\0")


def read_tar(tar: Iterable[bytes], piece: str) -> Iterator[Entry]:
    """The entries of a canonical tar. Any other encoding, and any path that could escape, is refused."""
    reader = _Reader(tar, piece)
    while entry := reader.next_entry():
        yield entry


def check_tar(tar: Iterable[bytes], piece: str) -> None:
    """Refuse exactly what `read_tar` refuses, several times sooner."""
    reader = _Reader(tar, piece)
    while reader.next_entry():
        reader.pass_plain_files()


def _kind_and_attributes(header: bytes) -> tuple[Kind | None, Attributes | None]:
    flag = header[156:157]
    if not header.startswith(_ATTRIBUTES_MAGIC, _MAGIC_AT) or not (fields := _ATTRIBUTE_FIELDS.match(header)):
        return _PLAIN_KINDS.get((flag, header[100:108])), None
    mode, user, group, seconds, link_group = (int(field, 8) for field in fields.groups())
    kind = _KINDS.get(flag)
    if kind is Kind.DELETED or (link_group and kind is not Kind.FILE):
        return None, None
    if (kind is Kind.TOUCHED and (mode or user or group)) or max(user, group) >= MACHINE_IDS:
        return None, None
    if kind is Kind.FILE and mode & stat.S_IXUSR:
        kind = Kind.EXECUTABLE
    return kind, Attributes(mode, seconds * NANOSECONDS, link_group, user, group)


class _Reader:
    def __init__(self, tar: Iterable[bytes], piece: str) -> None:
        self._coming = filter(None, tar)
        self._piece = piece
        self._buffer, self._at = b"", 0
        self._count = 0
        # Every later path must sort after this.
        self._previous = b""
        # What is left of the present entry.
        self._unread = self._padding = 0

    def next_entry(self) -> Entry | None:
        self._finish_entry()
        entry = self._parse_headers()
        if entry is None:
            return None
        key = order_key(entry.path)
        if key <= self._previous:
            raise self._malformed(f"{printable_path(entry.path)} is repeated or out of order")
        self._previous = key if entry.kind is Kind.FOLDER else key + _PAST_ALL_BELOW
        self._count += 1
        if self._count > MAX_ENTRIES:
            raise self._malformed(f"it has more than {MAX_ENTRIES} entries")
        self._unread, self._padding = entry.size, -entry.size % _BLOCK
        return entry

    def pass_plain_files(self) -> None:
        """Pass over valid plain files that lie whole in the buffer. All else is left to `next_entry`."""
        self._finish_entry()
        buffer, at, previous, count = self._buffer, self._at, self._previous, self._count
        while found := _PLAIN_FILE.match(buffer, at):
            name, octal_size, checksum = found.groups()
            path, size = name.rstrip(b"\0"), int(octal_size, 8)
            key, end, padding = path.replace(b"/", b"\0"), at + _BLOCK + size, -size % _BLOCK
            if (
                key <= previous
                or count >= MAX_ENTRIES
                or 0 in path
                or not _NOT_NAMES.isdisjoint(path.split(b"/"))
                or (zlib.adler32(buffer[at : at + _CHECKSUM_AT]) & 0xFFFF) + _PLAIN_FILE_SUM
                != int(checksum, 8)
                or not buffer.startswith(_END[:padding], end)
            ):
                break
            at, previous, count = end + padding, key + _PAST_ALL_BELOW, count + 1
        self._at, self._previous, self._count = at, previous, count

    def _malformed(self, cause: str) -> VerificationError:
        return VerificationError(f"{self._piece} is not a valid tree: {cause}.")

    def _refill(self) -> None:
        self._buffer, self._at = next(self._coming, b""), 0
        if not self._buffer:
            raise self._malformed("it is cut short")

    def _take(self, size: int) -> bytes:
        parts = []
        while self._at + size > len(self._buffer):
            parts.append(self._buffer[self._at :])
            size -= len(parts[-1])
            self._refill()
        data = self._buffer[self._at : self._at + size]
        self._at += size
        return b"".join([*parts, data]) if parts else data

    def _finish_entry(self) -> None:
        while self._at + self._unread > len(self._buffer):
            self._unread -= len(self._buffer) - self._at
            self._refill()
        self._at += self._unread
        if self._take(self._padding) != _END[: self._padding]:
            raise self._malformed("its padding is not empty")
        self._unread = self._padding = 0

    def _parse_headers(self) -> Entry | None:
        encoding = header = self._take(_BLOCK)
        if header == _EMPTY_BLOCK:
            if any(self._take(_BLOCK)) or self._at < len(self._buffer) or next(self._coming, None):
                raise self._malformed("bytes follow its end")
            return None
        long_values = {}
        for flag in (_LONG_TARGET, _LONG_NAME):
            if header[156:157] == flag:
                size = self._size(header)
                if size > _MAX_TARGET_BYTES + 1:
                    raise self._malformed("a name is too long")
                value = self._take(size + -size % _BLOCK)
                long_values[flag] = value.rstrip(b"\0")
                header = self._take(_BLOCK)
                encoding += value + header
        kind, attributes = _kind_and_attributes(header)
        if kind is None:
            raise self._malformed("it holds a hard link, a device or a special mode")
        entry = Entry(long_values.get(_LONG_NAME) or header[:_NAME_BYTES].rstrip(b"\0"), kind)
        entry.attributes = attributes
        if kind.has_content:
            entry.size = self._size(header)
            entry.chunks = self._chunks(self._count + 1)
        elif kind is Kind.LINK:
            entry.target = long_values.get(_LONG_TARGET) or header[157:257].rstrip(b"\0")
        self._check(entry, encoding)
        return entry

    def _check(self, entry: Entry, encoding: bytes) -> None:
        path = entry.path
        names = path.split(b"/")
        if 0 in path or not _NOT_NAMES.isdisjoint(names):
            raise self._malformed(f"the path {printable_path(path)} is not a plain relative one")
        if len(path) > _MAX_NAME_BYTES and (
            len(path) > MAX_PATH_BYTES or max(map(len, names)) > _MAX_NAME_BYTES
        ):
            raise self._malformed("a name is too long")
        if entry.kind is Kind.LINK and (not entry.target or b"\0" in entry.target):
            raise self._malformed(f"the link {printable_path(entry.path)} has no valid target")
        if _headers(entry, _MTIME) != encoding:
            raise self._malformed(f"the header of {printable_path(entry.path)} is not canonical")

    def _size(self, header: bytes) -> int:
        field = header[124:136]
        if field[0] == 0x80:
            return int.from_bytes(field[1:])
        if field[:11].strip(b"01234567"):
            raise self._malformed("a size is not a number")
        return int(field[:11], 8)

    def _chunks(self, number: int) -> Iterator[bytes]:
        """The content of one entry. Once the next has been taken, there is none left."""
        while self._unread and self._count == number:
            chunk = self._take(min(self._unread, CHUNK_BYTES))
            self._unread -= len(chunk)
            yield chunk
