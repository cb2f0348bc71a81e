"""A result's runs or verdicts, of which only the digests and the latest few are held in memory."""

import struct
import sys
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from ambit_replay.formats.digests import from_hex, to_hex
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.result import Run, Verdict
from ambit_replay.results.folder import ResultFolder, Subfolder
from ambit_replay.trust.attestation import Attestation, P, unchecked_predicate

K = TypeVar("K")
_HELD = 256
# A statement's digest, and the number of its way of being signed.
_ENTRY = struct.Struct("32sI")


class _Statements(Mapping[K, list[Attestation[P]]], Generic[K, P]):
    """Lists of authenticated statements, which are read again from their files when they are needed.

    A file is checked against its digest each time, so it cannot change unseen. Threads may share this.
    """

    def __init__(self, folder: ResultFolder, subfolder: Subfolder, noun: str, model: type[P]) -> None:
        self._folder, self._subfolder, self._noun, self._model = folder, subfolder, noun, model
        self._entries: dict[Hashable, bytes] = {}
        # What authenticating found, which is the same for nearly all: signer, delegates and timestamps.
        self._signings: list[tuple[Any, ...]] = []
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._held: OrderedDict[str, Attestation[P]] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, key: K, statement: Attestation[P]) -> int:
        """Append a statement whose file is in the folder, and return how many its key now has."""
        packed, entry = self._pack(key), self._entry(statement)
        with self._lock:
            entries = self._entries[packed] = self._entries.get(packed, b"") + entry
        return len(entries) // _ENTRY.size

    def put(self, key: K, statements: Iterable[Attestation[P]]) -> None:
        """Replace a key's statements."""
        self._entries[self._pack(key)] = b"".join(map(self._entry, statements))

    def digests(self, key: K) -> tuple[str, ...]:
        """List the digests of a key's statements, and read none of them."""
        entries = self._entries.get(self._pack(key), b"")
        return tuple(from_hex(digest.hex()) for digest, _ in _ENTRY.iter_unpack(entries))

    def all_digests(self) -> Iterator[str]:
        """Yield the digest of every statement, and read none of them."""
        for key in self:
            yield from self.digests(key)

    def signers(self) -> set[str]:
        return {signing[0] for signing in self._signings}

    def __getitem__(self, key: K) -> list[Attestation[P]]:
        entries = _ENTRY.iter_unpack(self._entries[self._pack(key)])
        return [self._statement(from_hex(digest.hex()), number) for digest, number in entries]

    def __contains__(self, key: Any) -> bool:
        return self._pack(key) in self._entries

    def __iter__(self) -> Iterator[K]:
        return map(self._unpack, list(self._entries))

    def __len__(self) -> int:
        return len(self._entries)

    def _entry(self, statement: Attestation[P]) -> bytes:
        signing = (statement.signer, statement.delegates, statement.timestamps, statement.unpinned_timestamps)
        with self._lock:
            if signing not in self._numbers:
                self._numbers[signing] = len(self._signings)
                self._signings.append(signing)
        self._hold(statement)
        return _ENTRY.pack(bytes.fromhex(to_hex(statement.digest)), self._numbers[signing])

    def _statement(self, digest: str, number: int) -> Attestation[P]:
        if held := self._held.get(digest):
            return held
        raw, predicate = self._read(digest)
        signer, *rest = self._signings[number]
        statement = Attestation(raw, digest, signer, predicate, *rest)
        self._hold(statement)
        return statement

    def _read(self, digest: str) -> tuple[bytes, P]:
        piece, raw = self._folder.read_named(self._subfolder, self._noun, digest)
        return raw, unchecked_predicate(raw, piece, self._model)

    def _hold(self, statement: Attestation[P]) -> None:
        with self._lock:
            self._held[statement.digest] = statement
            if len(self._held) > _HELD:
                self._held.popitem(last=False)

    def _pack(self, key: K) -> Hashable:
        """Return a key in a form that takes little memory."""
        raise NotImplementedError

    def _unpack(self, packed: Any) -> K:
        raise NotImplementedError


class Attempts(_Statements[Slot, Run]):
    """The attempts at each planned run."""

    def __init__(self, folder: ResultFolder) -> None:
        super().__init__(folder, "runs", "run", Run)

    def find(self, digest: str) -> Run | None:
        """Return the attempt with this digest, if it is one of these."""
        if held := self._held.get(digest):
            return held.predicate
        if not self._folder.path_in("runs", digest).exists():
            return None
        _, run = self._read(digest)
        return run if digest in self.digests(run.slot) else None

    def _pack(self, key: Slot) -> Hashable:
        return sys.intern(key.case_id), sys.intern(key.candidate), key.repeat

    def _unpack(self, packed: Any) -> Slot:
        return Slot(case_id=packed[0], candidate=packed[1], repeat=packed[2])


class Verdicts(_Statements[str, Verdict]):
    """The verdicts on each attempt, by its digest."""

    def __init__(self, folder: ResultFolder) -> None:
        super().__init__(folder, "verdicts", "verdict", Verdict)

    def _pack(self, key: str) -> Hashable:
        return int(to_hex(key), 16)

    def _unpack(self, packed: Any) -> str:
        return from_hex(f"{packed:064x}")
