"""Reads and edits what a 64-bit ELF file loads, and writes the loader's index of libraries.

Every edit overwrites bytes in place. So nothing in the file moves, and no program has to run.
"""

import re
import struct
from collections.abc import Mapping, Sequence

MAGIC = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<18xH12xQ14xHH")
_SEGMENT = struct.Struct("<I4xQQ8xQ")
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 14, 15, 29
_CACHE_HEADER = struct.Struct("<20sII20x")
_CACHE_ENTRY = struct.Struct("<III12x")
# The flags with which glibc marks a library for x86-64, and one for AArch64.
_CACHE_FLAGS = {62: 0x303, 183: 0xA03}
_MAX_STRING = 4096


class ElfFile:
    """A program or a library. Raises `ValueError` if it is malformed."""

    def __init__(self, content: bytes) -> None:
        self.content = bytearray(content)
        self._strings: dict[int, list[int]] = {}
        try:
            self.machine, table, size, count = _HEADER.unpack_from(content)
            segments = [_SEGMENT.unpack_from(content, table + size * index) for index in range(count)]
            self._interpreter = [offset for kind, offset, _, _ in segments if kind == _PT_INTERP][:1]
            self._read_dynamic(segments)
        except (struct.error, OverflowError) as error:
            raise ValueError(f"it is cut short: {error}") from None

    def _read_dynamic(self, segments: Sequence[tuple[int, int, int, int]]) -> None:
        dynamic = next(((offset, size) for kind, offset, _, size in segments if kind == _PT_DYNAMIC), (0, 0))
        values: dict[int, list[int]] = {}
        for tag, value in _DYNAMIC_ENTRY.iter_unpack(self.content[dynamic[0] : sum(dynamic)]):
            if not tag:
                break
            values.setdefault(tag, []).append(value)
        address = values.get(_DT_STRTAB, [-1])[0]
        for kind, offset, start, size in segments:
            if kind == _PT_LOAD and start <= address < start + size:
                table = offset + address - start
                self._strings = {tag: [table + each for each in found] for tag, found in values.items()}

    def _string(self, offset: int) -> bytes:
        return bytes(self.content[offset : offset + _MAX_STRING].partition(b"\0")[0])

    def _write(self, offset: int, text: bytes) -> None:
        # The rest of the old text stays, since a linker lets other strings share its end.
        if len(text) > len(self._string(offset)):
            raise ValueError("a path in it is too short to be replaced")
        self.content[offset : offset + len(text) + 1] = text + b"\0"

    @property
    def interpreter(self) -> bytes:
        """The path of its loader, which is empty for a library or a static program."""
        return b"".join(map(self._string, self._interpreter))

    @property
    def soname(self) -> bytes:
        return b"".join(map(self._string, self._strings.get(_DT_SONAME, ())))

    @property
    def needed(self) -> list[bytes]:
        return list(map(self._string, self._strings.get(_DT_NEEDED, ())))

    @property
    def search_path(self) -> list[bytes]:
        return [folder for each in self._search_paths() for folder in self._string(each).split(b":")]

    def _search_paths(self) -> list[int]:
        return [*self._strings.get(_DT_RPATH, ()), *self._strings.get(_DT_RUNPATH, ())]

    def set_interpreter(self, path: bytes) -> None:
        self._write(self._interpreter[0], path)

    def search_only_beside_itself(self) -> None:
        """Drop each folder of its search path that is not relative to the file."""
        for offset in self._search_paths():
            kept = [each for each in self._string(offset).split(b":") if each.startswith((b"$O", b"${O"))]
            self._write(offset, b":".join(kept))

    def overwrite(self, text: bytes, start: bytes) -> None:
        """Give each occurrence of a text a new start."""
        if len(start) <= len(text):
            self.content = self.content.replace(text, start + text[len(start) :])


def loader_cache(libraries: Mapping[bytes, bytes], machine: int) -> bytes:
    """Return an `ld.so.cache` that gives each library's path by its name."""
    start = _CACHE_HEADER.size + _CACHE_ENTRY.size * len(libraries)
    entries, strings = b"", b""
    for name in sorted(libraries, key=_cache_order, reverse=True):
        offset = start + len(strings)
        entries += _CACHE_ENTRY.pack(_CACHE_FLAGS.get(machine, 0), offset, offset + len(name) + 1)
        strings += b"%s\0%s\0" % (name, libraries[name])
    return _CACHE_HEADER.pack(b"glibc-ld.so.cache1.1", len(libraries), len(strings)) + entries + strings


def _cache_order(name: bytes) -> list[tuple[bool, int]]:
    """The order that glibc's binary search expects: numbers by value, and after every other character."""
    return [
        (part.isdigit(), int(part) if part.isdigit() else part[0]) for part in re.findall(rb"\d+|.", name)
    ]
