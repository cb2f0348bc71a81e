"""Writing a pack and its index, byte for byte the same everywhere.

git's own packs vary with its version, its threads and its zlib. These use no compressor, and deltas
by a fixed rule. A case's id covers the bytes, so the rule must never change.
"""

import bisect
import hashlib
import itertools
import struct
import zlib
from array import array
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple, Self

_KINDS = {"commit": 1, "tree": 2, "blob": 3}
_OFFSET_DELTA = 6
_HEADING_BYTES = 12
_CHUNK_BYTES = 2**20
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


class PackTable(NamedTuple):
    """For each object of a pack, in order: where its record ends, its checksum, and the deltas below it."""

    ends: "array[int]"
    checksums: "array[int]"
    depths: "array[int]"

    @classmethod
    def empty(cls) -> Self:
        return cls(array("Q"), array("I"), array("I"))


class PackWriter:
    """Writes a git pack file and its index."""

    def __init__(self, file: BinaryIO, algorithm: str) -> None:
        self._file, self._algorithm = file, algorithm
        # Each object's row in the table.
        self._rows: dict[str, int] = {}
        self.table = PackTable.empty()
        self.size = file.write(bytes(_HEADING_BYTES))

    def __contains__(self, object_id: str) -> bool:
        return object_id in self._rows

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def ids(self) -> list[str]:
        return list(self._rows)

    def depth_of(self, object_id: str) -> int:
        """Return how many deltas git must apply to read an object."""
        return self.table.depths[self._rows[object_id]]

    def add(self, object_id: str, packed: PackedObject, source_id: str = "") -> None:
        """Append an object. The source of a delta must have been added already."""
        table, distance, depth = self.table, b"", 0
        if packed.heading[0] >> 4 & 7 == _OFFSET_DELTA:
            row = self._rows[source_id]
            distance = _distance(self.size - (table.ends[row - 1] if row else _HEADING_BYTES))
            depth = table.depths[row] + 1
        record = packed.heading + distance + packed.stream
        self._rows[object_id] = len(table.ends)
        self.size += self._file.write(record)
        table.ends.append(self.size)
        table.checksums.append(zlib.crc32(record))
        table.depths.append(depth)

    def fill(self, ids: Sequence[str], table: PackTable, records: BinaryIO) -> None:
        """Start an empty pack with the first objects of another."""
        self._rows, self.table = dict(zip(ids, itertools.count())), table
        for start in range(self.size, table.ends[-1], _CHUNK_BYTES):
            self.size += self._file.write(records.read(min(_CHUNK_BYTES, table.ends[-1] - start)))

    def records(self) -> Iterator[bytes]:
        """Read back all that has been added. Read to the end before adding more."""
        self._file.seek(_HEADING_BYTES)
        return iter(lambda: self._file.read(_CHUNK_BYTES), b"")

    def finish(self) -> tuple[str, bytes]:
        """Complete the pack, and give its name and its index."""
        heading = struct.pack(">4sII", b"PACK", 2, len(self))
        self._file.seek(0)
        self._file.write(heading)
        digest = hashlib.new(self._algorithm, heading)
        for chunk in self.records():
            digest.update(chunk)
        self.size += self._file.write(digest.digest())
        index = b"".join([*self._index_parts(), digest.digest()])
        return f"pack-{digest.hexdigest()}", index + hashlib.new(self._algorithm, index).digest()

    def _index_parts(self) -> Iterator[bytes]:
        ids = sorted(self._rows)
        rows = list(map(self._rows.__getitem__, ids))
        # "g" sorts after every digit.
        yield struct.pack(">4sI256I", b"\xfftOc", 2, *(bisect.bisect(ids, f"{n:02x}g") for n in range(256)))
        yield bytes.fromhex("".join(ids))
        yield struct.pack(f">{len(rows)}I", *map(self.table.checksums.__getitem__, rows))
        starts = array("Q", [_HEADING_BYTES]) + self.table.ends
        offsets, numbers = list(map(starts.__getitem__, rows)), itertools.count(_LARGE_OFFSET)
        yield struct.pack(
            f">{len(rows)}I", *(each if each < _LARGE_OFFSET else next(numbers) for each in offsets)
        )
        yield from (each.to_bytes(8) for each in offsets if each >= _LARGE_OFFSET)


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
