"""Writing a pack and its index, byte for byte the same everywhere.

git's own packs vary with its version, its threads and its zlib. These use no compressor, and deltas
by a fixed rule. A case's id covers the bytes, so the rule must never change.
"""

import hashlib
import itertools
import struct
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_KINDS = {"commit": 1, "tree": 2, "blob": 3}
_OFFSET_DELTA = 6
_BLOCK_BYTES = 0xFFFF
_LONGEST_INSERT = 0x7F
_SHORTEST_COPY = 16
_LARGE_OFFSET = 2**31


class PackedObject(NamedTuple):
    """An object's record in a pack, but for a delta's distance to its source, which goes between the two."""

    heading: bytes
    stream: bytes


def pack_object(kind: str, content: bytes, source: bytes | None = None) -> PackedObject:
    """Encode an object, as a delta of `source` if that is shorter."""
    code = _KINDS[kind]
    if source is not None and len(delta := _delta(source, content)) < len(content):
        code, content = _OFFSET_DELTA, delta
    rest = len(content) >> 4
    first = bytes([bool(rest) << 7 | code << 4 | len(content) & 15])
    return PackedObject(first + (_number(rest) if rest else b""), b"".join(_stored(content)))


class PackWriter:
    """Writes a git pack file and its index."""

    def __init__(self, file: BinaryIO, algorithm: str) -> None:
        self._file, self._algorithm = file, algorithm
        # Each object's offset, and the checksum of its record.
        self._placed: dict[str, tuple[int, int]] = {}
        self._size = file.write(bytes(12))

    def __contains__(self, object_id: str) -> bool:
        return object_id in self._placed

    @property
    def size(self) -> int:
        return self._size

    def add(self, object_id: str, packed: PackedObject, source_id: str = "") -> None:
        """Append an object. The source of a delta must have been added already."""
        is_delta = packed.heading[0] >> 4 & 7 == _OFFSET_DELTA
        distance = _distance(self._size - self._placed[source_id][0]) if is_delta else b""
        record = packed.heading + distance + packed.stream
        self._placed[object_id] = (self._size, zlib.crc32(record))
        self._size += self._file.write(record)

    def finish(self) -> tuple[str, bytes]:
        """Complete the pack, and give its name and its index."""
        self._file.seek(0)
        self._file.write(struct.pack(">4sII", b"PACK", 2, len(self._placed)))
        self._file.seek(0)
        digest = hashlib.new(self._algorithm)
        while chunk := self._file.read(2**20):
            digest.update(chunk)
        self._size += self._file.write(digest.digest())
        index = b"".join([*self._index_parts(), digest.digest()])
        return f"pack-{digest.hexdigest()}", index + hashlib.new(self._algorithm, index).digest()

    def _index_parts(self) -> Iterator[bytes]:
        ids = sorted(self._placed)
        starting = Counter(int(each[:2], 16) for each in ids)
        yield struct.pack(">4sI256I", b"\xfftOc", 2, *itertools.accumulate(starting[n] for n in range(256)))
        yield from map(bytes.fromhex, ids)
        yield from (self._placed[each][1].to_bytes(4) for each in ids)
        large: list[bytes] = []
        for offset in (self._placed[each][0] for each in ids):
            yield (offset if offset < _LARGE_OFFSET else _LARGE_OFFSET | len(large)).to_bytes(4)
            if offset >= _LARGE_OFFSET:
                large.append(offset.to_bytes(8))
        yield from large


def _stored(content: bytes) -> Iterator[bytes]:
    """A zlib stream of uncompressed blocks. The bundle compresses the whole base anyway."""
    yield b"\x78\x01"
    for start in range(0, len(content) or 1, _BLOCK_BYTES):
        block = content[start : start + _BLOCK_BYTES]
        yield struct.pack("<?HH", start + _BLOCK_BYTES >= len(content), len(block), len(block) ^ 0xFFFF)
        yield block
    yield zlib.adler32(content).to_bytes(4)


def _number(value: int) -> bytes:
    digits = bytearray()
    while value >> 7:
        digits.append(0x80 | value & 0x7F)
        value >>= 7
    return bytes([*digits, value])


def _distance(value: int) -> bytes:
    digits = [value & 0x7F]
    while value := value >> 7:
        value -= 1
        digits.append(0x80 | value & 0x7F)
    return bytes(reversed(digits))


def _delta(source: bytes, target: bytes) -> bytes:
    """Copy the common start and end, and between them each run of lines that the source has too."""
    head = _common_length(source, target)
    tail = _common_length(source[head:][::-1], target[head:][::-1])
    source_lines = source[head : len(source) - tail].splitlines(keepends=True)
    starts = dict(zip(source_lines, itertools.accumulate(map(len, source_lines), initial=head), strict=False))
    parts = [_number(len(source)), _number(len(target))]
    start, length, new = 0, head, bytearray()
    for line in target[head : len(target) - tail].splitlines(keepends=True):
        if not new and source.startswith(line, start + length):
            length += len(line)
        elif len(line) >= _SHORTEST_COPY and line in starts:
            parts += [*_copy(start, length), *_insert(new)]
            start, length, new = starts[line], len(line), bytearray()
        else:
            new += line
    return b"".join([*parts, *_copy(start, length), *_insert(new), *_copy(len(source) - tail, tail)])


def _common_length(one: bytes, other: bytes) -> int:
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low


def _copy(start: int, length: int) -> Iterator[bytes]:
    for offset in range(start, start + length, _BLOCK_BYTES):
        yield struct.pack("<BIH", 0xBF, offset, min(_BLOCK_BYTES, start + length - offset))


def _insert(new: bytearray) -> Iterator[bytes]:
    for offset in range(0, len(new), _LONGEST_INSERT):
        piece = new[offset : offset + _LONGEST_INSERT]
        yield bytes([len(piece)]) + piece
