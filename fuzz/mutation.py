"""Changes that keep an input well formed, so that it gets past syntax and checksums to our own code."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import tomli
import tomli_w

_VALUES = [
    *(None, True, False, 0, 1, -1, 0.5, 2**31, 2**53, 2**64, 1e308, [], [[]], [1], {}, {"": {}}, [{}]),
    *("", " ", "\0", "\n", "\ud800", "é", "..", "/", "../..", "-x", "[", "a" * 300, "1" * 400, "1e400"),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "2025-01-17", "999999999999999999EiB"),
]
# What the writers of JSON and TOML cannot be asked for.
_SPELLINGS = [b"1e999", b"9" * 5000, b"inf", b"nan", b"NaN", b"0001-01-01T00:00:00+23:00", b"00:00:00"]
_SPELLINGS += [b"[" * depth + b"]" * depth for depth in (100, 300, 600, 900, 5000)]
_PLACEHOLDER = "spelt otherwise"
_LABEL = re.compile(rb"(# [\w./-]+\n)?(.*)", re.S)

Scramble = Callable[[bytes], bytes]


def labelled(label: str, content: bytes | str) -> bytes:
    """An input that says which file or format it is. No mutation changes the label."""
    return f"# {label}\n".encode() + (content.encode() if isinstance(content, str) else content)


def label_and_content(data: bytes) -> tuple[str, bytes]:
    label, content = _LABEL.fullmatch(data).groups(b"")
    return label[2:-1].decode(), content


def mutate(data: bytes, seed: int, scramble: Scramble) -> bytes:
    """`scramble` is the fuzzer's own mutation of bytes."""
    label, content = _LABEL.fullmatch(data).groups(b"")
    return label + _mutated(content, Random(seed), scramble)


def _mutated(data: bytes, chance: Random, scramble: Scramble) -> bytes:
    if chance.random() < 0.7:
        lines = [found.span() for found in re.finditer(rb"\{.*\}", data)]
        attempts = [(json.loads, json.dumps, 0, len(data)), (tomli.loads, tomli_w.dumps, 0, len(data))]
        attempts += [(json.loads, json.dumps, *chance.choice(lines))] if lines else []
        for load, dump, start, end in attempts:
            with contextlib.suppress(ValueError, TypeError, IndexError, RecursionError):
                changed = dump(_changed(load(data[start:end].decode()), chance, scramble)).encode()
                changed = changed.replace(f'"{_PLACEHOLDER}"'.encode(), chance.choice(_SPELLINGS))
                return data[:start] + changed + data[end:]
    return _with_tar_checksums(scramble(data))


def _changed(value: Any, chance: Random, scramble: Scramble) -> Any:
    places = list(_places(value))
    (holder, key), (other_holder, other_key) = chance.choice(places), chance.choice(places)
    roll = chance.random()
    if roll < 0.1:
        del holder[key]
    elif roll < 0.2:
        holder[key] = json.loads(json.dumps(other_holder[other_key], default=str))
    elif roll < 0.3:
        holder[key] = _PLACEHOLDER
    elif roll < 0.35 and isinstance(holder, dict):
        holder[chance.choice([each for each in _VALUES if isinstance(each, str)])] = holder.pop(key)
    elif roll < 0.6 and isinstance(holder[key], str):
        holder[key] = _mutated(holder[key].encode(), chance, scramble).decode(errors="replace")
    else:
        holder[key] = chance.choice(_VALUES)
    return value


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _with_tar_checksums(data: bytes) -> bytes:
    mended = bytearray(data)
    for start in range(0, len(data) - 511, 512):
        if data.startswith(b"ustar", start + 257):
            total = sum(data[start : start + 148]) + 8 * ord(" ") + sum(data[start + 156 : start + 512])
            mended[start + 148 : start + 156] = b"%06o\0 " % total
    return bytes(mended)
