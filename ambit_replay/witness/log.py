"""The witness's memory: two SQLite tables that only grow, and hold no text of a case.

`entries` is the log proper, a hash chain of plans, starts, receipts and closings. `calls` has what happened
during each start, which the start's receipt then sums up. A write is committed before it is acknowledged.
"""

import sqlite3
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal, NamedTuple

from ambit_replay.errors import MachineError
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import Document
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.witness import Head

Kind = Literal["plan", "start", "receipt", "closing"]
Event = Literal["sent", "ended", "stopped"]

_VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE entries (
    position INTEGER PRIMARY KEY, hash TEXT NOT NULL, kind TEXT NOT NULL, runner TEXT NOT NULL,
    plan TEXT NOT NULL, slot TEXT NOT NULL, body BLOB NOT NULL, statement BLOB NOT NULL
);
CREATE INDEX entries_by_plan ON entries (plan, slot);
CREATE INDEX entries_by_runner ON entries (kind, runner);
CREATE TABLE calls (
    start INTEGER NOT NULL, id INTEGER NOT NULL, event TEXT NOT NULL, runner TEXT NOT NULL,
    cost REAL NOT NULL, body BLOB NOT NULL
);
CREATE INDEX calls_by_start ON calls (start);
CREATE TRIGGER keep_entries BEFORE DELETE ON entries BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER fix_entries BEFORE UPDATE ON entries BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER keep_calls BEFORE DELETE ON calls BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER fix_calls BEFORE UPDATE ON calls BEGIN SELECT RAISE(ABORT, 'append only'); END;
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_EMPTY = Head(size=0, hash=digest_of(b""))


class Entry(NamedTuple):
    """One entry in the witness's log.

    `plan` is the first of a chain of plans that extend each other. `statement` is what was signed.
    """

    head: Head
    kind: Kind
    runner: str
    plan: str
    body: bytes
    statement: bytes


class Log:
    """The witness's append-only log.

    One process may have it open, and only one thread may use it.
    """

    def __init__(self, path: Path) -> None:
        try:
            self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._database.execute("PRAGMA journal_mode = WAL")
            version = self._database.execute("PRAGMA user_version").fetchone()[0]
            if version == 0:
                self._database.executescript(_SCHEMA)
            elif version != _VERSION:
                raise MachineError(f"A newer ambit-replay wrote the witness's log {path}.", "Upgrade.")
            self._database.execute("PRAGMA synchronous = NORMAL")
            last = self._select("position = (SELECT max(position) FROM entries)")
        except sqlite3.Error as error:
            raise MachineError(
                f"The witness's log {path} cannot be opened: {error}.",
                "Check the file and the disk. If the log is lost, start again under a new key.",
            ) from None
        self.head = last[0].head if last else _EMPTY

    def close(self) -> None:
        self._database.close()

    def append(
        self,
        kind: Kind,
        runner: str,
        plan: str,
        slot: Slot | None,
        body: Document,
        sign: Callable[[Head], bytes] = lambda _: b"",
    ) -> Entry:
        """Add an entry, together with what `sign` makes of the new head."""
        data = body.to_bytes()
        head = self.head.after(digest_of(data))
        entry = Entry(head, kind, runner, plan, data, sign(head))
        row = (head.size, head.hash, kind, runner, plan, _key(slot), data, entry.statement)
        self._insert_durably("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        self.head = head
        return entry

    def entry(self, position: int) -> Entry | None:
        return next(iter(self._select("position = ?", position)), None)

    def of_slot(self, plan: str, slot: Slot | None) -> list[Entry]:
        """List the starts and receipts of a slot or, with none, the plan's own entries."""
        return self._select("plan = ? AND slot = ?", plan, _key(slot))

    def plans_of(self, runners: Collection[str]) -> list[Entry]:
        found = (each for runner in runners for each in self._select("kind = 'plan' AND runner = ?", runner))
        return sorted(found, key=lambda each: each.head.size)

    def last_of_each_slot(self, plan: str) -> list[Entry]:
        latest = "SELECT max(position) FROM entries WHERE plan = ? AND slot != '' GROUP BY slot"
        return self._select(f"position IN ({latest})", plan)

    def count_starts(self, plan: str) -> int:
        query = "SELECT count(*) FROM entries WHERE plan = ? AND kind = 'start'"
        return int(self._database.execute(query, (plan,)).fetchone()[0])

    def digests_after(self, size: int, limit: int) -> list[str]:
        query = "SELECT body FROM entries WHERE position > ? ORDER BY position LIMIT ?"
        return [digest_of(body) for (body,) in self._database.execute(query, (size, limit))]

    def add_call(self, start: int, call: int, event: Event, runner: str, cost: float, body: bytes) -> None:
        """Note an event of a start. `cost` is added to what the runner has spent, and may be below 0."""
        query, row = "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?)", (start, call, event, runner, cost, body)
        # A killed process loses none of these. Only the stop waits for the disk, and saves all before it.
        if event == "stopped":
            self._insert_durably(query, row)
        else:
            self._database.execute(query, row)

    def calls_of(self, start: int) -> list[tuple[int, Event, bytes]]:
        query = "SELECT id, event, body FROM calls WHERE start = ? ORDER BY rowid"
        return self._database.execute(query, (start,)).fetchall()

    def spent_by(self, runners: Collection[str]) -> float:
        query = "SELECT total(cost) FROM calls WHERE runner = ?"
        return float(sum(self._database.execute(query, (runner,)).fetchone()[0] for runner in runners))

    def _insert_durably(self, query: str, row: tuple[object, ...]) -> None:
        """Wait for the disk, since a signed head that a power cut undid would look like a fork."""
        self._database.execute("PRAGMA synchronous = FULL")
        try:
            self._database.execute(query, row)
        finally:
            self._database.execute("PRAGMA synchronous = NORMAL")

    def _select(self, condition: str, *values: object) -> list[Entry]:
        columns = "position, hash, kind, runner, plan, body, statement"
        query = f"SELECT {columns} FROM entries WHERE {condition} ORDER BY position"
        rows = self._database.execute(query, values)
        return [Entry(Head(size=size, hash=digest), *rest) for size, digest, *rest in rows]


def _key(slot: Slot | None) -> str:
    return f"{slot.case_id} {slot.candidate} {slot.repeat}" if slot else ""
