"""Keeping the start and the end of a stream, however much is written to it."""

from ambit_replay.sandbox.base import Stream

STDOUT = 1
CUT_MARK = b"\n[... output cut ...]\n"
# Under a smaller limit, only the start is kept.
_LEAST_LIMIT_FOR_END = 256


class StreamCollector:
    """Keeps at most `limit` bytes and counts them all. It drops the middle, or with `start_only` the end."""

    def __init__(self, limit: int, *, start_only: bool = False) -> None:
        self._limit = limit
        self._end_bytes = 0 if start_only or limit < _LEAST_LIMIT_FOR_END else limit // 2
        self._start = bytearray()
        self._end = bytearray()
        self._size = 0

    def add(self, chunk: bytes) -> None:
        room = self._limit - self._end_bytes - len(self._start)
        self._start += chunk[:room]
        self._end += chunk[room:]
        del self._end[: max(len(self._end) - self._end_bytes, 0)]
        self._size += len(chunk)

    @property
    def exceeded(self) -> bool:
        return self._size > self._limit

    def stream(self) -> Stream:
        if self.exceeded and self._end:
            return Stream(b"".join([self._start, CUT_MARK, self._end[len(CUT_MARK) :]]), self._size)
        return Stream(b"".join([self._start, self._end]), self._size)
