"""Keeping the start of a stream, however much is written to it."""

from ambit_replay.sandbox.base import Stream


class StreamCollector:
    """Keeps the first `limit` bytes and counts them all."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept = bytearray()
        self._size = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk[: self._limit - len(self._kept)]
        self._size += len(chunk)

    @property
    def exceeded(self) -> bool:
        return self._size > self._limit

    def stream(self) -> Stream:
        return Stream(bytes(self._kept), self._size)
