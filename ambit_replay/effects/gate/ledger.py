"""The durable record of each occurrence. A reservation is never released, nor a stale lock broken."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from typing import Any

from .mapping import Json

_MOVES = {
    "reserved": ("inflight", "withheld"),
    "inflight": ("confirmed", "unknown"),
    "unknown": ("confirmed",),
}


class LedgerError(OSError):
    """The record is damaged, or cannot make this move."""


class Ledger:
    """Every method raises `OSError` if the ledger cannot be trusted to have done its part."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def reserve(self, occurrence: str, binding: str) -> Json | None:
        """None if this attempt now owns the occurrence, or else the record of the one that does."""
        if not os.path.isdir(self._folder):
            os.makedirs(self._folder, exist_ok=True)
            _sync(os.path.dirname(os.path.abspath(self._folder)))
        record = {"occurrence": occurrence, "binding": binding, "state": "reserved", "revision": 0}
        # A link is exclusive and shows the whole record at once, so no rival or restart reads half of one.
        with self._staged(record) as staged:
            try:
                os.link(staged, self._path(occurrence))
            except FileExistsError:
                return self._load(occurrence)
        _sync(self._folder)
        return None

    def read(self, occurrence: str) -> Json | None:
        try:
            return self._load(occurrence)
        except FileNotFoundError:
            return None

    def move(self, occurrence: str, before: str, after: str, **members: Any) -> None:
        lock = self._path(occurrence) + ".lock"
        os.mkdir(lock)
        try:
            record = self._load(occurrence)
            if record["state"] != before or after not in _MOVES.get(before, ()):
                raise LedgerError(f"{record['state']} cannot become {after}")
            moved = {**record, **members, "state": after, "revision": record["revision"] + 1}
            with self._staged(moved) as staged:
                os.replace(staged, self._path(occurrence))
            _sync(self._folder)
        finally:
            os.rmdir(lock)

    def _load(self, occurrence: str) -> Json:
        with open(self._path(occurrence), "rb") as file:
            try:
                record: Json = json.load(file)
            except ValueError:
                raise LedgerError("the record is not JSON") from None
        match record:
            case {"occurrence": name, "binding": str(), "state": str(), "revision": int()} if (
                name == occurrence
            ):
                return record
        raise LedgerError("the record is malformed")

    def _path(self, occurrence: str) -> str:
        return os.path.join(self._folder, hashlib.sha256(occurrence.encode()).hexdigest() + ".json")

    @contextlib.contextmanager
    def _staged(self, record: Json) -> Iterator[str]:
        path = os.path.join(self._folder, f".partial-{os.urandom(8).hex()}")
        try:
            with open(path, "x", encoding="ascii") as file:
                json.dump(record, file, sort_keys=True)
                file.flush()
                os.fsync(file.fileno())
            yield path
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


def _sync(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
