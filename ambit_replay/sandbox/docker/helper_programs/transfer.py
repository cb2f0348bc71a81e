"""Entries on a channel. Unlike a canonical tar, they may come in any order, as changes do."""

import struct
from collections.abc import Iterable, Iterator
from typing import Protocol

from ambit_replay.sandbox.docker.helper_programs.multiplex import ChannelError
from ambit_replay.store.trees.entries import CHUNK_BYTES, Attributes, Entry, Kind

_HEADER = struct.Struct(">BHHQ?")
_ATTRIBUTES = struct.Struct(">HQIHH")
_KINDS = tuple(Kind)
_BATCH_BYTES = 2**16


class Carrier(Protocol):
    """What entries need of a `Channel`."""

    def send(self, data: bytes) -> None: ...

    def receive(self) -> bytes: ...

    def finish(self) -> None: ...


def send_entries(entries: Iterable[Entry], channel: Carrier) -> None:
    batch = bytearray()

    def add(data: bytes) -> None:
        batch.extend(data)
        if len(batch) >= _BATCH_BYTES:
            channel.send(bytes(batch))
            batch.clear()

    for entry in entries:
        sizes = (len(entry.path), len(entry.target), entry.size)
        header = _HEADER.pack(_KINDS.index(entry.kind), *sizes, entry.attributes is not None)
        if entry.attributes:
            header += _ATTRIBUTES.pack(*entry.attributes)
        add(header + entry.path + entry.target)
        for chunk in entry.chunks:
            add(chunk)
    channel.send(bytes(batch))
    channel.finish()


class EntryReader:
    """Reads entries from a channel."""

    def __init__(self, channel: Carrier) -> None:
        self._channel = channel
        self._unread = bytearray()

    def __iter__(self) -> Iterator[Entry]:
        while self._unread or self._fill():
            kind, path_size, target_size, size, has_attributes = _HEADER.unpack(self._take(_HEADER.size))
            attributes = (
                Attributes(*_ATTRIBUTES.unpack(self._take(_ATTRIBUTES.size))) if has_attributes else None
            )
            path, target, content = self._take(path_size), self._take(target_size), self._chunks(size)
            yield Entry(path, _KINDS[kind], size, target, content, attributes)
            for _ in content:
                pass

    def _chunks(self, size: int) -> Iterator[bytes]:
        for start in range(0, size, CHUNK_BYTES):
            yield self._take(min(size - start, CHUNK_BYTES))

    def _fill(self) -> bool:
        data = self._channel.receive()
        self._unread += data
        return bool(data)

    def _take(self, size: int) -> bytes:
        while len(self._unread) < size:
            if not self._fill():
                raise ChannelError("a tree was cut short")
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data
